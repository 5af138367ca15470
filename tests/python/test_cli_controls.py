"""`run`: the completion controls, as its flags and request files reach them."""

import json

import pytest

FLAGS = ["stopped_eos", "stopped_word", "stopped_limit", "context_full", "interrupted"]


@pytest.fixture
def ask(lockstep, tiny):
    """The JSON result of a request."""
    return lambda *flags, model=tiny, **request: lockstep.json(
        "run", "-m", model, "--request", "-", *flags, stdin=json.dumps(request)
    )


@pytest.mark.parametrize("seed", [0, -5, 2**63 - 1])
def test_the_seed_is_reported_as_it_was_given(ask, seed):
    assert ask("--seed", seed, prompt="x", n_predict=1)["seed"] == seed


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, "stopped_eos"),
        ({"stop": "two"}, "stopped_word"),
        ({"n_predict": 1}, "stopped_limit"),
        ({"n_ctx": 2}, "context_full"),
    ],
)
def test_exactly_one_reason_is_flagged(ask, scripted, fields, reason):
    result = ask(model=scripted("one", "two"), prompt=[5], **fields)
    assert [flag for flag in FLAGS if result[flag]] == [reason]


@pytest.mark.parametrize(
    ("flags", "protected", "dropped"),
    [([], 1, 7), (["--keep", -1], 5, 5), (["--keep", 2, "--discard", 3], 3, 3)],
)
def test_a_shift_drops_what_the_flags_say(ask, flags, protected, dropped):
    prompt = [10, 20, 30, 40]
    greedy = {"temperature": 0, "ignore_eos": True, "n_probs": 1}
    shifted = ask("--context-shift", *flags, prompt=prompt, n_ctx=16, n_predict=13, **greedy)
    full = prompt + shifted["tokens"][:12]
    fresh = ask(prompt=full[:protected] + full[protected + dropped :], n_predict=1, **greedy)
    assert shifted["truncated"]
    assert shifted["completion_probabilities"][12] == fresh["completion_probabilities"][0]


def test_openai_logprobs_fields_report_alternatives(ask):
    chat = {"messages": [{"role": "user", "content": "hi"}], "logprobs": True}
    for fields, count in [
        ({"prompt": "x", "logprobs": 3}, 3),
        (chat, 20),
        (chat | {"top_logprobs": 2}, 2),
    ]:
        [position] = ask(n_predict=1, seed=1, **fields)["completion_probabilities"]
        assert len(position["top_logprobs"]) == count


def test_a_prefill_is_prompt_and_starts_the_accumulated_text(lockstep, scripted):
    model = scripted(" end")
    result = lockstep.json("run", "x", "-m", model, "--prefill", "Start", "--stop", "Start")
    assert result["prompt"].endswith("assistant\nStart")
    assert (result["content"], result["accumulated_text"]) == (" end", "Start end")
    assert result["stop_type"] == "eos"


def test_a_budget_closes_a_block_with_its_message(lockstep, scripted):
    model = scripted("[", "a", "b", "c", "]", "d")
    tags = ["--reasoning-budget-start-tag", "[", "--reasoning-budget-end-tag", "]"]
    budget = ["--reasoning-budget", 2, "--reasoning-budget-message", "!"]
    assert lockstep("run", "x", "--raw", "-m", model, *tags, *budget).stdout == "[ab!]d"


def test_ban_and_script_files_steer_the_text(lockstep, scripted, tmp_path):
    model = scripted("a", "b", "c", "d")
    (tmp_path / "bans").write_bytes(b'\xef\xbb\xbf"BC"\r\n')
    (tmp_path / "script").write_bytes(b'"a"\r\n(1 : "c" : 99)\r\n')
    greedy = ["run", "x", "--raw", "-m", model, "--temp", 0]
    assert lockstep(*greedy, "--banned-string-file", tmp_path / "bans", "-l", "d=1").stdout == "ad"
    assert lockstep(*greedy, "--expiring-logit-bias-file", tmp_path / "script").stdout == "acd"
