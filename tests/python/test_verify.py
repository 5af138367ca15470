"""`verify` derives again all that a saved result says, in each format that results are saved in."""

import copy
import dataclasses
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from saved_results import CALLER_FLAGS, OWN_FORMAT, TOOLS, write_caller

import lockstep as package


@pytest.fixture
def caller(tmp_path):
    return write_caller(tmp_path / "caller")


@pytest.fixture(params=[1, 2])
def saved_chat(request, fixtures):
    """A reply with reasoning, content, a call and probabilities, in that format."""
    result = json.loads((fixtures / f"results/caller-v{request.param}.json").read_text())
    assert result["replay"]["format"] == request.param
    return result


def verdict_on(lockstep, result, *flags):
    done = lockstep("verify", "-", "--json", "-t", 1, *flags, stdin=json.dumps(result), status=None)
    assert done.stdout, done.stderr
    verdict = json.loads(done.stdout)
    assert done.returncode == (0 if verdict["match"] else 1)
    return verdict


def edited(result, path, value):
    """A copy with another value at a JSON pointer. None removes the field."""
    result = copy.deepcopy(result)
    *parents, last = [int(step) if step.isdigit() else step for step in path.split("/")[1:]]
    place = result
    for step in parents:
        place = place[step]
    if value is None:
        del place[last]
    else:
        place[last] = value
    return result


EDITS = {
    "/content": "Never.",
    "/message/content": "Never.",
    "/message/reasoning_content": None,
    "/message/role": "user",
    "/message/tool_calls/0/function/name": "drop",
    "/message/tool_calls/0/function/arguments": '{"a": 1, "b": 3}',
    "/message/tool_calls": None,
    "/accumulated_text": "Never.",
    "/completion_probabilities/1/logprob": -0.5,
    "/completion_probabilities/2/top_logprobs/1/token": "Berlin",
    "/completion_probabilities/9": None,
    "/prompt_probabilities": [],
    "/stop_type": "limit",
    "/stopped_eos": False,
    "/stopped_limit": True,
    "/stopping_word": "Berlin",
    "/truncated": True,
    "/has_new_line": False,
    "/tokens_evaluated": 3,
    "/tokens_predicted": 3,
    "/timings/predicted_n": 3,
    "/exact": False,
    "/index": "first",
}


def test_every_edit_of_a_chat_is_found(lockstep, caller, saved_chat):
    assert verdict_on(lockstep, saved_chat, "-m", caller)["match"]
    for path, value in EDITS.items():
        mismatch = verdict_on(lockstep, edited(saved_chat, path, value), "-m", caller)["mismatch"]
        assert (mismatch["kind"], mismatch["field"]) == ("field", path)


def test_a_finished_answer_cannot_pass_for_a_cancelled_one(lockstep, caller, saved_chat):
    for flags in [{}, {"interrupted": True, "stopped_eos": False}]:
        claim = saved_chat | {"stop_type": "none"} | flags
        assert verdict_on(lockstep, claim, "-m", caller)["mismatch"]["field"] == "/stop_type"


def test_the_pinned_settings_are_checked(lockstep, caller):
    result = lockstep.json("run", "-m", caller, *CALLER_FLAGS)
    edits = {
        "/replay/digest": "xxh3:0123456789abcdef",
        "/replay/n_ctx": 77,
        "/replay/seed": result["seed"] + 1,
        "/replay/cache_type_k": "q8_0",
        "/message/tool_calls/0/id": "123456789",
    }
    for path, value in edits.items():
        verdict = verdict_on(lockstep, edited(result, path, value), "-ctk", "f16")
        assert verdict["mismatch"]["field"] == path


def test_a_four_bit_cache_is_recorded_and_its_state_is_kept_apart(lockstep, tiny, tmp_path):
    def run(*flags):
        common = ["-m", tiny, "--raw", "-n", 12, "-s", 1, "--n-probs", 1, "--cache-dir", tmp_path]
        return lockstep.json("run", *common, *flags, "Paris is a city. " * 20)

    plain, cold, warm = run(), *(run("-ctk", "q4_0", "-ctv", "q4_0") for _ in range(2))
    assert cold["timings"]["cache_n"] == 0 < warm["timings"]["cache_n"]
    probabilities = "completion_probabilities"
    assert plain[probabilities] != cold[probabilities] == warm[probabilities]
    assert warm["replay"]["cache_type_k"] == warm["replay"]["cache_type_v"] == "q4_0"
    assert verdict_on(lockstep, warm)["match"]


