"""lockstep-train, on a tiny model. The tests of training itself need PyTorch."""

import json
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors import deserialize

import lockstep as ls
from lockstep.train import __main__ as command
from lockstep.train import _folder, _progress, _prompts, _states, _target
from lockstep.train._answers import Questions

SMALL = ["--answer-tokens", 12, "--context", 128, "--quant", "none", "-t", 1, "-np", 8]


@pytest.fixture(scope="module")
def model(fixtures):
    """It has four layers, which is the least."""
    return fixtures / "models/smollm3"


@pytest.fixture
def prompts(tmp_path):
    path = tmp_path / "prompts.txt"
    path.write_text("".join(f"Count from {number}.\n" for number in range(50)))
    return path


@pytest.fixture
def train(model, prompts, tmp_path, capsys):
    """Runs the command in this process, and gives what it said."""
    handler = signal.getsignal(signal.SIGTERM)

    def run(*flags, folder="out", status=0, given=("--prompts", prompts)):
        arguments = [tmp_path / folder, "-m", model, *SMALL, *given, *flags]
        try:
            command.main([str(argument) for argument in arguments])
            code = 0
        except SystemExit as exit:
            code = exit.code
        said = capsys.readouterr().err
        assert code == status, said
        return said

    yield run
    signal.signal(signal.SIGTERM, handler)


def shards(folder, count):
    kinds = ("answers", "json"), ("states", "bin")
    names = [f"{kind}/{n:06}.{end}" for n in range(count) for kind, end in kinds]
    return {name: (folder / "work" / name).read_bytes() for name in names}


def samples_of(folder, shard):
    return json.loads((folder / f"work/answers/{shard:06}.json").read_text())["samples"]


def test_every_form_of_prompt_is_read(tmp_path):
    path = tmp_path / "prompts.TXT"
    path.write_bytes("\ufeffOne\r\n\r\n  {two}\r\n".encode())
    assert _prompts.read_prompts(path) == [_prompts.from_turns("One"), _prompts.from_turns("{two}")]
    chat = [{"role": "System", "content": "Be brief."}, {"role": "user", "content": "a"}]
    records = [
        {"Prompt": "a\u2028b", "id": 1},
        {"turns": ["a", "b"]},
        {"messages": [*chat, {"role": "assistant", "content": "not the model's own"}]},
    ]
    path.write_text("\r\n\n".join(json.dumps(r, ensure_ascii=False) for r in records), "utf-8-sig")
    assert _prompts.read_prompts(path) == [
        _prompts.from_turns("a\u2028b"),
        _prompts.from_turns("a", "b"),
        _prompts.Prompt([{"role": "system", "content": "Be brief."}, chat[1]], []),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n \n", "has no prompts"),
        (b'"a"\n\xff', "not UTF-8"),
        ('"a"'.encode("utf-16-le"), "as UTF-16 does"),
        (b'"a"\n\n{"prompt"', "line 3: it is not a line of JSON"),
        (b'{"text": "a"}', r"line 1: it has no .* only \['text'\]"),
        (b'{"turns": ["a", 1]}', "not a list of texts"),
        (b'{"prompt": " "}', "not a text"),
        (b'{"messages": ["a"]}', "not a list of objects"),
        (b'{"messages": [{"role": "assistant"}]}', "none from the user"),
        (b"[1]", "neither an object nor a string"),
    ],
)
def test_a_bad_prompt_is_named(tmp_path, content, message):
    (tmp_path / "p.jsonl").write_bytes(content)
    with pytest.raises(ls.Error, match=message):
        _prompts.read_prompts(tmp_path / "p.jsonl")


@pytest.mark.parametrize("count", [2, 50, 700])
def test_no_held_out_prompt_is_trained_on_and_no_greedy_answer_repeats(count):
    questions = Questions([_prompts.from_turns(str(n % count)) for n in range(2 * count)], 1)
    asked = [questions.of(shard, None) for shard in range(50)]
    split = questions.held_out_shards

    def texts(part, only_greedy=False):
        chosen = [q for shard in part for q in shard if not (only_greedy and q.temperature)]
        return [question.prompt.messages[0]["content"] for question in chosen]

    assert not set(texts(asked[:split])) & set(texts(asked[split:]))
    assert len(set(texts(asked))) == count
    assert len(set(texts(asked, True))) == len(texts(asked, True))


