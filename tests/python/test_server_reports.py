"""What every route reports besides its answer: the values that were pinned, and the warnings."""

import json
import shutil

import pytest
from generating_routes import (
    CHAT,
    INFILL,
    MESSAGES,
    RESPONSES,
    ROUTES,
    TEMPLATED,
    add_infill_tokens,
)
from http_server import Server
from scripted_model import SPELLING, edit_json

TEMPLATE = "{{ strftime_now('%Y-%m-%d %H:%M:%S') }} {{ messages[0].content }}"
UNKNOWN_CHARACTER = "\x01"
every_route = pytest.mark.parametrize("route", [*ROUTES, INFILL], ids=str)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    """The tiny model, with tokens for /infill and with none for UNKNOWN_CHARACTER."""
    folder = shutil.copytree(tiny, tmp_path_factory.mktemp("reports") / "model")
    encoder = json.loads((folder / "tokenizer.json").read_text())["model"]
    vocabulary = encoder["vocab"]
    vocabulary["unused"] = vocabulary.pop(SPELLING[ord(UNKNOWN_CHARACTER)])
    # The last three tokens make room, since the model has no spare rows.
    for token in sorted(vocabulary, key=vocabulary.get)[-3:]:
        del vocabulary[token]
    encoder["merges"] = [pair for pair in encoder["merges"] if "".join(pair) in vocabulary]
    edit_json(folder / "tokenizer.json", model=encoder)
    return add_infill_tokens(folder)


def start(lockstep, model, context, clock):
    flags = ["-m", model, "-c", context, "-t", 1, "--chat-template", TEMPLATE]
    flags += ["--embedding", model, "--alias", "tiny"]
    return Server(lockstep.path, *flags, env={"SOURCE_DATE_EPOCH": str(clock)})


@pytest.fixture(scope="module")
def server(lockstep, model):
    with start(lockstep, model, context=64, clock=1_000_000_000) as server:
        yield server


@pytest.fixture(scope="module")
def later_server(lockstep, model):
    with start(lockstep, model, context=128, clock=1_700_000_000) as server:
        yield server


def answer(server, route, stream, prompt="Once", **fields):
    """The text, and the object that has the report."""
    body = route.ask(prompt) | fields
    if not stream:
        response = server.post(route.path, **body)
        return route.whole_text(response), response
    events = server.stream(route.path, **body)
    objects = [event.get("response", event) for event in events] if route is RESPONSES else events
    [report] = [each for each in objects if "exact" in each]
    return route.joined(events), report


@every_route
@both_ways
def test_the_reported_values_repeat_an_answer_on_another_server(
    server, later_server, route, stream
):
    # The answer runs until the context is full, so it depends on the size of that.
    fields = {"temperature": 1, "ignore_eos": True}
    text, report = answer(server, route, stream, **fields)
    replay = report["replay"]
    assert (replay["seed"], replay["n_ctx"]) == (report["seed"], 64)
    assert replay["digest"] and replay["quant"] and replay["model"] != "tiny"
    has_template = route in TEMPLATED
    assert replay.get("template_time") == (1_000_000_000 if has_template else None)

    pinned = {name: replay.get(name, 0) for name in ("seed", "n_ctx", "template_time")}
    repeated, second = answer(later_server, route, stream, **fields, **pinned)
    assert (repeated, second["replay"]) == (text, replay)
    assert "warnings" not in report and "warnings" not in second

    def prompt_at(**clock):
        report = answer(later_server, route, stream, n_predict=1, verbose=True, **clock)[1]
        return report.get("__verbose", report)["prompt"]

    if has_template:
        assert prompt_at(template_time=replay["template_time"]) == "2001-09-09 01:46:40 Once"
        assert prompt_at() == "2023-11-14 22:13:20 Once"


@every_route
@both_ways
def test_a_generating_route_returns_its_warnings_every_time(server, route, stream):
    for _ in range(2):
        prompt = f"a{UNKNOWN_CHARACTER}b"
        report = answer(server, route, stream, prompt, n_predict=2, temprature=1)[1]
        unknown, dropped = report["warnings"]
        assert "temprature" in unknown and "no token for 1" in dropped


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("/tokenize", "content"),
        ("/embedding", "content"),
        ("/v1/embeddings", "input"),
        ("/api/embed", "input"),
        ("/api/embeddings", "prompt"),
        ("/v1/responses/input_tokens", "input"),
        ("/v1/chat/completions/input_tokens", "messages"),
        ("/v1/messages/count_tokens", "messages"),
        ("/apply-template", "messages"),
    ],
)
def test_other_routes_return_their_warnings(server, path, field):
    def warnings(text, **fields):
        response = server.post(
            path, **(CHAT.ask(text) if field == "messages" else {field: text}), **fields
        )
        return (response[0] if isinstance(response, list) else response).get("warnings")

    assert warnings("ab") is None
    unknown, dropped = warnings(f"a{UNKNOWN_CHARACTER}b", surprise=1)
    assert "surprise" in unknown and "no token for 1" in dropped


