"""The prefix cache through the program, on models whose state cannot be cut back."""

import gzip
import json
import re
import shutil

import pytest

MODELS = ["qwen35", "lfm2", "gemma3"]
TURN = r"\[prompt: (\d+) tokens(?: \((\d+) cached\))?"
THINKING = {"<think>": False, "</think>": False}
REPLY_TOKENS = 12
STORY = "the cat sat on the mat. " * 30


@pytest.fixture
def with_markers(fixtures, tmp_path):
    """Copies a model, and turns its last merges into added tokens: {text: is it special}."""

    def copy(name, markers):
        folder = shutil.copytree(fixtures / "models" / name, tmp_path / name)
        path = folder / "tokenizer.json"
        tokenizer = json.loads(path.read_text())
        vocabulary, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]
        for text, special in markers.items():
            vocabulary[text] = vocabulary.pop("".join(tokenizer["model"]["merges"].pop()))
            added.append(added[0] | {"id": vocabulary[text], "content": text, "special": special})
        path.write_text(json.dumps(tokenizer))
        return folder

    return copy


def check_chat(lockstep, *flags):
    """Twenty turns, the last again, and the last edited. No token is shorter than a letter."""
    messages = [f"question {turn}" + " why" * (turn * 7 % 30) for turn in range(20)]
    lines = "\n".join([*messages, "/regen", "/undo", "edited", ""])
    flags = ["chat", *flags, "--seed", 1, "-n", REPLY_TOKENS, "-t", 1]
    done = lockstep(*flags, stdin=lines)
    evaluated = [int(size) - int(cached or 0) for size, cached in re.findall(TURN, done.stderr)]
    for tokens, message in zip(evaluated[1:], [*messages[1:], "", "edited"], strict=True):
        # A reply's stray byte comes back as the three of a replacement character.
        assert tokens <= 3 * REPLY_TOKENS + len(message) + 64, evaluated

    cold = lockstep(*flags, "--cache-ram", 0, stdin="\n".join(messages[:4]))
    assert done.stdout.startswith(cold.stdout)


@pytest.mark.parametrize("name", MODELS)
def test_a_turn_reads_only_the_last_reply_and_the_new_message(lockstep, fixtures, name):
    check_chat(lockstep, "-m", fixtures / "models" / name)


@pytest.mark.parametrize(
    ("name", "template", "markers"),
    [
        ("qwen35", "Qwen3.5-4B", THINKING),
        ("qwen35-moe", "Qwen-Qwen3-0.6B", THINKING),
        ("lfm2", "LFM2-8B-A1B", {}),
        ("gemma3", "google-gemma-2-2b-it", {"<start_of_turn>": True, "<end_of_turn>": True}),
    ],
)
def test_so_it_does_with_a_familys_template(
    lockstep, shared_data, with_markers, name, template, markers
):
    with gzip.open(shared_data("templates.jsonl.gz")) as lines:
        source = next(row["template"] for row in map(json.loads, lines) if row["name"] == template)
    folder = with_markers(name, markers)
    (folder / "chat_template.jinja").write_text(source)
    check_chat(lockstep, "-m", folder)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("flag", ["--cache-dir", "--session"])
def test_a_changed_message_resumes_after_a_restart(lockstep, fixtures, tmp_path, name, flag):
    run = ["run", "-m", fixtures / "models" / name, "-sys", STORY, "-n", 6, "--seed", 1]
    run += ["--n-probs", 3]
    lockstep(*run, "What is the first question, and why is it asked?", flag, tmp_path / "state")
    warm = lockstep.json(*run, "Another", flag, tmp_path / "state", "--isa", "portable", "-b", 7)
    cold = lockstep.json(*run, "Another")
    assert warm["timings"]["prompt_n"] < 32 < 400 < warm["timings"]["cache_n"]
    assert warm["completion_probabilities"] == cold["completion_probabilities"]


def test_a_cache_folder_of_format_1_is_the_default_tenants(lockstep, fixtures, tiny, tmp_path):
    """The fixture was written by the first release, with these flags."""
    folder = shutil.copytree(fixtures / "engine/cache-v1", tmp_path / "cache")
    run = [
        "run",
        "-m",
        tiny,
        "--raw",
        "-n",
        4,
        "--seed",
        1,
        "--n-probs",
        2,
        "the cat sat on the mat",
    ]
    warm, cold = lockstep.json(*run, "--cache-dir", folder), lockstep.json(*run)
    assert warm["timings"]["prompt_n"] == 1 < warm["timings"]["cache_n"]
    assert warm["completion_probabilities"] == cold["completion_probabilities"]


@pytest.mark.parametrize(
    ("flags", "reused"),
    [
        ([], 256),
        (["--ctx-checkpoints", -1], 256),
        (["--checkpoint-interval", 100], 400),
        (["--checkpoint-interval", 0], 0),
        (["--state-cache-budget-mb", 0], 0),
    ],
)
def test_a_text_without_messages_has_checkpoints_at_an_interval(
    lockstep, fixtures, tmp_path, flags, reused
):
    run = ["run", "-m", fixtures / "models/lfm2", "--raw", "-n", 1, "--cache-dir", tmp_path, *flags]
    lockstep(*run, "q" * 600)
    assert lockstep.json(*run, "q" * 450 + "z")["timings"]["cache_n"] == reused


def test_a_session_is_saved_after_the_context_has_shifted(lockstep, tiny, tmp_path):
    run = ["run", "hi", "-m", tiny, "-c", 64, "--context-shift", "--keep", -1, "--ignore-eos"]
    run += ["-n", 200, "--seed", 1, "--session", tmp_path / "state"]
    cold, warm = (lockstep.json(*run) for _ in "12")
    assert warm["timings"]["prompt_n"] == 1
    assert warm["tokens"] == cold["tokens"]


@pytest.mark.parametrize("name", MODELS)
def test_info_counts_the_checkpoints(lockstep, fixtures, name):
    def context_bytes(*flags):
        return lockstep.json("info", fixtures / "models" / name, *flags)["memory"]["context_bytes"]

    bare = context_bytes("--state-cache-budget-mb", 0)
    assert context_bytes("--cache-ram", 0) == bare
    assert context_bytes() - bare == 8 * (context_bytes("--ctx-checkpoints", 1) - bare) > 0