def test_the_data_is_the_models_own_however_the_run_was_cut(train, model, tmp_path):
    assert "a million tokens" in train("--data-only", "--tokens", 1000, folder="whole")
    train("--data-only", "--tokens", 100, "--jobs", 2)
    (tmp_path / "out/work/states/000001.bin").write_bytes(b"cut short")
    train("--data-only", "--tokens", 1000, "-np", 3)
    assert shards(tmp_path / "out", 4) == shards(tmp_path / "whole", 4)

    stored = json.loads((tmp_path / "out/work/settings.json").read_text())
    assert stored.pop("version") == 1
    settings = _folder.DataSettings(**stored)
    assert settings.layers == [1, 2, 3, 4]
    engine = ls.Engine(model, quant="none", threads=1, context_length=128)
    samples, first = samples_of(tmp_path / "out", 1), 0
    assert {sample["is_greedy"] for sample in samples} == {True, False}
    for sample in samples:
        tokens, length = sample["tokens"], sample["prompt_length"]
        if sample["is_greedy"]:
            again = engine.generate(tokens[:length], temperature=0, max_tokens=12).result()
            assert again.tokens == tokens[length:]
        expected = engine.hidden_states(tokens[:-1], settings.layers)
        path, record = tmp_path / "out/work/states/000001.bin", _states.record_type(settings)
        found = _states.read_states(path, record, first, len(expected))
        assert (np.abs(found - expected) <= np.abs(expected).max(-1, keepdims=True) / 250).all()
        first += len(expected)


def test_each_turn_is_answered_and_long_prompts_are_counted(train, model, tmp_path):
    path = tmp_path / "turns.jsonl"
    rows = [{"turns": [f"First {n}", "Second"]} for n in range(20)] + [{"prompt": "x" * 200}] * 2
    path.write_text("\n".join(map(json.dumps, rows)))
    said = train("--data-only", "--tokens", 1, given=["--prompts", path])
    assert "do not fit in --context 128" in said
    tokenizer = ls.Tokenizer.load(model)
    texts = [tokenizer.decode(s["tokens"]) for s in samples_of(tmp_path / "out", 1)]
    assert sum("Second" in text for text in texts) * 2 == len(texts) > 32
    path.write_text("\n".join(json.dumps("x" * length) for length in (200, 201)))
    said = train("--data-only", given=["--prompts", path], folder="long", status=1)
    assert "none of the first 256 prompts got an answer" in said


def test_a_prompt_that_the_template_refuses_does_not_end_the_run(train, tmp_path):
    rows = [{"prompt": f"Count from {number}."} for number in range(20)]
    rows += [{"messages": [{"role": "user", "content": 5}]}, {"prompt": "half \ud83d"}]
    path = tmp_path / "p.jsonl"
    path.write_text("\n".join(map(json.dumps, [*rows, {"prompt": "x y " * 5000}])))
    said = train("--data-only", "--tokens", 400, given=["--prompts", path])
    assert said.count("Left out the prompt on line 21: messages[0].content is 5") == 1
    assert "on line 22" in said and "on line 23" not in said
    assert "do not fit in --context 128" in said


def test_a_run_that_got_no_answer_may_start_again_with_other_settings(train, tmp_path):
    flags = "--data-only", "--tokens", 1
    assert "do not fit in --context 13" in train(*flags, "--context", 13, status=1)
    train(*flags)
    assert len(samples_of(tmp_path / "out", 1)) == 32


def test_a_folder_of_version_1_resumes(train, fixtures, model, tmp_path):
    work = shutil.copytree(fixtures / "train-v1/work", tmp_path / "out/work")
    before = shards(tmp_path / "out", 2)
    (work / "answers/000001 (copy).json").write_text("")
    train("--data-only", "--tokens", 20)
    assert shards(tmp_path / "out", 2) == before
    assert len(samples_of(tmp_path / "out", 2)) == 32

    stored = json.loads((work / "settings.json").read_text())
    del stored["version"]
    record = _states.record_type(_folder.DataSettings(**stored))
    tokens = samples_of(tmp_path / "out", 1)[0]["tokens"][:-1]
    found = _states.read_states(work / "states/000001.bin", record, 0, len(tokens))
    with ls.Engine(model, quant="none", threads=1, context_length=128) as engine:
        expected = engine.hidden_states(tokens, stored["layers"])
    assert (np.abs(found - expected) <= np.abs(expected).max(-1, keepdims=True) / 100).all()


def test_without_prompts_the_model_writes_them(train, tmp_path):
    train("--data-only", "--minutes", 0.01, "--context", 256, "--answer-tokens", 2, given=[])
    asked = [s["tokens"][: s["prompt_length"]] for s in samples_of(tmp_path / "out", 0)]
    assert len(set(map(tuple, asked))) > 24