def test_warnings_come_with_lists_selections_errors_and_stored_responses(server, serve, fixtures):
    body = {"prompt": ["a", "b"], "n": 2, "n_predict": 1, "surprise": 1}
    results = server.post("/completion", **body, response_fields=["index"])
    assert [list(result) for result in results] == [["index", "warnings"]] * 4
    assert "surprise" in server.post("/detokenize", tokens=[40], surprise=1)["warnings"][0]
    error = server.request("/completion", body | {"prompt": [40] * 99})
    assert error.status == 400 and "surprise" in error.json()["warnings"][0]

    tools = [{"type": "web_search"}, {"type": "function", "name": "ping", "parameters": {}}]
    response = server.post(RESPONSES.path, input="a", tools=tools, trim_prompt=True, n_predict=1)
    assert any("web_search" in warning for warning in response["warnings"])
    assert server.get(f"{RESPONSES.path}/{response['id']}") == response

    reranker = serve("--rerank", fixtures / "embedders/bert-classifier")
    jina = reranker.post("/rerank", query="a", documents=["b"], surprise=1)
    [tei] = reranker.post("/rerank", query="a", texts=["b"], surprise=1)
    assert "surprise" in jina["warnings"][0] and tei["warnings"] == jina["warnings"]


TEA = [{"type": "function", "function": {"name": "tea", "parameters": {"type": "object"}}}]


@pytest.mark.parametrize(
    ("flags", "reported"),
    [
        (["--system-prompt", "Be a pirate"], {"system_prompt": "Be a pirate"}),
        (["--chat-template-kwargs", '{"mood":1}'], {"chat_template_kwargs": {"mood": 1}}),
        (["--reasoning", "off"], {"enable_thinking": False}),
        (["--tools", json.dumps(TEA), "--tool-choice", "required"], {"tool_choice": "required"}),
        (["--top-k", 2], {"top_k": 2}),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_the_reported_defaults_repeat_a_chat_on_a_server_without_them(serve, tiny, flags, reported):
    template = "{{ mood }} {{ enable_thinking }}{% for m in messages %} {{ m.content }}{% endfor %}"
    shared = ["-m", tiny, "-c", 1024, "-t", 1, "--chat-template", template]
    flagged, plain = serve(*shared, *flags), serve(*shared)
    fields = {"seed": 1, "n_predict": 12, "return_tokens": True, "verbose": True}

    def run(server, route, **more):
        report = answer(server, route, False, **fields | more)[1]
        return report["replay"], (report["__verbose"]["prompt"], report["__verbose"]["tokens"])

    for route in (CHAT, RESPONSES, MESSAGES):
        replay, expected = run(flagged, route)
        assert reported.items() <= replay["defaults"].items()
        assert run(plain, route)[1] != expected
        # The defaults are in the form of OpenAI's chat.
        assert run(plain, CHAT, **replay["defaults"])[1] == expected


def test_the_system_prompt_is_among_the_defaults(tiny_as_default, serve, tiny):
    body = CHAT.ask("Hi") | {"seed": 1, "n_predict": 8, "n_ctx": 128}
    response = serve("-t", 1, "-sys", "You are a helpful assistant.").post(CHAT.path, **body)
    defaults = response["replay"]["defaults"]
    assert defaults["system_prompt"] == "You are a helpful assistant."
    by_path = serve("-m", tiny, "-t", 1)
    assert by_path.post(CHAT.path, **body)["choices"] != response["choices"]
    assert by_path.post(CHAT.path, **body | defaults)["choices"] == response["choices"]


def test_embeddings_and_rankings_report_their_model_and_what_was_pinned(serve, fixtures):
    bert, classifier = fixtures / "embedders/bert", fixtures / "embedders/bert-classifier"
    models = ["--embedding", bert, "--rerank", classifier, "-c", 32, "-t", 1]
    first = serve(*models, "--alias", "mine", "--pooling", "last", "--embd-normalize", 1)
    second = serve(*models)

    response = first.post("/v1/embeddings", input="red kite")
    replay = response["replay"]
    assert (response["model"], replay["model"], replay["n_ctx"]) == ("mine", str(bert), 32)
    pinned = {name: replay[name] for name in ("pooling", "embd_normalize")}
    assert pinned == {"pooling": "last", "embd_normalize": 1}
    assert second.post("/v1/embeddings", input="red kite")["data"] != response["data"]
    repeated = second.post("/v1/embeddings", input="red kite", **pinned)
    assert (repeated["data"], repeated["replay"]) == (response["data"], replay)
    assert first.post("/embedding", content="red kite", verbose=True)[0]["replay"] == replay

    ranked = first.post("/rerank", query="a", documents=["b"])["replay"]
    assert ranked["model"] == str(classifier) and ranked["digest"] != replay["digest"]
    assert first.post("/rerank", query="a", texts=["b"], verbose=True)[0]["replay"] == ranked

    unquantised = serve("--embedding", bert, "--quant", "none", "-t", 1)
    quantised = serve("--embedding", bert, "--quant", "Q4_0", "-t", 1)
    replays = [s.post("/v1/embeddings", input="a")["replay"] for s in (unquantised, quantised)]
    assert replays[0]["digest"] != replays[1]["digest"]
