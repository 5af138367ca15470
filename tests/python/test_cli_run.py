"""`run`: prompts, streaming, stopping, the JSON result, and what stays the same."""

import json
import signal
import subprocess

import pytest
from scripted_model import END, edit_json

ENDLESS = ["--ignore-eos", "-c", 128, "--context-shift"]
WEATHER = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}


@pytest.fixture
def run(lockstep, tiny):
    """The JSON result of a short answer from the tiny model."""
    return lambda *flags, **options: lockstep.json(
        "run", "-m", tiny, "-n", 12, "--ignore-eos", *flags, **options
    )


@pytest.fixture
def output(lockstep):
    """The JSON result from a model, once it is seen to hold the text that is streamed."""

    def both_ways(model, *flags):
        result = lockstep.json("run", "x", "-m", model, *flags)
        assert lockstep("run", "x", "-m", model, *flags).stdout == result["content"]
        return result

    return both_ways


def test_the_default_model_answers(lockstep, real_model):
    real_model("ibm-granite/granite-4.0-350m")
    flags = ["--seed", 1, "-n", 14, "--n-choices", 8]
    done = lockstep("run", "What is the capital of France?", *flags)
    assert done.stdout.count("Paris") >= 8
    assert "tokens/s" in done.stderr


def test_the_result_has_the_completion_fields(run):
    result = run("hello", "--seed", 7, "--n-probs", 3)
    assert (result["seed"], result["exact"], result["stop_type"]) == (7, True, "limit")
    assert result["prompt"] == "<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n"
    timings = result["timings"]
    assert timings["cache_n"] + timings["prompt_n"] == result["tokens_evaluated"]
    assert timings["predicted_n"] == result["tokens_predicted"] == len(result["tokens"]) == 12
    assert timings["predicted_per_second"] > 0
    positions = result["completion_probabilities"]
    assert [position["id"] for position in positions] == result["tokens"]
    for position in positions:
        top = [entry["logprob"] for entry in position["top_logprobs"]]
        assert len(top) == 3
        assert 0 > top[0] >= top[1] >= top[2]


def test_a_prompt_is_the_same_from_an_argument_a_file_and_standard_input(run, tmp_path):
    (tmp_path / "prompt").write_bytes("\ufeffone\r\n\r\ntwo ñ\r\n".encode())
    expected = run("one\n\ntwo ñ")["prompt"]
    assert run("-f", tmp_path / "prompt")["prompt"] == expected
    assert run(stdin=(tmp_path / "prompt").read_bytes())["prompt"] == expected


def test_a_request_file_overrides_the_flags(run):
    request = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 3, "seed": 4}
    result = run("--request", "-", "--seed", 9, stdin=json.dumps(request))
    assert result["tokens"] == run("hi", "--seed", 4)["tokens"][:3]


def test_flags_override_the_generation_config(lockstep, tiny_copy):
    edit_json(tiny_copy / "generation_config.json", do_sample=True, temperature=0.5, top_k=7)
    result = lockstep.json("run", "x", "-m", tiny_copy, "-n", 1, "--top-k", 9)
    settings = result["generation_settings"]
    assert (settings["temperature"], settings["top_k"]) == (0.5, 9)


@pytest.mark.parametrize("end", [2, 7, 9])
def test_every_end_token_that_the_files_name_ends_the_answer(output, scripted, end):
    model = scripted("before", *([end, "after"] if end != END else []))
    vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
    seventh = next(spelling for spelling, token in vocabulary.items() if token == 7)
    edit_json(model / "generation_config.json", eos_token_id=[2, 9])
    edit_json(model / "tokenizer_config.json", eos_token=seventh)
    result = output(model, "--raw")
    assert (result["content"], result["stop_type"], result["tokens"][-1]) == ("before", "eos", end)


OWL = [bytes([byte]) for byte in "🦉".encode()]


@pytest.mark.parametrize(
    ("script", "flags", "content", "stop_type"),
    [
        (OWL, [], "🦉", "eos"),
        (["a", b"\x9f", "b"], [], "a\ufffdb", "eos"),
        (["a", *OWL], ["-n", 3], "a\ufffd", "limit"),
        (["ok #", "#E", "ND more"], ["--stop", "##END"], "ok ", "word"),
        (["ok #", "#E"], ["--stop", "##END"], "ok ##E", "eos"),
        (["ok #", "#E", "ND"], ["--stop", "##END", "-n", 2], "ok ##E", "limit"),
        ([" world"], ["--raw", "--stop", "ld", "--stop", "wo"], " ", "word"),
        ([" world"], ["--raw", "--stop", "wo", "--stop", "ld"], " ", "word"),
        (["a"], ["-n", 0], "", "limit"),
        (["\x1b[2J\r"], ["--raw"], "\x1b[2J\r", "eos"),
    ],
)
def test_text_is_whole_and_ends_where_it_should(
    output, scripted, script, flags, content, stop_type
):
    result = output(scripted(*script), *flags)
    assert (result["content"], result["stop_type"]) == (content, stop_type)


def test_a_prompt_that_is_not_utf8_is_refused(lockstep, tiny):
    assert "UTF-8" in lockstep("run", "-m", tiny, stdin=b"a\xe2\x82", status=1).stderr
    for flags in [[], ["--raw"]]:
        assert "UTF-8" in lockstep("run", "-m", tiny, "a\udce2\udc82", *flags, status=1).stderr


