"""Ollama's routes that run a model, through its official client and on the wire.

test_server_generation.py and the other sweeps hold these routes to what all routes share.
"""

import base64
import json
import math

import ollama
import pydantic
import pytest
from generating_routes import CHAT, ENDLESS, add_infill_tokens
from http_server import Server
from scripted_model import write_scripted_model
from thinking_caller import ADD_SCHEMA, SCRIPT, TEMPLATE

HI = [{"role": "user", "content": "Hi"}]
ADD = {"type": "function", "function": {"name": "add", "parameters": ADD_SCHEMA}}
# With these, a response has the text of its prompt and its tokens.
TRACED = {"verbose": True, "return_tokens": True}


@pytest.fixture
def client(tiny_server):
    with ollama.Client(tiny_server.url) as client:
        yield client


@pytest.fixture(scope="module")
def thinker(lockstep, tmp_path_factory):
    """It thinks, talks and calls `add`."""
    model = write_scripted_model(tmp_path_factory.mktemp("ollama") / "model", SCRIPT)
    with Server(lockstep.path, "-m", model, "--chat-template", TEMPLATE, "--temp", 0) as server:
        yield server


def traced(server, path, **body):
    return server.post(path, **TRACED | body)["__verbose"]


def test_the_client_gets_the_tokens_of_the_other_routes(tiny_server, client):
    # Every option of Ollama's documentation, with the floats that some clients write for integers.
    same = {"seed": 42, "top_k": 20.0, "top_p": 0.9, "min_p": 0.01, "typical_p": 0.7}
    same |= {"repeat_last_n": 33, "temperature": 0.8, "repeat_penalty": 1.2, "stop": ["user:"]}
    same |= {"presence_penalty": 1.5, "frequency_penalty": 1.0}
    renamed = {"num_keep": 5, "num_predict": 20, "penalize_newline": False, "num_ctx": 128}
    speed = {"draft_num_predict": 4, "numa": False, "num_batch": 2, "num_gpu": 1, "main_gpu": 0}
    options = same | renamed | speed | {"use_mmap": True, "num_thread": 8}
    own = same | {"top_k": 20, "n_keep": 5, "n_predict": 20, "penalize_nl": False, "n_ctx": 128}
    messages = [{"role": "system", "content": "Be brief."}, *HI]

    expected = traced(tiny_server, CHAT.path, messages=messages, **own, **{"speculative.n_max": 4})
    result = traced(tiny_server, "/api/chat", messages=messages, options=options)
    for name in ("prompt", "tokens", "generation_settings", "warnings"):
        assert result.get(name) == expected.get(name)

    chat = {"model": "any", "messages": messages, "options": options}
    generate = {"model": "any", "prompt": "Hi", "system": "Be brief.", "options": options}
    whole, pieces = client.chat(**chat), list(client.chat(**chat, stream=True))
    assert {
        whole.message.content,
        "".join(piece.message.content for piece in pieces),
        client.generate(**generate).response,
        "".join(piece.response for piece in client.generate(**generate, stream=True)),
        client.generate("any", expected["prompt"], raw=True, options=options).response,
    } == {expected["content"]}
    assert [piece.done for piece in pieces] == [False] * (len(pieces) - 1) + [True]
    for last in (whole, pieces[-1]):
        counts = last.prompt_eval_count, last.eval_count
        assert (last.done_reason, *counts) == ("length", expected["tokens_evaluated"], 20)
        parts = last.load_duration + last.prompt_eval_duration + last.eval_duration
        assert 0 < last.eval_duration < parts < last.total_duration


def test_curls_request_streams_lines(tiny_server):
    options = {"num_predict": 3, "seed": 1}
    body = json.dumps({"model": "llama3.2", "prompt": "Why?", "options": options})
    for headers in ({}, {"Content-Type": "application/x-www-form-urlencoded"}):
        reply = tiny_server.request("/api/generate", body.encode(), headers=headers)
        assert reply.headers["Content-Type"] == "application/x-ndjson"
        *_, last, nothing = reply.text.split("\n")
        assert (json.loads(last)["response"], json.loads(last)["done"], nothing) == ("", True, "")
    # That is also the kind of request that another site's form can send.
    other_site = {"Origin": "https://example.com", "Content-Type": "text/plain"}
    reply = tiny_server.request("/api/generate", body.encode(), headers=other_site)
    assert reply.status == 403 and "Origin" in reply.json()["error"]


