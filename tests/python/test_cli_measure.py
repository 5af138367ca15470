"""`bench`, `perplexity` and `info`, and the memory that a run really takes."""

import json
import math
import re
import subprocess
import sys

import pytest

MIB = 1 << 20


@pytest.fixture(scope="module")
def prose(fixtures):
    return fixtures.parents[1] / "LICENSE"


def test_bench_runs_every_combination(lockstep, tiny):
    flags = ["--pp", "8,16", "--tg", 4, "--rows", 8, "--parallel", "1,3", "--depth", "0,32"]
    results = lockstep.json("bench", "-m", tiny, *flags, "-r", 2)["results"]
    at_one_depth = [(name, count) for count in [1, 3] for name in ["pp8", "pp16", "tg4"]]
    expected = [(*test, depth) for depth in [0, 32] for test in [*at_one_depth, ("rows8", 1)]]
    assert [(row["test"], row["parallel"], row["depth"]) for row in results] == expected
    assert {row["repeats"] for row in results} == {2}


@pytest.mark.parametrize(
    ("flags", "tokens_in_a_step"),
    [
        (["--pp", 64, "-b", 16], 16),
        (["--pp", 8, "--parallel", 3], 24),
        (["--tg", 5, "--parallel", 3], 3),
        (["--rows", 100], 100),
    ],
)
def test_the_two_figures_of_a_test_agree(lockstep, tiny, flags, tokens_in_a_step):
    [row] = lockstep.json("bench", "-m", tiny, *flags, "-r", 1)["results"]
    assert row["tokens_per_second"] * row["ms_per_step"] / 1000 == pytest.approx(tokens_in_a_step)


def test_bench_prints_a_table(lockstep, tiny):
    lines = lockstep("bench", "-m", tiny, "-pg", "8,4", "-r", 1).stdout.splitlines()
    assert [line.split()[:3] for line in lines] == [
        ["test", "parallel", "depth"],
        ["pp8+tg4", "1", "0"],
    ]


def test_bench_refuses_a_test_beyond_the_context(lockstep, tiny):
    assert re.search(
        "100.*64", lockstep("bench", "-m", tiny, "--pp", 100, "-c", 64, status=1).stderr
    )


def test_perplexity_scores_the_second_half_of_a_chunk(lockstep, tiny, prose):
    ids = json.loads(lockstep("tokenize", "-m", tiny, "-f", prose).stdout)
    request = json.dumps({"prompt": ids[:64], "n_predict": 0, "prompt_logprobs": 0})
    scores = lockstep.json("run", "-m", tiny, "--request", "-", stdin=request)
    logprobs = [position["logprob"] for position in scores["prompt_probabilities"][32:]]
    result = lockstep.json("perplexity", "-m", tiny, "-f", prose, "-c", 64, "--chunks", 1)
    assert result["scored_tokens"] == len(logprobs) == 31
    assert result["perplexity"] == pytest.approx(math.exp(-sum(logprobs) / 31), rel=1e-5)


def test_divergence_grows_as_the_weights_get_coarser(lockstep, tiny, prose):
    flags = ["-m", tiny, "-f", prose, "-c", 64, "--against", tiny, "--against-quant", "none"]
    same, fine, coarse = (
        lockstep.json("perplexity", *flags, "--quant", quant) for quant in ["none", "Q8_0", "Q4_0"]
    )
    assert (same["kl_divergence"], same["same_top_token"]) == (0, 1)
    assert 0 < 10 * fine["kl_divergence"] < coarse["kl_divergence"]
    assert coarse["reference_perplexity"] == same["perplexity"]


def test_perplexity_refuses_a_text_shorter_than_a_chunk(lockstep, tiny):
    assert "512" in lockstep("perplexity", "-m", tiny, "-f", "-", stdin="short", status=1).stderr