def test_a_run_resumes_only_as_it_was_started(train, fixtures, prompts, tmp_path):
    def refusal(*flags, **options):
        return train("--data-only", "--tokens", 1, *flags, status=1, **options)

    train("--data-only", "--tokens", 1)
    assert "has other weights" in refusal("-m", fixtures / "models/gemma4")
    assert "has other weights" in refusal("--quant", "Q8_0")
    assert "started with seed 0, not 5" in refusal("--seed", 5)
    assert "other prompts" in refusal(given=[])
    with _folder.WorkFolder(tmp_path / "out"):
        assert "another run is using" in refusal()
    (tmp_path / "out/work/answers/000000.json").write_text("{")
    assert "000000.json is damaged" in refusal()
    (tmp_path / "out/work/settings.json").write_text('{"version": 2}')
    assert "has version 2" in refusal()


def test_what_cannot_work_is_refused_at_once(train, tiny, tiny_copy, prompts, monkeypatch):
    def refusal(*flags, status=1, **options):
        return train("--data-only", *flags, status=status, **options)

    assert "has other files" in refusal(folder=tiny_copy)
    assert "is not a folder" in refusal(folder=prompts)
    assert "has 2 layers" in refusal("-m", tiny)
    assert "the model's last is 3" in refusal("--layers", "1,2,4")
    assert "ascending" in refusal("--layers", "2,1,3", status=2)
    assert "'nan' is not a number" in refusal("--minutes", "nan", status=2)
    assert "leaves no room" in refusal("--context", 12, status=2)
    assert "is a table" in refusal(given=["--prompts", prompts.with_suffix(".CSV")])
    assert "missing.txt" in refusal(given=["--prompts", "missing.txt"])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    assert "and 1.0 GB is free" in refusal("--tokens", 10**8)
    # Only the first answers show how much the prompts and the time add.
    assert "and 1.0 GB is free" in refusal("--minutes", 10**6)


def test_a_model_without_a_chat_template_is_refused(train, model, tmp_path):
    base = shutil.copytree(model, tmp_path / "base")
    config = json.loads((base / "tokenizer_config.json").read_text())
    del config["chat_template"]
    (base / "tokenizer_config.json").write_text(json.dumps(config))
    said = train("--data-only", "--tokens", 1, "-m", base, status=1)
    assert "has no chat template to put prompts in" in said


def test_the_prompts_are_kept_from_other_users_and_from_git(tmp_path):
    with _folder.WorkFolder(tmp_path / "out") as folder:
        assert folder.path.stat().st_mode & 0o077 == 0
        assert (folder.path / ".gitignore").read_text() == "*\n"


def test_a_lack_of_memory_is_named(train, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(command, "read_prompts", fail)
    assert "error: out of memory" in train("--data-only", status=1)


def test_a_pause_uses_up_no_time(monkeypatch):
    times = iter([0, 1, 500, 502])
    monkeypatch.setattr(_progress, "time", SimpleNamespace(monotonic=lambda: next(times)))
    watch = _progress.Stopwatch(10)
    assert [watch.read() for _ in range(3)] == [11, 11, 13]


@pytest.mark.parametrize("name", ["llama", "granite", "gemma4"])
def test_the_targets_head_gives_its_logits(fixtures, tmp_path, name):
    """These have a head of their own, a scale of the logits and a soft cap."""
    engine = ls.Engine(fixtures / "models" / name, quant="none", threads=1, context_length=64)
    with _folder.WorkFolder(tmp_path / "out") as folder:
        target = _target.read_target(engine, folder, [5, 6])
    assert target.name == name, "the drafter's config would publish a path"
    tokens = [9, 30, 11]
    logits = target.logit_scale * target.head @ engine.hidden_states(tokens, [target.layers])[-1, 0]
    if target.soft_cap:
        logits = target.soft_cap * np.tanh(logits / target.soft_cap)
    assert logits == pytest.approx(engine.logits(tokens), abs=0.05)


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="training needs PyTorch")


def test_a_batch_of_short_answers_has_a_bounded_number_of_prompts(torch):
    from lockstep.train._dataset import Text, group

    texts = [Text(np.zeros(1002, np.int32), 1000, True, None, 0) for _ in range(100)]
    assert [len(some) for some in group(texts, 2048)] == [32, 32, 32, 4]


