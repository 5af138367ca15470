"""Holds real models to transformers, and GGUF files of every architecture to llama.cpp."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from llama_cpp_records import CHUNK, RECORDS, UnknownArchitectureError, read_record, score_prose

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
GREEDY = json.loads((FIXTURES / "greedy.json").read_text())
# llama.cpp ignores Mistral's sliding window.
TINY_MODELS = sorted({folder.name for folder in (FIXTURES / "models").iterdir()} - {"mistral"})
# Older releases cannot load these with their prediction heads. Records hold them to a newer one.
TINY_MODELS.remove("nemotron-latent")
TINY_MODELS.remove("glm-flash")
NATIVE = ["--runner", "native"]  # or libllama would run a refused file, and agree with itself


@pytest.mark.parametrize("case", GREEDY, ids=lambda case: f"{case['model']}: {case['prompt'][:16]}")
def test_a_real_model_gives_the_greedy_tokens_of_transformers(lockstep, real_model, case):
    flags = ["-m", real_model(case["model"]), "--quant", "none", "--temp", 0, "-n", 24]
    flags += ["--n-probs", 1, *(["--system", case["system"]] if "system" in case else [])]
    result = lockstep.json("run", *flags, *(["--raw"] if case["raw"] else []), case["prompt"])
    assert (result["tokens"], result["content"]) == (case["tokens"], case["text"])
    if "logprobs" in case:
        logprobs = [token["logprob"] for token in result["completion_probabilities"]]
        assert logprobs == pytest.approx(case["logprobs"], abs=0.05)


def test_granite_calls_a_function_in_its_own_format_and_uses_the_result(lockstep, real_model):
    def reply(messages):
        request = json.dumps({"messages": messages, "tools": [tool], "temperature": 0})
        return lockstep.json("run", "-m", model, "-n", 60, "--request", "-", stdin=request)

    model = real_model("ibm-granite/granite-4.0-350m")
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    function = {"name": "get_weather", "description": "Gives a city's weather.", "parameters": city}
    tool = {"type": "function", "function": function}
    messages = [{"role": "user", "content": "What is the weather in Oslo?"}]
    first = reply(messages)["message"]
    (call,) = first["tool_calls"]
    assert call["function"]["name"] == "get_weather"
    assert json.loads(call["function"]["arguments"]) == {"city": "Oslo"}

    outcome = {"role": "tool", "tool_call_id": call["id"], "content": '{"celsius": 17}'}
    second = reply([*messages, first, outcome])["message"]
    assert "17" in second["content"]
    assert not second.get("tool_calls")


def likeliest(lockstep, model, tokens, count):
    """Our likeliest tokens and their log-probabilities, at the positions that llama.cpp scores."""
    request = json.dumps({"prompt": tokens, "n_predict": 0, "prompt_logprobs": count})
    result = lockstep.json("run", "-m", model, *NATIVE, "--request", "-", stdin=request)
    return [
        {score["id"]: score["logprob"] for score in position["top_logprobs"]}
        for position in result["prompt_probabilities"][CHUNK // 2 :]
    ]


@pytest.fixture
def differences(lockstep, llama_tool, tmp_path):
    """Our log-probabilities less llama.cpp's, for our five likeliest tokens at each position."""

    def compare(model):
        try:
            tokens, theirs = score_prose(llama_tool("llama-perplexity"), model, tmp_path)
        except UnknownArchitectureError as name:
            pytest.skip(f"the installed llama.cpp lacks the architecture {name}")
        return np.array(
            [
                [logprob - row[token] for token, logprob in ours.items()]
                for ours, row in zip(likeliest(lockstep, model, tokens, 5), theirs, strict=True)
            ]
        )

    return compare


@pytest.mark.parametrize("name", TINY_MODELS)
def test_llama_cpp_agrees_on_a_converted_model(lockstep, differences, tmp_path, name):
    lockstep("convert", FIXTURES / "models" / name, tmp_path / "tiny.gguf", "--quant", "F32")
    assert np.abs(differences(tmp_path / "tiny.gguf")).max() < 0.005


@pytest.mark.parametrize("case", sorted(path.stem for path in RECORDS.glob("*.npz")))
def test_a_file_of_llama_cpps_converter_gives_what_llama_cpp_gave(lockstep, tmp_path, case):
    model = tmp_path / "theirs.gguf"
    tokens, ids, theirs = read_record(case, model)
    positions = likeliest(lockstep, model, tokens, 20)
    ours = [
        [position.get(token, -np.inf) for token in wanted]
        for position, wanted in zip(positions, ids, strict=True)
    ]
    assert np.abs(ours - theirs).max() < 0.005


@pytest.mark.parametrize("quant", ["Q4_0", "Q4_K_M"])
def test_llama_cpp_agrees_on_a_real_model_that_it_quantised(
    llama_tool, differences, small_gguf, tmp_path, quant
):
    model = tmp_path / "quantised.gguf"
    command = [llama_tool("llama-quantize"), "--allow-requantize", small_gguf, model, quant]
    subprocess.run(command, capture_output=True, check=True)
    apart = np.abs(differences(model))
    model.unlink()
    # Both engines round activations to 8 bits, and not at the same points.
    assert apart.mean() < 0.1
    assert apart.max() < 0.6