def test_perplexity_is_that_of_llama_cpp(lockstep, llama_tool, llama_output, small_gguf, fixtures):
    flags = ["-m", small_gguf, "-f", fixtures / "prose.txt", "-c", "128"]
    output = llama_output([llama_tool("llama-perplexity"), *flags]).decode()
    chunks, theirs = re.findall(r"\[(\d+)\]([\d.]+),", output)[-1]
    ours = lockstep.json("perplexity", *flags, "--chunks", chunks)["perplexity"]
    assert ours == pytest.approx(float(theirs), rel=0.005)


def test_info_scales_with_the_context_and_the_sequences(lockstep, tiny):
    def context_bytes(*flags):
        return lockstep.json("info", "-m", tiny, *flags)["memory"]["context_bytes"]

    # Keys and values, of 2 layers, 2 heads and 32 values in F16.
    assert context_bytes("-c", 1024) == 1024 * 2 * 2 * 2 * 32 * 2
    assert context_bytes("-c", 2048, "-np", 3) == 6 * context_bytes("-c", 1024)
    assert context_bytes("-c", 1024, "-ctk", "q8_0") < context_bytes("-c", 1024)
    assert context_bytes("-c", 1024, "-ctk", "q4_0", "-ctv", "q4_0") == 1024 * 2 * 2 * 2 * 18
    assert re.search("architecture +llama\n(.*\n)*fits +yes", lockstep("info", tiny).stdout)


def test_a_four_bit_cache_needs_heads_of_whole_blocks(lockstep, fixtures):
    model = fixtures / "models/nemotron"
    assert lockstep.json("info", "-m", model)["largest_context_q4_0"] == 0
    refusal = lockstep("run", "-m", model, "-ctv", "q4_0", "--raw", "hi", status=1).stderr
    assert "Q4_0 KV cache needs a head size that is a multiple of 32" in refusal


def test_the_context_is_fitted_to_the_memory(lockstep, tiny):
    def plan(*flags):
        return lockstep.json("info", "-m", tiny, *flags)

    assert (plan()["context_length"], plan()["fits"]) == (4096, True)
    # So many sequences that all memory holds about half the trained context of each.
    memory = plan()["memory"]
    sequences = 2 * memory["available_bytes"] // memory["context_bytes"]
    crowded = ["-np", min(sequences, 65536), "--fit-ctx", 1]
    fitted = plan(*crowded)
    assert fitted["fits"]
    assert 0 < fitted["context_length"] == fitted["largest_context"] < 4096
    assert not plan(*crowded, "-c", 4096)["fits"]
    assert fitted["largest_context"] < fitted["largest_context_q4_0"] <= 4096
    assert re.search(r"with 4-bit KV +\d+ \(-ctk q4_0", lockstep("info", tiny, *crowded).stdout)


def peak_bytes(lockstep, *arguments):
    """A child's peak starts at its parent's size, so a small process is put in between."""
    script = """if True:
        import resource, subprocess, sys
        subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    command = [sys.executable, "-c", script, lockstep.path, *map(str, arguments)]
    return 1024 * int(subprocess.check_output(command))


@pytest.mark.real_model
@pytest.mark.parametrize("source", ["small_gguf", "small_model"])
def test_info_predicts_the_peak_of_a_full_context(lockstep, small_gguf, request, source):
    flags = ["-m", request.getfixturevalue(source), "-c", 1024]
    memory = lockstep.json("info", *flags)["memory"]
    peak = peak_bytes(lockstep, "run", *flags, "--raw", " the" * 1000, "--ignore-eos", "--seed", 1)
    assert peak == pytest.approx(memory["total_bytes"], rel=0.1)
    assert peak <= 1.15 * small_gguf.stat().st_size + memory["context_bytes"] + 100e6


def test_a_context_takes_memory_only_as_it_fills(lockstep, small_gguf):
    small, large = (
        peak_bytes(lockstep, "run", "-m", small_gguf, "hi", "-n", 4, "-c", context)
        for context in [256, 8192]
    )
    assert large < small + 8 * MIB
