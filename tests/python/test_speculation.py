"""Drafters and `verify`, through the program."""

import json

import pytest

PROMPT = ["--raw", "one two three one two three one", "--ignore-eos", "--seed", 3]


def answer(result):
    return result["tokens"], result["content"], result["completion_probabilities"]


def fixed_length(length):
    return ["--draft-min", length, "--draft-max", length]


@pytest.mark.parametrize("model", ["llama", "gemma3", "lfm2", "qwen35"])
@pytest.mark.parametrize("temperature", [0, 0.8])
def test_no_drafter_changes_a_token_or_a_probability(lockstep, fixtures, model, temperature):
    folder = fixtures / "models" / model
    run = ["run", "-m", folder, *PROMPT, "-n", 40, "--n-probs", 2, "--temp", temperature]
    plain = lockstep.json(*run, "--draft", "off")
    assert "draft_n" not in plain["timings"]
    assert answer(lockstep.json(*run)) == answer(plain)

    for drafter in ["history", "self", "model", *(["mtp"] if model == "qwen35" else [])]:
        result = lockstep.json(*run, "--draft", drafter, "-md", folder, "-cd", 32, *fixed_length(3))
        assert answer(result) == answer(plain)
        timings = result["timings"]
        assert timings["draft_n"] == 3 * timings["draft_rounds"] > 0
        assert timings["draft_n_accepted"] == sum(timings["draft_accepted_at_depth"])
        assert timings["draft_mean_yield"] == pytest.approx(
            1 + sum(timings["draft_acceptance_at_depth"])
        )


def test_a_draft_model_with_another_vocabulary_is_refused(lockstep, tiny, small_model):
    error = lockstep("run", "-m", tiny, "-md", small_model, "hi", status=1).stderr
    assert "vocabulary" in error and "49152" in error


@pytest.mark.parametrize(("drafter", "cause"), [("model", "-md"), ("mtp", "no MTP head")])
def test_a_drafter_that_is_not_loaded_is_refused(lockstep, tiny, drafter, cause):
    assert cause in lockstep("run", "-m", tiny, "--draft", drafter, "hi", status=1).stderr


def test_a_real_model_copies_in_long_drafts_and_takes_a_prediction(lockstep, small_gguf):
    text = (
        "The lighthouse keeper counted the ships that passed the northern rocks each winter, and "
        "wrote their names, flags and cargoes in a green book which nobody but his sister, who "
        "came by boat on Sundays, was allowed to read. "
    )
    run = ["run", "-m", small_gguf, "--temp", 0, "-n", 32, "--raw", "--draft", "history"]
    copied = lockstep.json(*run, text * 3 + "The lighthouse", *fixed_length(4))
    assert copied["content"] in text
    assert copied["timings"]["draft_acceptance"] > 0.9

    story = lockstep.json(*run, "Once upon a time", *fixed_length(4))
    predicted = lockstep.json(
        *run, "Once upon a time", *fixed_length(4), "--prediction", story["content"]
    )
    assert predicted["tokens"] == story["tokens"]
    assert story["timings"]["draft_acceptance"] < 0.5 < predicted["timings"]["draft_acceptance"]


@pytest.fixture
def result(lockstep, tiny):
    settings = ["--quant", "F16", "--mirostat", 2, "--repeat-penalty", 1.3, "--draft", "self"]
    return lockstep.json("run", "-m", tiny, *PROMPT, "-n", 90, *settings)


def verify(lockstep, result, *flags, status):
    return lockstep.json("verify", "-", *flags, stdin=json.dumps(result), status=status)


def test_verify_takes_the_model_and_settings_from_the_result(lockstep, result, tmp_path):
    path = tmp_path / "result.json"
    path.write_text("\ufeff" + json.dumps(result, indent=1), newline="\r\n")
    assert lockstep("verify", path).stdout == "match: 90 tokens\n"


@pytest.mark.parametrize("index", [0, 37, 89])
def test_verify_names_the_first_token_that_differs(lockstep, result, index):
    true = result["tokens"][index]
    result["tokens"][index] = false = true ^ 1
    assert verify(lockstep, result, status=1)["mismatch"] == {
        "kind": "token",
        "choice": 0,
        "index": index,
        "recorded": false,
        "generated": true,
    }


@pytest.mark.parametrize(
    ("field", "change", "kind"),
    [
        ("tokens", lambda tokens: tokens[:50], "token"),
        ("tokens", lambda tokens: [*tokens, 7], "token"),
        ("content", lambda text: text + "!", "text"),
        ("prompt", lambda text: "not " + text, "prompt"),
    ],
)
def test_verify_notices_other_changes(lockstep, result, field, change, kind):
    result[field] = change(result[field])
    assert verify(lockstep, result, status=1)["mismatch"]["kind"] == kind


def test_verify_checks_a_cancelled_answer_as_far_as_it_went(lockstep, result):
    cut = result | {"tokens": result["tokens"][:50], "content": "", "stop_type": "none"}
    assert verify(lockstep, cut, status=0)["tokens_matched"] == 50


def test_verify_says_which_settings_differ(lockstep, result, fixtures):
    verdict = verify(lockstep, result, "-m", fixtures / "models/qwen3", status=1)
    assert [text.split()[0] for text in verdict["other_settings"]] == ["model"]


def test_verify_checks_every_choice_of_a_chat(lockstep, tiny, tmp_path):
    request = {"messages": [{"role": "user", "content": "hi"}], "n": 2, "ignore_eos": True}
    results = lockstep.json(
        "run", "-m", tiny, "-n", 20, "--seed", 1, "--request", "-", stdin=json.dumps(request)
    )
    assert verify(lockstep, results, status=0)["tokens_matched"] == 40
    results[1]["tokens"][4] ^= 1
    assert verify(lockstep, results, status=1)["mismatch"]["choice"] == 1