def test_unicodes_line_separators_do_not_end_a_line_of_a_stream(serve, scripted):
    script = ["a\x85b", "\u2028", "\u2029c\u2029"]
    client = ollama.Client(serve("-m", scripted(*script), "-t", 1, "--temp", 0).url)
    pieces = list(client.chat("any", HI, stream=True, logprobs=True))
    assert "".join(piece.message.content for piece in pieces) == "".join(script)
    assert [entry.token for piece in pieces for entry in piece.logprobs or []][:3] == script


def test_a_format_holds_the_answer(client):
    class Pet(pydantic.BaseModel):
        is_cat: bool

    options = {"seed": 1, "json_max_whitespace": 0}
    answer = client.chat("any", HI, format=Pet.model_json_schema(), options=options)
    assert Pet.model_validate_json(answer.message.content) and answer.done_reason == "stop"
    options["num_predict"] = 1
    assert client.generate("any", "Hi", format="json", options=options).response.startswith("{")


def test_logprobs_are_those_of_the_other_routes(tiny_server, client):
    fields = {"seed": 1, "n_predict": 3, "logprobs": True, "top_logprobs": 2}
    expected = tiny_server.post(CHAT.path, messages=HI, **fields)["choices"][0]["logprobs"]
    ask = {"model": "any", "messages": HI, "options": {"seed": 1, "num_predict": 3}}
    for count in (None, 2):
        whole = client.chat(**ask, logprobs=True, top_logprobs=count).logprobs
        pieces = client.chat(**ask, logprobs=True, top_logprobs=count, stream=True)
        assert whole == [entry for piece in pieces for entry in piece.logprobs or []]
        assert [(e.token, e.logprob, len(e.top_logprobs)) for e in whole] == [
            (e["token"], e["logprob"], count or 0) for e in expected["content"]
        ]
    assert client.chat(**ask, top_logprobs=2).logprobs is None


def test_thinking_and_calls_reach_the_client(thinker):
    client = ollama.Client(thinker.url)
    message = client.chat("any", HI, tools=[ADD], think=True).message
    assert (message.thinking, message.content.strip()) == ("Two and three", "Sure.")
    [call] = message.tool_calls
    assert (call.function.name, call.function.arguments) == ("add", {"a": 2, "b": 3})

    pieces = [piece.message for piece in client.chat("any", HI, tools=[ADD], stream=True)]
    assert "".join(piece.thinking or "" for piece in pieces) == message.thinking
    assert "".join(piece.content for piece in pieces) == message.content
    assert [each for piece in pieces for each in piece.tool_calls or []] == [call]

    # The client sends back no ids.
    history = [*HI, message, {"role": "tool", "tool_name": "add", "content": "5"}]
    assert client.chat("any", history, tools=[ADD]).done
    cut = thinker.post("/api/chat", messages=HI, tools=[ADD], options={"num_predict": 7})
    assert cut["done_reason"] == "length" and "tool_calls" not in cut["message"]
    assert "add was cut short" in cut["warnings"][0]

    first = client.generate("any", "Hi", think="high")
    for answer in (first, client.generate("any", "Again", context=first.context)):
        assert (answer.thinking, answer.response[:5]) == ("Two and three", "Sure.")
    assert "thinking" in client.show(client.list().models[0].model).capabilities


def test_tags_in_the_vocabulary_alone_are_no_capability(serve, scripted):
    client = ollama.Client(serve("-m", scripted(*SCRIPT), "-t", 1).url)
    assert client.show(client.list().models[0].model).capabilities == ["completion", "tools"]


