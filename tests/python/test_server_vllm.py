"""The fields and routes that clients of vLLM use."""

import json
import re

import jinja2
import jsonschema
import numpy as np
import pytest
from generating_routes import CHAT, COMPLETIONS, ROUTES

SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
GREEDY = {"prompt": "Hello", "temperature": 0, "return_tokens": True, "n_predict": 12}


@pytest.mark.parametrize("route", [CHAT, COMPLETIONS], ids=str)
def test_each_constraint_holds_under_both_of_its_names(tiny_server, route):
    cases = [
        ("choice", ["zig", "zag"], "zig|zag"),
        ("regex", "[0-9]{3}-x", "[0-9]{3}-x"),
        ("grammar", 'root ::= "ab" [c-d]', "ab[c-d]"),
        ("json", SCHEMA, None),
        ("json", json.dumps(SCHEMA), None),
    ]
    for name, value, pattern in cases:
        (text,) = {
            route.text(tiny_server, "Hi", seed=3, max_tokens=99, **fields)
            for fields in ({f"guided_{name}": value}, {"structured_outputs": {name: value}})
        }
        if pattern:
            assert re.fullmatch(pattern, text)
        else:
            jsonschema.validate(json.loads(text), SCHEMA)
    tight = {"json": SCHEMA, "disable_any_whitespace": True}
    text = route.text(tiny_server, "Hi", max_tokens=99, structured_outputs=tight)
    assert text in ('{"ok":true}', '{"ok":false}')


def test_a_field_that_would_change_the_output_is_honoured_or_named(tiny_server):
    for fields, name in [
        ({"use_beam_search": True}, "use_beam_search"),
        ({"bad_words": ["a"]}, "bad_words"),
        ({"allowed_token_ids": [5]}, "allowed_token_ids"),
        ({"truncate_prompt_tokens": 1}, "truncate_prompt_tokens"),
        ({"add_special_tokens": False}, "add_special_tokens"),
        ({"structured_outputs": {"choices": ["a"]}}, "choices"),
        ({"structured_outputs": {"structural_tag": "{}"}}, "structural_tag"),
        ({"guided_choice": []}, "guided_choice"),
        ({"guided_regex": "a", "regex": "b"}, "guided_regex"),
        ({"guided_regex": "a", "guided_choice": ["b"]}, "at most one"),
        ({"stop_token_ids": [10**6]}, "stop_token_ids"),
    ]:
        assert name in tiny_server.refusal("/v1/completions", **GREEDY, **fields)
    assert "echo" in tiny_server.refusal(CHAT.path, **CHAT.ask("Hi"), echo=True)
    neutral = {"use_beam_search": False, "bad_words": [], "length_penalty": 1, "min_tokens": 0}
    assert "warnings" not in tiny_server.post("/v1/completions", **GREEDY, **neutral)


def test_the_fields_for_embedding_and_reranking_are_honoured_or_named(serve, fixtures):
    folder = fixtures / "embedders"
    server = serve("--embedding", folder / "bert", "--rerank", folder / "bert-classifier", "-t", 1)
    for path, ask, results in [
        ("/v1/embeddings", lambda text: {"input": text}, "data"),
        ("/v1/rerank", lambda text: {"query": "a", "documents": [text]}, "results"),
    ]:
        cut = server.post(path, **ask("red kite " * 400), truncate_prompt_tokens=-1)
        assert cut[results][0]["truncated"]
        size = server.post(path, **ask("red kite"))["usage"]["prompt_tokens"]
        assert "warnings" not in server.post(path, **ask("red kite"), truncate_prompt_tokens=size)
        refusal = server.refusal(path, **ask("red kite"), truncate_prompt_tokens=size - 1)
        assert "truncate_prompt_tokens" in refusal

    def embed(**fields):
        return server.post("/v1/embeddings", input="red kite", **fields)["data"]

    assert embed(normalize=False) == embed(embd_normalize=-1) != embed(normalize=True) == embed()
    refusal = server.refusal("/v1/embeddings", input="a", add_special_tokens=False)
    assert "add_special_tokens" in refusal