def test_a_prefill_that_the_prompt_lacks_is_found(lockstep, tiny):
    messages = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "Paris is"}]
    body = json.dumps({"messages": messages, "max_tokens": 4, "seed": 1})
    result = lockstep.json("run", "-m", tiny, "--request", "-", stdin=body)
    assert verdict_on(lockstep, result)["match"]
    forged = json.loads(json.dumps(result).replace("Paris", "Berlin"))
    forged["prompt"] = result["prompt"]
    assert verdict_on(lockstep, forged)["mismatch"]["field"] == "/accumulated_text"


def test_a_later_choice_cannot_claim_another_request(lockstep, tiny):
    body = json.dumps({"prompt": "Paris", "n": 2, "max_tokens": 3, "prompt_logprobs": 1, "seed": 1})
    results = lockstep.json("run", "-m", tiny, "--request", "-", stdin=body)
    assert verdict_on(lockstep, results)["match"]
    edits = {
        "/prompt": "Berlin",
        "/generation_settings/temperature": 7,
        "/prompt_probabilities/0/logprob": 0,
        "/index": 0,
    }
    for path, value in edits.items():
        mismatch = verdict_on(lockstep, edited(results, "/1" + path, value))["mismatch"]
        assert (mismatch["choice"], mismatch["field"]) == (1, path)


def test_what_other_programs_do_to_json_does_not_matter(lockstep, caller, saved_chat):
    text = json.dumps(saved_chat | {"note": 1}, sort_keys=True)
    shortened = json.loads(text, parse_float=lambda digits: float(f"{float(digits):.9g}"))
    verdict = verdict_on(lockstep, shortened, "-m", caller)
    assert verdict["match"] and "/note" in verdict["unchecked"]


@pytest.mark.parametrize("version", [1, 2])
def test_stored_chats_verify_and_their_edits_do_not(lockstep, fixtures, tiny, version):
    lines = (fixtures / f"results/chats-v{version}.jsonl").read_text().splitlines()
    assert len(lines) > 5
    for result in map(json.loads, lines):
        assert result["replay"]["format"] == version
        assert verdict_on(lockstep, result, "-m", tiny)["match"], result["message"]
        forged = edited(result, "/message/content", "Berlin")
        assert not verdict_on(lockstep, forged, "-m", tiny)["match"]


def test_a_reply_format_of_the_request_is_part_of_the_result(lockstep, tiny):
    flags = ["--tools", TOOLS, "--tool-choice", "add", "--reply-format", OWN_FORMAT]
    result = lockstep.json("run", "-m", tiny, "--seed", 1, *flags, "hi")
    assert result["raw_content"].lstrip().startswith("@@add@")
    verdict = verdict_on(lockstep, result)
    assert (verdict["match"], verdict["unchecked"]) == (True, [])


def test_the_digest_is_of_the_model_and_not_of_its_files(lockstep, tiny, tmp_path):
    result = lockstep.json("run", "-m", tiny, "--raw", "-n", 3, "--temp", 0, "hi")
    lockstep("convert", tiny, tmp_path / "converted.gguf", "--quant", "Q8_0")
    for same in [tmp_path / "converted.gguf", shutil.copytree(tiny, tmp_path / "copy")]:
        assert verdict_on(lockstep, result, "-m", same)["match"]


def test_another_model_with_the_same_tokens_is_a_mismatch(lockstep, caller):
    result = lockstep.json("run", "-m", caller, "--raw", "-n", 3, "--temp", 0, "hi")
    weights = load_file(caller / "model.safetensors")
    weights["model.norm.weight"] = weights["model.norm.weight"] * np.float32(1.5)
    save_file(weights, caller / "model.safetensors")
    verdict = verdict_on(lockstep, result)
    assert (verdict["tokens_matched"], verdict["mismatch"]["field"]) == (3, "/replay/digest")


def test_a_really_cancelled_answer_verifies(tiny):
    engine = package.Engine(tiny, threads=1)
    for seed in range(8):
        generation = engine.chat("hi", seed=seed, ignore_eos=True, n_probs=2, ctx_shift=True)
        next(iter(generation))
        generation.cancel()
        result = generation.result()
        assert result.finish_reason == "cancelled"
        assert engine.verify(result)
        assert not engine.verify(result.raw | {"raw_content": result.raw["raw_content"] + "!"})
        assert not engine.verify(dataclasses.replace(result, content="Berlin"))