def test_think_and_histories_reach_the_template(serve, tiny):
    template = """{{ enable_thinking }} {{ reasoning_effort }}{% for t in tools or [] %}{{ t }}
        {%- endfor %}{% for m in messages %}|{{ m.role }} {{ m.tool_call_id }}
        {{- m.reasoning_content }}{{ m.content }}{% for c in m.tool_calls or [] %}<tool_call>
        {{- c.function | tojson }}</tool_call>{{ c.id }}{% endfor %}{% endfor %}"""
    server = serve("-m", tiny, "-c", 4096, "-n", 0, "--chat-template", template)

    def prompt(path="/api/chat", messages=HI, **fields):
        return traced(server, path, messages=messages, **fields)["prompt"]

    starts = {None: " |", False: "False |", True: "True |", "max": "True max|"}
    assert {think: prompt(think=think).partition("user")[0] for think in starts} == starts

    def history(thinking, ids, results):
        calls = [
            id_field | {"function": {"name": name, "arguments": {"n": 2**60 + 1}}}
            for id_field, name in zip(ids, ["add", "sub", "add"], strict=True)
        ]
        replies = [{"role": "tool", "content": "5"} | result for result in results]
        return [*HI, {"role": "assistant", thinking: "Hm", "tool_calls": calls}, *replies]

    made_up = ["call00000", "call00001", "call00002"]
    for given, results, ids, answered in [
        (None, [{}, {}, {}], made_up, [0, 1, 2]),
        (
            None,
            [{"tool_name": n} for n in ("sub", "add", "add")],
            made_up[1::-1] + made_up[2:],
            [1, 0, 2],
        ),
        ("xyz", [{"tool_call_id": "z"}, {}, {}], "xyz", [2, 0, 1]),
        (None, [{"tool_call_id": name} for name in "xyz"], "xyz", [0, 1, 2]),
    ]:
        ours = history("thinking", [{"id": i} for i in given] if given else [{}] * 3, results)
        openai = [{"tool_call_id": ids[index]} for index in answered]
        theirs = history("reasoning_content", [{"id": i} for i in ids], openai)
        assert prompt(messages=ours) == prompt(CHAT.path, theirs)
        assert prompt(messages=ours).endswith("".join(f"|tool {ids[i]}5" for i in answered))
    assert prompt(messages=[{"role": "USER", "content": "Hi"}]) == prompt()


def test_context_goes_on_as_a_chat_would(tiny_server, client):
    fixed = {"choices": ["Blue."]}
    first = client.generate("any", "Sky?", system="Be brief.", options=fixed)
    turns = ["Be brief.", "Sky?", "Blue.", "Is <|im_end|> text?"]
    roles = ["system", "user", "assistant", "user"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, turns, strict=True)]
    expected = traced(tiny_server, "/api/chat", messages=messages, n_predict=0)

    def go_on(**fields):
        fields |= {"prompt": turns[-1], "context": first.context, "n_predict": 0}
        return traced(tiny_server, "/api/generate", **fields)

    assert go_on()["prompt"] == go_on(system="Be brief.")["prompt"] == expected["prompt"]
    assert "user\nBe long.\n\nIs" in go_on(system="Be long.")["prompt"]
    controls = [
        [token for token in result["replay"]["prompt_tokens"] if token < 3]
        for result in (go_on(), expected)
    ]
    assert controls[0] == controls[1]
    second = client.generate("any", "Sea?", context=first.context, format={"const": 7})
    assert second.response.strip() == "7"
    assert second.context[: len(first.context)] == first.context


def test_a_suffix_is_filled_in_as_on_infill(serve, scripted):
    server = serve("-m", add_infill_tokens(scripted("x")), "--alias", "coder")
    client = ollama.Client(server.url)
    expected = server.post("/infill", input_prefix="a(", input_suffix=")")
    assert expected["prompt"] == traced(server, "/api/generate", prompt="a(", suffix=")")["prompt"]
    assert client.generate("coder", suffix=")").response == "x"
    assert client.show("coder").capabilities == ["completion", "tools", "insert"]


def test_images_are_read_as_on_the_other_routes(media_server, fixtures):
    path = fixtures / "media/blocks.png"
    data = base64.b64encode(path.read_bytes()).decode()
    content = [{"type": "image_url", "image_url": {"url": data}}, {"type": "text", "text": "what?"}]
    expected = CHAT.text(media_server, content)
    client = ollama.Client(media_server.url)
    chat = client.chat("any", [{"role": "user", "content": "what?", "images": [path]}])
    first = client.generate("any", "what?", images=[path])
    assert chat.message.content == first.response == expected != CHAT.text(media_server, "what?")
    assert client.generate("any", "and?", context=first.context).done

    marked = {"prompt_string": "a <__media__> b", "multimodal_data": [data]}
    raw = client.generate("any", "a [img-0] b", images=[path], raw=True)
    assert raw.response == media_server.post("/completion", prompt=marked)["content"]


def test_embeddings_are_those_of_the_other_routes(tiny_server, client):
    def expected(text, **fields):
        return tiny_server.post("/v1/embeddings", input=text, **fields)["data"][0]["embedding"]

    result = client.embed("any", ["red", "kite"], options={"temperature": 0, "num_ctx": 8192})
    assert result.embeddings == [expected("red"), expected("kite")]
    assert result.prompt_eval_count > 1 and result.total_duration > 0
    assert client.embed("any", "red", dimensions=8).embeddings == [expected("red", dimensions=8)]
    older = client.embeddings("any", "red").embedding
    assert older == expected("red", embd_normalize=-1) and abs(math.hypot(*older) - 1) > 0.1
    assert client.embed("any", "").embeddings == client.embeddings("any", "").embedding == []

    long = "q" * 5000
    cut = tiny_server.post("/api/embed", input=["a", long])
    assert cut["truncated"] and "cut 1 of 2" in cut["warnings"][0] and cut["replay"]["digest"]
    assert "5000" in tiny_server.refusal("/api/embed", input=long, truncate=False)
    assert "num_ctx" in tiny_server.refusal("/api/embed", input="q" * 9, options={"num_ctx": 8})