def test_a_stop_token_ends_the_answer_and_has_no_text(tiny_server):
    whole = tiny_server.post("/completion", **GREEDY, ignore_eos=True)["tokens"]
    stop = whole[5]
    kept = whole[: whole.index(stop)]
    result = tiny_server.post("/completion", **GREEDY, ignore_eos=True, stop_token_ids=[stop])
    assert (result["tokens"], result["stop_type"]) == ([*kept, stop], "eos")
    shorter = GREEDY | {"n_predict": len(kept), "ignore_eos": True}
    assert result["content"] == tiny_server.post("/completion", **shorter)["content"]
    late = tiny_server.post("/completion", **GREEDY, stop_token_ids=[stop], min_tokens=12)
    assert len(late["tokens"]) == 12 and stop not in late["tokens"]


def test_nothing_ends_an_answer_within_min_tokens(serve, scripted):
    server = serve("-m", scripted("one", " two", " three"))
    for route in ROUTES:
        limit = {"temperature": 0, "max_tokens": 50}
        assert route.text(server, "Hi", **limit, min_tokens=3) == "one two three"
        assert len(route.text(server, "Hi", **limit, min_tokens=4)) > len("one two three")
    assert server.post("/completion", **GREEDY, stop=["two"], min_tokens=1)["content"] == "one "
    passed = server.post("/completion", **GREEDY, stop=["two"], min_tokens=2)
    assert passed["content"] == "one two three"
    # A constraint that is complete leaves nothing else to write.
    assert server.post("/completion", **GREEDY, choices=["one"], min_tokens=9)["content"] == "one"


def test_the_repetition_penalty_sees_the_whole_prompt(tiny_server):
    prompt = [*range(10, 110), *[7] * 70]
    ask = {"prompt": prompt, "n_predict": 1, "n_probs": 1000, "samplers": [], "seed": 1}

    def chances(**fields):
        result = tiny_server.post("/completion", **ask, post_sampling_probs=True, **fields)
        (token,) = result["completion_probabilities"]
        return {top["id"]: top["prob"] for top in token["top_probs"]}

    penalised = chances(repetition_penalty=1.5, repeat_penalty=3)
    ask["samplers"] = ["penalties"]
    assert penalised == chances(repeat_penalty=1.5, repeat_last_n=-1)
    assert penalised == chances(repetition_penalty=1.5, repeat_penalty=3)
    plain = chances()
    gain = {token: np.log(penalised[token] / plain[token]) for token in plain}
    assert all(gain[token] < gain[200] for token in prompt)


def test_a_list_may_come_as_its_json_text(tiny_server):
    lists = {"dry_sequence_breakers": ["\n", ":"], "samplers": ["top_k"], "banned_strings": ["a"]}
    texts = {name: json.dumps(items) for name, items in lists.items()}
    result = tiny_server.post("/completion", **GREEDY, **texts, stop='["a"]')
    assert result["generation_settings"].items() >= (lists | {"stop": ['["a"]']}).items()
    assert ["stop" in warning for warning in result["warnings"]] == [True]


def test_a_client_can_use_the_tokenizer_from_afar(tiny_server):
    """These are the calls of lm-eval's remote tokenizer."""
    info = tiny_server.get("/tokenizer_info")

    def encode(text):
        return tiny_server.post("/tokenize", prompt=text, add_special_tokens=False)["tokens"]

    (end,) = encode(info["eos_token"])
    assert tiny_server.post("/completion", **GREEDY, logit_bias=[[end, 99]])["tokens"] == [end]
    assert tiny_server.post("/detokenize", tokens=encode("a kite"))["prompt"] == "a kite"
    messages = [{"role": "user", "content": "Hi"}]
    template = jinja2.Template(info["chat_template"], trim_blocks=True, lstrip_blocks=True)
    rendered = template.render(messages=messages, add_generation_prompt=True)
    assert rendered == tiny_server.post("/apply-template", messages=messages)["prompt"]
