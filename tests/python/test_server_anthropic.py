"""Anthropic's own client against the server. It checks every response against its types."""

import anthropic
import pydantic
import pytest
from thinking_caller import ADD_SCHEMA, serve_thinking_caller

HELLO = [{"role": "user", "content": "Just say hi"}]
TOOLS = [{"name": "add", "description": "Adds two numbers.", "input_schema": ADD_SCHEMA}]
USUAL = {"model": "any", "max_tokens": 60}


class Answer(pydantic.BaseModel):
    is_capital: bool


def connect(server, key="none"):
    return anthropic.Anthropic(
        base_url=server.url, api_key=key, max_retries=0, _strict_response_validation=True
    )


def both_ways(client, **request):
    whole = client.messages.create(**USUAL | request)
    with client.messages.stream(**USUAL | request) as stream:
        return whole, stream.get_final_message()


def input_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_a_message_is_the_same_streamed_and_reuses_its_prompt(small_server):
    client = connect(small_server)
    request = {
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [{"role": "user", "content": "What is the capital of France?"}],
    }
    whole, streamed = both_ways(client, **request)
    assert "Paris" in whole.content[0].text
    assert (streamed.content[0].text, streamed.stop_reason) == (whole.content[0].text, "end_turn")
    counted = client.messages.count_tokens(model="any", **request).input_tokens
    assert input_tokens(whole) == input_tokens(streamed) == counted
    assert streamed.usage.input_tokens == 1


def test_a_tool_round_trip(small_server):
    client = connect(small_server)
    messages = [{"role": "user", "content": "Add 2 and 3."}]
    named = {"type": "tool", "name": "add"}
    first = client.messages.create(**USUAL, messages=messages, tools=TOOLS, tool_choice=named)
    (call,) = first.content
    assert (first.stop_reason, call.name, call.input.keys()) == ("tool_use", "add", {"a", "b"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "5"}
    messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    second = client.messages.create(
        model="any", max_tokens=12, messages=messages, tools=TOOLS, tool_choice={"type": "none"}
    )
    assert second.content[0].text
    assert input_tokens(second) > input_tokens(first) + first.usage.output_tokens


def test_a_pydantic_model_is_parsed(small_server):
    question = [{"role": "user", "content": "Is Paris a capital?"}]
    message = connect(small_server).messages.parse(**USUAL, messages=question, output_format=Answer)
    assert isinstance(message.parsed_output, Answer)


def test_thinking_text_and_a_call_are_blocks(serve, scripted):
    client = connect(serve_thinking_caller(serve, scripted))
    thinking = {"type": "enabled", "budget_tokens": 1024}
    for message in both_ways(client, messages=HELLO, tools=TOOLS, thinking=thinking):
        thought, text, call = message.content
        assert (thought.thinking, text.text) == ("Two and three", "Sure.")
        assert (call.name, call.input, message.stop_reason) == ("add", {"a": 2, "b": 3}, "tool_use")
    for message in both_ways(client, messages=HELLO, tools=TOOLS, max_tokens=7):
        assert (message.content[-1].type, message.stop_reason) == ("tool_use", "max_tokens")
    for message in both_ways(client, messages=HELLO, stop_sequences=["re."]):
        assert message.content[-1].text == "Su"
        assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "re.")


def test_blocks_give_the_prompt_of_the_same_chat(tiny_server):
    def prompt(path, **request):
        return tiny_server.post(path, **request, max_tokens=0, verbose=True)["__verbose"]["prompt"]

    document = {"type": "document", "source": {"type": "text", "data": "Doc"}, "title": "T"}
    call = {"type": "tool_use", "id": "abc", "name": "f", "input": {"n": 2}}
    result = {"type": "tool_result", "tool_use_id": "abc", "is_error": True}
    result["content"] = [{"type": "text", "text": "no"}]
    blocks = [
        {"role": "user", "content": [document, {"type": "text", "text": "Q"}]},
        {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, call]},
        {"role": "user", "content": [result, {"type": "text", "text": "And?"}]},
    ]
    function = {"id": "abc", "function": {"name": "f", "arguments": '{"n":2}'}}
    messages = [
        {"role": "user", "content": "T\nDoc\nQ"},
        {"role": "assistant", "content": None, "tool_calls": [function]},
        {"role": "tool", "tool_call_id": "abc", "content": "Error: no"},
        {"role": "user", "content": "And?"},
    ]
    chat = prompt("/v1/chat/completions", messages=messages)
    assert prompt("/v1/messages", messages=blocks) == chat

    stamped = "x-anthropic-billing-header: cc_version=2; cch={};You help."
    first, second = (prompt("/v1/messages", messages=HELLO, system=stamped.format(n)) for n in "12")
    assert first == second and "You help." in first


def test_a_prefill_is_continued_and_not_repeated(serve, scripted):
    client = connect(serve("-m", scripted("!", " there"), "--temp", 0))
    for message in both_ways(client, messages=[*HELLO, {"role": "assistant", "content": "Hi!"}]):
        assert message.content[0].text == " there"


def test_errors_have_anthropics_shape(serve, tiny):
    server = serve("-m", tiny, "-c", 64, "--api-key", "secret")
    client = connect(server, "secret")
    assert len(client.models.list().data) == 1
    with pytest.raises(anthropic.AuthenticationError) as refusal:
        connect(server, "wrong").messages.create(**USUAL, messages=HELLO)
    assert refusal.value.body["type"] == "error"
    assert refusal.value.body["error"]["type"] == "authentication_error"

    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].*image"):
        client.messages.create(**USUAL, messages=[{"role": "user", "content": [image]}])
    dead_end = {"grammar": 'root ::= "a" "b"', "logit_bias": [["b", False]]}
    with pytest.raises(anthropic.APIStatusError, match="token"):
        list(client.messages.create(**USUAL, messages=HELLO, stream=True, extra_body=dead_end))

    full = client.messages.create(**USUAL, messages=HELLO, extra_body={"ignore_eos": True})
    assert full.stop_reason == "model_context_window_exceeded"
