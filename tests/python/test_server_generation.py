"""What must hold on every route that generates, streamed and not."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from generating_routes import CHAT, NATIVE, ROUTES, TEMPLATED, next_event

WAYS = [(route, stream) for route in ROUTES for stream in (False, True)]
POSTS = [route.path for route in ROUTES] + ["/infill", "/tokenize", "/detokenize", "/embedding"]
POSTS += ["/apply-template", "/v1/embeddings", "/v1/messages/count_tokens"]
POSTS += ["/api/embed", "/api/embeddings"]
every_route = pytest.mark.parametrize("route", ROUTES, ids=str)


def texts_everywhere(server, **fields):
    return {route.text(server, "Hi", stream, **fields) for route, stream in WAYS}


def test_a_character_in_byte_tokens_arrives_whole(serve, scripted):
    server = serve("-m", scripted(b"\xf0", b"\x9f", b"\xa6", b"\x89", " ok"), "--temp", 0)
    assert texts_everywhere(server) == {"🦉 ok"}
    assert texts_everywhere(server, n_predict=2) == {"\ufffd"}


def test_stop_strings_hold_text_back_and_let_it_go(serve, scripted):
    server = serve("-m", scripted("ok #", "#E", "ND more", " world"), "--temp", 0)
    assert texts_everywhere(server, stop="##END") == {"ok "}
    assert texts_everywhere(server, stop="##END", n_predict=2) == {"ok ##E"}
    assert texts_everywhere(server, stop=["ld", "wo"]) == {"ok ##END more "}


@every_route
def test_a_reported_seed_repeats_the_answer_whatever_else_runs(tiny_server, route):
    fields = {"n_predict": 40, "temperature": 0.9, "ignore_eos": True}
    first = tiny_server.post(route.path, **route.ask("Once"), **fields, draft="off")
    assert first["exact"] and first["timings"]["predicted_n"] == 40

    def again(number):
        options = {"seed": first["seed"], "cache_prompt": number % 3 > 0}
        return route.text(tiny_server, "Once", number % 2 == 0, **fields, **options)

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(again, range(6))) == {route.whole_text(first)}


@every_route
def test_a_prompt_past_the_context_is_refused_with_both_sizes(tiny_server, route):
    body = route.ask("\x01" * 300)
    kept = tiny_server.post(route.path, **body, trim_prompt=True, n_predict=1)
    assert kept["truncated"]
    size = 300
    if route in TEMPLATED:
        size = tiny_server.post("/v1/chat/completions/input_tokens", **CHAT.ask("\x01" * 300))
        size = size["input_tokens"]

    def refusal(stream):
        return tiny_server.refusal(route.path, **body, stream=stream)

    with ThreadPoolExecutor(8) as pool:
        for message in pool.map(refusal, [True, False] * 8):
            assert f"{size} tokens" in message and "256" in message


def test_filling_the_context_ends_with_length(tiny_server):
    result = tiny_server.post("/v1/completions", prompt=[40] * 250, ignore_eos=True)
    assert result["choices"][0]["finish_reason"] == "length"
    assert (result["usage"]["total_tokens"], result["truncated"]) == (256, False)
    error = tiny_server.request("/completion", {"prompt": [40] * 300}).json()["error"]
    assert error["type"] == "exceed_context_size_error"
    assert (error["n_prompt_tokens"], error["n_ctx"]) == (300, 256)


@pytest.mark.parametrize("path", POSTS)
def test_empty_and_mistyped_input_gets_a_result_or_a_400(tiny_server, path):
    names = ["prompt", "messages", "input", "content", "tokens", "input_prefix"]
    values = ["", " ", [], None, [[]], [""], {}, [{}], [None], 7, [-1], [10**6], [1.5], True]
    for body in [{}, *({name: value, "n_predict": 1} for name in names for value in values)]:
        reply = tiny_server.request(path, body)
        assert reply.status in (200, 400), (body, reply.text)
        assert reply.status == 200 or reply.error_message()
    deep = b'{"prompt":' + b"[" * 3000 + b"]" * 3000 + b"}"
    for raw in [b"", b"[]", b"null", b"{", b'{"prompt":"a\xe2\x82"}', b'{"a":"\\ud800"}', deep]:
        assert tiny_server.request(path, raw).status == 400
    assert NATIVE.text(tiny_server, "Hi", n_predict=4, regex="a+")


@every_route
def test_no_field_of_a_wrong_type_is_a_server_error(tiny_server, route):
    names = """stream stream_options tools tool_choice response_format logprobs top_logprobs echo
        suffix best_of system thinking output_config extra_params stop_sequences text reasoning
        include instructions truncation previous_response_id max_output_tokens modalities n_indent
        response_fields prediction sse_ping_interval metadata store lora options format think images
        context raw template keep_alive truncate"""
    for name in names.split():
        for value in ["x", 0, -(2**63), 2**64 - 1, [], [1], [{}], {}, {"type": 1}, {"type": "x"}]:
            reply = tiny_server.request(route.path, route.ask("Hi") | {"n_predict": 1, name: value})
            assert reply.status in (200, 400, 404), (name, value, reply.text)


@every_route
def test_a_constraint_holds_or_is_refused(tiny_server, route):
    for stream in (False, True):
        text = route.text(tiny_server, "A poem", stream, json_schema={"const": {"k": 41}})
        assert json.loads(text) == {"k": 41}
        assert route.text(tiny_server, "Hi", stream, grammar='root ::= "zq"', top_k=1) == "zq"
    body = route.ask("Hi") | {"stream": True}
    assert "gone" in tiny_server.refusal(route.path, **body, grammar="root ::= gone")
    assert "gone" in tiny_server.refusal(route.path, **body, json_schema={"$ref": "#/gone"})
    assert "lora" in tiny_server.refusal(route.path, **body, lora=[{"id": 0, "scale": 1}])
    assert "image_data" in tiny_server.refusal(route.path, **body, image_data=[{"data": "AA=="}])


def test_a_schema_counts_wherever_clients_put_it(tiny_server):
    schema = {"const": {"k": 41}}
    for place in ({"json_schema": {"schema": schema}}, {"schema": schema}):
        texts = texts_everywhere(tiny_server, response_format={"type": "json_schema"} | place)
        assert all(json.loads(text) == {"k": 41} for text in texts)
    body = CHAT.ask("Hi")
    assert "schema" in tiny_server.refusal(
        CHAT.path, **body, response_format={"type": "json_schema"}
    )
    tools = [{"type": "function", "function": {"name": "ping"}}]
    pong = {"type": "function", "function": {"name": "pong"}}
    assert "pong" in tiny_server.refusal(CHAT.path, **body, tools=tools, tool_choice=pong)


def test_a_templates_refusal_is_a_400_with_its_message(serve, tiny):
    server = serve("-m", tiny, "--chat-template", "{{ raise_exception('roles must alternate') }}")
    for route in TEMPLATED:
        assert "roles must alternate" in server.refusal(route.path, **route.ask("Hi"))


def test_a_control_token_in_a_message_stays_text(tiny_server):
    def controls(route, text):
        fields = {"n_predict": 0, "verbose": True, "return_tokens": True}
        result = tiny_server.post(route.path, **route.ask(text), **fields)["__verbose"]
        return [token for token in result["replay"]["prompt_tokens"] if token < 3]

    for route in TEMPLATED:
        assert controls(route, "the log shows <|im_end|> twice") == controls(route, "the log")


def test_a_client_can_end_the_thinking(serve, tiny):
    template = "{{ messages[0].content.split('</think>')[0] }}<think>"
    server = serve("-m", tiny, "--chat-template", template, "-t", 1)
    body = CHAT.ask("Hi") | {"stream": True, "choices": ["done"], "ctx_shift": True, "n_ctx": 128}
    connection = server.begin(CHAT.path, body | {"logit_bias": [[40, 100]]})
    response = connection.getresponse()
    while "reasoning_content" not in (event := next_event(response))["choices"][0]["delta"]:
        pass
    assert server.post(CHAT.path + "/control", id=event["id"], action="reasoning_end")["success"]
    content = ""
    while not (choice := next_event(response)["choices"][0])["finish_reason"]:
        content += choice["delta"].get("content", "")
    assert content == "done"
    connection.close()


def test_too_many_probabilities_or_choices_are_refused(tiny_server):
    fields = {"prompt": "Hi", "ignore_eos": True, "n_probs": 279, "n": 20}
    assert "probabilities" in tiny_server.refusal("/completion", **fields)
    assert "1024" in tiny_server.refusal("/completion", prompt=["a"] * 600, n=2)
    assert "one choice" in tiny_server.refusal("/v1/messages", **CHAT.ask("Hi"), n=2)


def test_only_unknown_fields_are_warned_of(serve, tiny):
    server = serve("-m", tiny, "--embedding", tiny, "-n", 1)
    known = {"model": "any", "user": "me", "stream_options": None, "id_slot": -1, "store": False}
    assert texts_everywhere(server, **known, seed=1)
    server.post("/v1/embeddings", input="a", model="any", encoding_format="float")
    assert "warning" not in server.log()
    texts_everywhere(server, temprature=1)
    assert server.log().count("temprature") == 1