def test_a_long_prompt_is_refused_with_both_sizes_unless_it_may_be_cut(lockstep, run, tiny):
    flags = ["--raw", "-c", 256, "q" * 300]
    refusal = lockstep("run", "-m", tiny, *flags, status=1).stderr
    assert "300" in refusal
    assert "256" in refusal
    assert run(*flags, "--context-shift")["truncated"]


def test_a_full_context_ends_the_answer_with_a_warning(lockstep, tiny):
    done = lockstep("run", "-m", tiny, "--raw", "-c", 256, "q" * 250, "--ignore-eos", "--json")
    result = json.loads(done.stdout)
    assert (result["stop_type"], result["context_full"]) == ("limit", True)
    assert "256" in done.stderr


def test_a_context_longer_than_the_trained_one_gets_a_warning(lockstep, tiny):
    flags = ["run", "-m", tiny, "hi", "-n", 0, "-c"]
    assert "trained on 4096" in lockstep(*flags, 4097).stderr
    assert "warning" not in lockstep(*flags, 4096).stderr


def test_nothing_but_the_request_decides_the_logits(run, tmp_path):
    def outcome(*flags):
        result = run("the cat sat " * 30, "--seed", 5, "--temp", 0.9, "--n-probs", 2, *flags)
        return result["tokens"], result["completion_probabilities"]

    expected = outcome("--draft", "off")
    cache = ["--cache-dir", tmp_path]
    for flags in [[], ["-b", 1], ["-b", 7], ["-t", 1], ["-t", 3], ["--isa", "portable"]]:
        assert outcome(*flags) == expected, flags
    assert outcome(*cache) == outcome(*cache) == expected


def test_a_reported_seed_repeats_the_answer(run):
    first, second = run("hi", "--temp", 2), run("hi", "--temp", 2)
    assert first["seed"] != second["seed"]
    assert first["tokens"] != second["tokens"]
    assert run("hi", "--temp", 2, "--seed", first["seed"])["tokens"] == first["tokens"]
    assert run("hi", "--seed", 0)["tokens"] == run("hi", "--seed", 0)["tokens"]


@pytest.mark.parametrize("flag", [("--temp", 0.00002), ("--top-p", 0.00001), ("--top-k", 1)])
def test_extreme_settings_are_greedy(run, flag):
    assert run("hi", *flag)["tokens"] == run("hi", "--temp", 0)["tokens"]


def test_a_huge_top_k_is_no_limit(run):
    huge, off = (run("hi", "--seed", 1, "--top-k", k)["tokens"] for k in [5000000, 0])
    assert huge == off


def test_each_choice_is_the_answer_for_its_index(run):
    choices = run("hi", "--seed", 3, "--temp", 2, "--n-choices", 3)
    assert [choice["index"] for choice in choices] == [0, 1, 2]
    assert len({tuple(choice["tokens"]) for choice in choices}) == 3
    assert (
        run("hi", "--seed", 3, "--temp", 2, "--choice-index", 2)["tokens"] == (choices[2]["tokens"])
    )


@pytest.mark.parametrize("flag", ["--cache-dir", "--session"])
def test_a_second_run_reads_little_of_the_prompt(run, tmp_path, flag):
    cold, warm = (run("the cat sat " * 60, "--seed", 1, flag, tmp_path / "state") for _ in "12")
    assert cold["timings"]["cache_n"] == 0
    assert warm["timings"]["prompt_n"] == 1
    assert warm["tokens"] == cold["tokens"]


def test_a_damaged_session_is_refused_and_left_as_it_is(lockstep, run, tiny, tmp_path):
    session = tmp_path / "state"
    run("hi", "--session", session)
    cut = session.read_bytes()[:-9]
    session.write_bytes(cut)
    assert "state" in lockstep("run", "hi", "-m", tiny, "--session", session, status=1).stderr
    assert session.read_bytes() == cut


def test_a_schema_holds_a_random_model(lockstep, tiny):
    flags = ["-m", tiny, "--seed", 1, "--json-schema", json.dumps(WEATHER)]
    answer = lockstep("run", "Write a poem", *flags)
    assert json.loads(answer.stdout)["city"] in ["Oslo", "Rome"]


def test_a_call_is_printed_as_a_line_of_json(lockstep, tiny):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}]
    flags = ["--tools", json.dumps(tools), "--tool-choice", "weather", "--seed", 1]
    call = json.loads(lockstep("run", "Just say hi", "-m", tiny, *flags).stdout)["function"]
    assert call["name"] == "weather"
    assert json.loads(call["arguments"])["city"] in ["Oslo", "Rome"]


def start_endless_answer(lockstep, tiny):
    command = [lockstep.path, "run", "hi", "-m", tiny, *map(str, ENDLESS)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdout.read(1)
    return process


def test_a_reader_that_leaves_ends_the_run_quietly(lockstep, tiny):
    with start_endless_answer(lockstep, tiny) as process:
        process.stdout.close()
        assert process.wait(60) == 0
        assert process.stderr.read() == b""


def test_an_interrupted_run_is_a_failure(lockstep, tiny):
    with start_endless_answer(lockstep, tiny) as process:
        process.send_signal(signal.SIGINT)
        assert b"interrupted" in process.communicate(timeout=60)[1]
        assert process.returncode == 1
