"""The rope and YaRN flags mean what they do in llama.cpp, and LongRoPE's factors are pinned."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from llama_cpp_records import CHUNK, score_prose

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
YARN = "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 64"
CASES = [
    ("llama", "--rope-scale 3 --rope-freq-base 500"),
    ("llama", "--rope-freq-scale 0.25 --yarn-attn-factor 1.3"),
    ("llama", YARN),
    ("llama", f"{YARN} --yarn-beta-fast 4 --yarn-beta-slow 0.25 --yarn-ext-factor 0.6"),
    ("gemma3", YARN),  # whose sliding layers keep their own RoPE
    ("ministral3", "--rope-scale 8 --yarn-orig-ctx 64"),
    ("ministral3", "--rope-scaling none"),
    ("deepseek-v2", "--rope-scale 2"),
]


@pytest.fixture(scope="module")
def gguf_of(lockstep, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rope")

    def convert(name):
        path = folder / f"{name}.gguf"
        if not path.exists():
            lockstep("convert", FIXTURES / "models" / name, path, "--quant", "F32")
        return path

    return convert


@pytest.fixture
def logprobs(lockstep):
    """Of each token of a prompt after the first."""

    def score(model, *flags, tokens=range(5, 35)):
        request = json.dumps({"prompt": list(tokens), "n_predict": 0, "prompt_logprobs": 1})
        result = lockstep.json("run", "-m", model, "-t", 1, *flags, "--request", "-", stdin=request)
        return np.array([score["logprob"] for score in result["prompt_probabilities"]])

    return score


@pytest.fixture
def long_phi(tmp_path):
    """A model with LongRoPE, trained on 32 tokens and stretched to 4096."""
    folder = shutil.copytree(FIXTURES / "models/phi", tmp_path / "phi")
    shutil.copy(FIXTURES / "logits/phi.long.json", folder / "config.json")
    return folder


@pytest.mark.parametrize(("name", "flags"), CASES)
def test_flags_mean_what_they_do_in_llama_cpp(llama_tool, gguf_of, logprobs, tmp_path, name, flags):
    model, flags = gguf_of(name), flags.split()
    tokens, rows = score_prose(llama_tool("llama-perplexity"), model, tmp_path, *flags)
    theirs = [row[token] for row, token in zip(rows, tokens[CHUNK // 2 + 1 :], strict=True)]
    ours = logprobs(model, "--runner", "native", *flags, tokens=tokens)[CHUNK // 2 :]
    assert np.abs(ours - theirs).max() < 0.01
    assert np.abs(logprobs(model, tokens=tokens)[CHUNK // 2 :] - theirs).max() > 0.1


@pytest.mark.usefixtures("libllama")
def test_libllama_takes_every_flag_and_keeps_such_state_apart(
    lockstep, gguf_of, logprobs, tmp_path
):
    model = gguf_of("llama")
    flags = f"{CASES[3][1]} --rope-freq-base 500 --yarn-attn-factor 1.3".split()
    ours = logprobs(model, *flags)
    assert np.abs(logprobs(model, "--runner", "llama", *flags) - ours).max() < 0.02
    assert np.abs(logprobs(model, *flags[:-2]) - ours).max() > 0.1
    run = ["run", "-m", model, "--runner", "llama", "-n", 1, "--cache-dir", tmp_path, "a b " * 150]
    cached = [lockstep.json(*run, *more)["timings"]["cache_n"] for more in ([], flags, flags)]
    assert cached[1] == 0 < cached[2]


def test_a_result_records_the_flags_and_verifies_with_them(lockstep, gguf_of, tmp_path):
    model = gguf_of("llama")
    result = lockstep.json("run", "-m", model, *YARN.split(), "--temp", 0, "-n", 16, "the cat")
    recorded = {"rope_scaling": "yarn", "rope_scale": 4, "yarn_orig_ctx": 64}
    assert result["replay"].items() >= recorded.items()
    saved = tmp_path / "result.json"
    saved.write_text(json.dumps(result))
    lockstep("verify", saved)
    changed = lockstep("verify", saved, "--rope-scale", 100, status=1)
    assert "rope_scale was 4" in changed.stderr


def test_yarn_lengthens_the_context(lockstep, gguf_of):
    flags = ["--rope-scaling", "yarn", "--rope-scale", 2]
    assert lockstep.json("info", "-m", gguf_of("llama"), *flags)["trained_context"] == 8192


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--rope-scale 2 --rope-freq-scale 2", "rope_freq_scale"),
        ("--rope-scaling none --rope-scale 2", "rope_scaling is none"),
        ("--rope-freq-base 1", "rope_freq_base"),
        ("--rope-scale 0.01", "frequency"),
        ("--yarn-beta-fast 0", "yarn_beta_fast"),
        ("--longrope short", "no LongRoPE"),
    ],
)
def test_flags_that_cannot_hold_are_refused(lockstep, flags, named):
    done = lockstep("info", "-m", FIXTURES / "models/llama", *flags.split(), status=None)
    assert done.returncode != 0
    assert named in done.stderr


@pytest.mark.parametrize(("name", "flag"), [("gpt2", "--rope-scale"), ("llama", "--yarn-orig-ctx")])
def test_a_flag_without_effect_gets_a_warning(lockstep, name, flag):
    assert "no effect" in lockstep("info", "-m", FIXTURES / "models" / name, flag, 2).stderr


def test_only_a_context_that_was_asked_for_chooses_longropes_factors(lockstep, logprobs, long_phi):
    def choice(*flags):
        info = lockstep.json("info", "-m", long_phi, *flags)
        return info["context_length"], info["longrope"]

    no_memory = ["--fit-target", 1 << 30, "--fit-ctx", 32]
    assert choice() == (4096, "long")
    assert choice(*no_memory) == (32, "long")
    assert choice("-c", 33) == (33, "long")
    assert choice("-c", 32) == choice("--longrope", "short") == (32, "short")
    long = logprobs(long_phi)
    assert (logprobs(long_phi, *no_memory) == long).all()
    assert np.abs(logprobs(long_phi, "-c", 32) - long).max() > 0.1


def test_a_result_from_a_fitted_context_verifies(lockstep, long_phi, tmp_path):
    flags = ["--fit-target", 1 << 30, "--fit-ctx", 32, "--raw", "--temp", 0, "-n", 20]
    result = lockstep.json("run", "-m", long_phi, *flags, "the cat")
    assert (result["replay"]["n_ctx"], result["replay"]["longrope"]) == (32, "long")
    saved = tmp_path / "result.json"
    saved.write_text(json.dumps(result))
    lockstep("verify", saved)
    lockstep("verify", saved, "--longrope", "short", status=1)


def test_cached_state_serves_only_the_same_factors(lockstep, long_phi, tmp_path):
    run = ["run", "-m", long_phi, "-c", 1024, "-n", 1, "--cache-dir", tmp_path / "cache"]
    cached = [
        lockstep.json(*run, "--longrope", factors, "a b " * 150)["timings"]["cache_n"]
        for factors in ["long", "short", "long"]
    ]
    assert cached[1] == 0 < cached[2]