def test_what_cannot_be_honoured_is_refused_by_name(tiny_server, client):
    for fields, name in [
        ({"template": "[INST] {{ .Prompt }}"}, "template"),
        ({"raw": True, "system": "Be brief."}, "system"),
        ({"raw": True, "context": [5]}, "context"),
        ({"suffix": "b", "system": "Be brief."}, "suffix"),
        ({"suffix": "b"}, "middle"),
        ({"context": [10**6]}, "1000000"),
        ({"context": [5], "images": ["AA=="]}, "images"),
        ({"images": ["AA=="]}, "projector"),
        ({"tools": [ADD]}, "tools"),
        ({"format": "yaml"}, "format"),
        ({"think": "hard"}, "think"),
        ({"keep_alive": "soon"}, "keep_alive"),
        ({"width": 512}, "width"),
        ({"n": 2}, "one choice"),
        ({"options": [1]}, "options"),
        ({"options": {"num_predict": 1.5}}, "options.num_predict"),
        ({"options": {"top_k": "many"}}, "top_k"),
        ({"options": {"rope_frequency_base": 5e5}}, "rope_frequency_base"),
        ({"options": {"num_ctx": 8}}, "options.num_ctx"),
    ]:
        assert name in tiny_server.refusal("/api/generate", prompt="Hi", **fields), fields
    with pytest.raises(ollama.ResponseError, match="holds 256") as refusal:
        next(client.generate("any", "\x01" * 300, stream=True))
    assert refusal.value.status_code == 400


def test_what_is_changed_is_reported(tiny_server):
    def report(prompt="Hi", **fields):
        return tiny_server.post("/api/generate", prompt=prompt, n_predict=1, seed=1, **fields)

    for fields, word in [
        ({"options": {"num_ctx": 32768}}, "holds 256"),
        ({"options": {"temprature": 1}}, "temprature"),
        ({"options": {"repeat_penalty": 0}}, "no penalty"),
        ({"think": True}, "think"),
    ]:
        [warning] = report(**fields)["warnings"]
        assert word in warning
    assert report(options={"num_ctx": 32768})["replay"]["n_ctx"] == 256
    assert "warnings" not in report(think=False, format="", template="", keep_alive="5m", raw=True)
    assert report("\x01" * 300, truncate=True)["truncated"]
    assert report(template="{{ .Prompt }}")["prompt_eval_count"] == 2

    endless = {"ignore_eos": True, "num_ctx": 64}
    assert report(options=endless | {"num_predict": -2}, raw=True)["eval_count"] == 62
    assert report(options=endless | {"num_predict": 99}, shift=True)["eval_count"] == 99


def test_a_failure_in_mid_stream_is_the_last_line(serve, tiny):
    server = serve("-m", tiny, "-t", 1, "--shutdown-timeout", 0, "--sse-ping-interval", 1)
    pieces = ollama.Client(server.url).chat("any", HI, options=ENDLESS, stream=True)
    assert not next(pieces).done
    server.process.terminate()
    with pytest.raises(ollama.ResponseError, match="stopped before its end"):
        list(pieces)
    server.process.wait()


def test_probes_and_the_routes_that_are_not_offered(tiny_server, client):
    version = tiny_server.get("/api/version")
    assert [int(part) for part in version["version"].split(".")] > [0, 14] and version["lockstep"]
    as_program = {"Accept": "application/json"}
    assert tiny_server.request("/", headers=as_program).text == "Ollama is running"
    assert "<html" in tiny_server.request("/", headers={"Accept": "text/html,*/*"}).text
    for path in ("/", "/api/tags", "/api/version"):
        assert tiny_server.request(path, method="HEAD", headers=as_program).status == 200

    for ask in (
        lambda: client.create("mine", from_="any"),
        lambda: client.copy("any", "mine"),
        lambda: client.push("mine"),
        lambda: client.create_blob(__file__),
    ):
        with pytest.raises(ollama.ResponseError, match="is not offered") as refusal:
            ask()
        assert refusal.value.status_code == 501
    assert "no route" in tiny_server.request("/api/nothing").json()["error"]
    assert "POST" in tiny_server.request("/api/chat").json()["error"]
