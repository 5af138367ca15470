"""Drives litellm's two Ollama providers against the server at OLLAMA_API_BASE, and no other host.

test_server_ollama_models.py runs it, and installs the models that it names.
"""

import json
import os
import sys
from urllib.parse import urlsplit

from thinking_caller import ADD_SCHEMA

SERVER = urlsplit(os.environ["OLLAMA_API_BASE"])
HI = [{"role": "user", "content": "Hi"}]
strays = []


def allow_only_the_server(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = tuple(arguments[1][:2] if event == "socket.connect" else arguments[:2])
        if address != (SERVER.hostname, SERVER.port):
            strays.append(address)
            raise OSError(f"this test may not reach {address}")


sys.addaudithook(allow_only_the_server)

import litellm  # noqa: E402 - the hook must see what the import does

litellm.telemetry = False


def both_ways(model, messages=HI, **fields):
    """The whole response's first choice, and the same from a stream."""
    whole = litellm.completion(model, messages, **fields)
    chunks = list(litellm.completion(model, messages, stream=True, **fields))
    assert whole.usage.prompt_tokens > 2 and whole.usage.completion_tokens > 0
    return whole.choices[0], litellm.stream_chunk_builder(chunks).choices[0]


for provider in ("ollama", "ollama_chat"):
    greeter = f"{provider}/test/Greeter-1B"
    for choice in both_ways(greeter, seed=1, max_tokens=9, frequency_penalty=0, num_ctx=8192):
        assert (choice.message.content, choice.finish_reason) == ("Hello there", "stop")
    for choice in both_ways(greeter, stop=[" there"]):
        assert choice.message.content == "Hello"
    schema = {"type": "json_schema", "json_schema": {"name": "sum", "schema": {"const": {"a": 1}}}}
    for choice in both_ways(greeter, response_format=schema):
        assert json.loads(choice.message.content) == {"a": 1}
    for choice in both_ways(f"{provider}/thinker", reasoning_effort="low"):
        assert choice.message.reasoning_content == "Two and three"
    try:
        litellm.completion(greeter, HI, num_ctx=4)
        raise AssertionError("a prompt that is too long was answered")
    except litellm.BadRequestError as error:  # It has no finer kind for these providers.
        assert "holds 4" in str(error)

tools = [{"type": "function", "function": {"name": "add", "parameters": ADD_SCHEMA}}]
for choice in both_ways("ollama_chat/thinker", tools=tools):
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "add")
    assert json.loads(call.function.arguments) == {"a": 2, "b": 3}
    result = {"role": "tool", "tool_call_id": call.id, "content": "5"}
    again = litellm.completion("ollama_chat/thinker", [*HI, choice.message, result], tools=tools)
    assert again.choices[0].message.tool_calls

vectors = litellm.embedding("ollama/bert", ["red", "kite"], dimensions=8)
assert [len(item["embedding"]) for item in vectors.data] == [8, 8]
assert litellm.get_model_info("ollama/thinker")["max_input_tokens"] > 0
assert strays == []