def test_the_drafters_pick_shares_the_targets_noise(torch):
    from lockstep.train._acceptance import Acceptance, pick_with_shared_noise

    torch.manual_seed(0)
    p, q = (torch.tensor(row).expand(100_000, 3) for row in ([0.6, 0.3, 0.1], [0.2, 0.3, 0.5]))
    gumbel = -torch.empty(p.shape).exponential_().log()
    chosen = (p.log() + gumbel).argmax(1)
    expected = ((q.log() + gumbel).argmax(1) == chosen).float().mean().item()
    is_chosen = torch.arange(3) == chosen[:, None]
    found = (pick_with_shared_noise(q, p, is_chosen) == chosen).float().mean().item()
    assert found == pytest.approx(expected, abs=0.01)
    assert torch.equal(pick_with_shared_noise(p, p, is_chosen), chosen)
    assert Acceptance.of([[2, 9, 9, 0, 1, 9]]) == Acceptance(3, [0.6667, 0.5, 0, 0], 2)


def test_a_checkpoint_of_version_1_resumes(torch, fixtures, tmp_path, capsys):
    from narrow_training import STEPS, narrow_training

    stored = torch.load(fixtures / "train-checkpoint-v1.pt", weights_only=True)
    with _folder.WorkFolder(tmp_path) as folder:
        path = shutil.copyfile(fixtures / "train-checkpoint-v1.pt", folder.path / "checkpoint.pt")
        training = narrow_training(folder)
        training._resume()
        path.unlink()
        training._save()
        again = torch.load(path, weights_only=True)
        assert again["state"] == stored["state"]
        for parts in (again, stored):
            del parts["optimiser"]["adam"]["param_groups"]  # PyTorch adds options to these.
        for part in ("network", "optimiser"):
            torch.testing.assert_close(again[part], stored[part], rtol=0, atol=0)

        capsys.readouterr()
        shutil.copyfile(fixtures / "train-checkpoint-v1.pt", path)
        report = narrow_training(folder).run(tmp_path)
    assert "Resuming after step 3." in capsys.readouterr().err
    assert (report["steps"], report["epochs"]) == (STEPS, STEPS)
    finished = torch.load(path, weights_only=True)["network"]
    assert not torch.equal(finished["matrices.fc"], stored["network"]["matrices.fc"])
    assert (tmp_path / "model.safetensors").exists()


def test_a_drafter_is_trained_across_a_stop_and_drafts_as_reported(
    torch, train, model, prompts, tmp_path
):
    prompts.write_text("".join(f"{number}?\n" for number in range(320)))
    flags = ["--tokens", 2000, "--epochs", 60, "--vocabulary", 256, "--device", "cpu"]
    arguments = [tmp_path / "out", "-m", model, *SMALL, "--prompts", prompts, *flags]
    line = [sys.executable, "-m", "lockstep.train", *map(str, arguments)]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        next(said for said in process.stderr if said.startswith("After"))
        process.send_signal(signal.SIGINT)
        assert "The same command resumes" in process.stderr.read()
        assert process.wait() == 130
    assert not (tmp_path / "out/config.json").exists()
    assert "Resuming after step" in train(*flags)
    train(*flags, folder="whole")
    weights = (tmp_path / "out/model.safetensors").read_bytes()
    assert weights == (tmp_path / "whole/model.safetensors").read_bytes()
    tensors = dict(deserialize(weights))
    assert tensors["lm_head.weight"]["shape"] == [256, 64]
    assert tensors["midlayer.self_attn.q_proj.weight"]["shape"] == [64, 128]

    report = json.loads((tmp_path / "out/report.json").read_text())
    reported = report["acceptance"]["greedy"]
    assert reported["by_depth"][0] > 0.3
    options = {"quant": "none", "draft_quant": "none", "threads": 1, "context_length": 128}
    engine = ls.Engine(model, draft_model=tmp_path / "out", **options)
    fixed = {"speculative_n_max": 4, "speculative_n_min": 4}
    accepted = 0
    for sample in (s for s in samples_of(tmp_path / "out", 0) if s["is_greedy"]):
        prompt = sample["tokens"][: sample["prompt_length"]]
        result = engine.generate(
            prompt, temperature=0, max_tokens=12, draft="model", **fixed
        ).result()
        assert prompt + result.tokens == sample["tokens"]
        accepted += result.timings["draft_n_accepted"]
    expected = reported["rounds"] * (reported["tokens_per_round"] - 1)
    # The engine drafts nothing once fewer than four tokens are left.
    assert 0.7 * expected <= accepted <= 1.05 * expected

    (tmp_path / "out/work/checkpoint.pt").write_bytes(b"cut short")
    assert "checkpoint.pt is damaged" in train(*flags, status=1)
    assert "cannot use the device 'abacus'" in train("--device", "abacus", status=1)
