"""The tools and histories that agents send, which their users did not write and cannot edit."""

import base64
import json
import typing

import anthropic.types.beta as anthropic_types
import openai
import openai.types.chat as chat_types
import openai.types.responses as response_types
import pytest
import typing_extensions
from http_server import Server
from scripted_model import write_scripted_model

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
HISTORY_FIELD = {CHAT: "messages", RESPONSES: "input", MESSAGES: "messages"}

# The model always makes this call. Its tokens end within escapes, and between two surrogates.
TEXT = 'a "b"\n\\ é😀.'
PIECES = ['{"input"', ': "a \\', '"b\\"\\n\\\\ \\u00', "e9\\ud83d", '\\ude00."}']
SCRIPT = ['<tool_call>\n{"name": "box__put", "arguments": ', *PIECES, "}\n</tool_call>"]
SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}}

HI, MORE = ({"role": "user", "content": text} for text in ("Hi", "More"))
LOOK = {
    CHAT: {"type": "function", "function": {"name": "look"}},
    RESPONSES: {"type": "function", "name": "look"},
    MESSAGES: {"name": "look", "input_schema": {}},
}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
PDF = "JVBERi0xLjQK"


@pytest.fixture(scope="module")
def server(lockstep, tmp_path_factory):
    model = write_scripted_model(tmp_path_factory.mktemp("agents") / "model", SCRIPT)
    with Server(lockstep.path, "-m", model, "-c", 4096, "--temp", 0, "-t", 1) as started:
        yield started


@pytest.fixture
def client(server):
    return openai.OpenAI(
        base_url=server.url + "/v1", api_key="none", max_retries=0, _strict_response_validation=True
    )


def shown(server, path, history, **fields):
    """The prompt of a request, and its warnings as one text."""
    body = {HISTORY_FIELD[path]: history, "n_predict": 0, "verbose": True, **fields}
    response = server.post(path, **body)
    return response["__verbose"]["prompt"], "\n".join(response.get("warnings", []))


def user(*parts):
    return {"role": "user", "content": list(parts)}


def assistant(*parts):
    return {"role": "assistant", "content": list(parts)}


def call_and_result(path, arguments, *parts):
    """A call to `look`, and its result with these parts."""
    content = list(parts) or "Seen"
    if path == CHAT:
        call = {"id": "c1", "function": {"name": "look", "arguments": arguments}}
        result = {"role": "tool", "tool_call_id": "c1", "content": content}
        return [{"role": "assistant", "tool_calls": [call]}, result]
    if path == RESPONSES:
        call = {"type": "function_call", "call_id": "c1", "name": "look", "arguments": arguments}
        return [call, {"type": "function_call_output", "call_id": "c1", "output": content}]
    call = {"type": "tool_use", "id": "c1", "name": "look", "input": arguments}
    return [assistant(call), user({"type": "tool_result", "tool_use_id": "c1", "content": content})]


# Every type in the providers' own packages.


def examples(kind, depth=0):
    """Values of a type, among which each alternative of each union appears. Texts are `Marked`."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing_extensions.is_typeddict(kind):
        hints = typing_extensions.get_type_hints(kind, include_extras=True)
        wanted = {"type", "content", "tool_calls", "function_call", "refusal", "audio", "tools"}
        options = {
            name: examples(hint, depth + 1)
            for name, hint in hints.items()
            if typing.get_origin(hint) is typing.Required or (name in wanted and depth < 4)
        }
        required = {name: values[0] for name, values in options.items()}
        others = [{name: value} for name, values in options.items() for value in values[1:]]
        return [required | other for other in [{}, *others]]
    if origin is typing.Literal:
        return [arguments[0]]
    if origin in (typing.Required, typing.Annotated):
        return examples(arguments[0], depth)
    if origin is typing.Union:
        return [value for one in arguments for value in examples(one, depth)]
    if origin is dict or kind is object:
        return [{}]
    if origin is not None and issubclass(origin, typing.Iterable | typing.Sequence):
        return [[value] for value in examples(arguments[0], depth)]
    return {str: ["Marked"], int: [1], float: [1.0], bool: [False]}.get(kind, [])


HISTORY_TYPES = {
    CHAT: chat_types.ChatCompletionMessageParam,
    RESPONSES: response_types.ResponseInputItemParam,
    MESSAGES: anthropic_types.BetaMessageParam,
}
TOOL_TYPES = {
    CHAT: chat_types.ChatCompletionToolUnionParam,
    RESPONSES: response_types.ToolParam,
    MESSAGES: anthropic_types.BetaToolUnionParam,
}
every_route = pytest.mark.parametrize("path", HISTORY_FIELD)


@every_route
def test_every_kind_of_history_and_tool_is_shown_or_warned_of(server, path):
    def count(history, tools):
        counter = "/count_tokens" if path == MESSAGES else "/input_tokens"
        return server.post(path + counter, **{HISTORY_FIELD[path]: history}, tools=tools)

    plain = count([HI, MORE], [LOOK[path]])
    assert "warnings" not in plain
    items, tools = examples(HISTORY_TYPES[path]), examples(TOOL_TYPES[path])
    assert len(items) > 15 and len(tools) > 1
    unchanged = [item for item in items if count([HI, item, MORE], [LOOK[path]]) == plain]
    unchanged += [tool for tool in tools if count([HI, MORE], [LOOK[path], tool]) == plain]
    # These switch a tool that is not there, set nothing, or are thinking that ChatML hides.
    quiet = ("configuration_update", "tool_addition", "tool_removal", "reasoning")
    assert [one for one in unchanged if not any(f"'{name}'" in str(one) for name in quiet)] == []


# Histories.


@every_route
@pytest.mark.parametrize("arguments", ['{"text": "Dear', "[]", "null", "words", [1], 7])
def test_earlier_arguments_need_not_be_an_object(server, path, arguments):
    prompt, _ = shown(server, path, [HI, *call_and_result(path, arguments), MORE])
    assert '"look"' in prompt and "Seen" in prompt


@every_route
def test_a_tools_result_may_be_any_json(server, path):
    def result(*items):
        return shown(server, path, [HI, *call_and_result(path, "{}", *items)])

    text = {"type": "text", "text": "Rain"}
    for items, expected in [
        ([{"bed": 1}, {"bed": 2}], '[{"bed":1},{"bed":2}]'),
        ([1, None], "[1,null]"),
        (["a", "b"], "a\nb"),
        ([text, {"bed": 1}], 'Rain\n{"bed":1}'),
    ]:
        prompt, warnings = result(*items)
        assert f"\n{expected}\n" in prompt and not warnings
    prompt, warnings = result(text, {"type": "text", "text": 7})
    assert "Rain\n[Left out: a malformed part" in prompt and "text is 7" in warnings


@every_route
def test_a_character_that_a_client_cut_in_half_is_replaced_in_a_history(server, path):
    cut = {"type": "text", "text": "\ude00 😀 \\ud83d \ud83d😀 \ud83d"}
    prompt, warnings = shown(server, path, [HI, *call_and_result(path, "{}", cut)])
    assert "\ufffd 😀 \\ud83d \ufffd😀 \ufffd\n" in prompt and "surrogate" in warnings
    assert "surrogate" in server.refusal("/completion", prompt=cut["text"])


@every_route
def test_two_last_messages_of_the_assistant_are_continued_as_one(server, path):
    answers = [{"role": "assistant", "content": text} for text in ("One.", "Two.")]
    prompt, _ = shown(server, path, [HI, *answers])
    assert prompt.split("assistant")[-1].split() == ["One.", "Two."]


def source(kind, **fields):
    return {"type": kind, "source": fields}


PDF_URI, PNG_URI = f"data:application/pdf;base64,{PDF}", f"data:image/png;base64,{PNG}"
# A route, a part, and words of its note and of its refusal.
UNREADABLE = [
    (MESSAGES, source("document", type="base64", data=PDF), "a PDF", "PDF"),
    (MESSAGES, source("document", type="url", url="a.pdf"), "a PDF", "PDF"),
    (MESSAGES, source("image", type="base64", data=PNG), "an image", "--mmproj"),
    (MESSAGES, source("image", type="url", url="a.png"), "an image", "data URI"),
    (MESSAGES, {"type": "hologram"}, "hologram", "hologram"),
    (CHAT, {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URI}}, "a.pdf", "a.pdf"),
    (CHAT, {"type": "image_url", "image_url": {"url": PNG_URI}}, "an image", "--mmproj"),
    (CHAT, {"type": "input_audio", "input_audio": {"data": "AAAA"}}, "a sound", "--mmproj"),
    (RESPONSES, {"type": "input_file", "file_data": PDF_URI}, "a file", "a file"),
    (RESPONSES, {"type": "input_image", "image_url": PNG_URI}, "an image", "--mmproj"),
    (RESPONSES, {"type": "input_image", "file_id": "f1"}, "an image", "file_id"),
]


@pytest.mark.parametrize(("path", "part", "note", "cause"), UNREADABLE)
def test_what_cannot_be_read_becomes_a_note_but_in_the_newest_question(
    server, path, part, note, cause
):
    answer = {"role": "assistant", "content": "Yes"}
    for history in (
        [HI, *call_and_result(path, "{}", part)],
        [HI, *call_and_result(path, "{}"), user(part)],
        [user(part), answer, MORE],
    ):
        prompt, warnings = shown(server, path, history)
        assert note in prompt.split("[Left out: ")[1] and note in warnings
    assert cause in server.refusal(path, **{HISTORY_FIELD[path]: [HI, answer, user(part)]})


def test_parts_that_hold_text_are_read(server):
    saved = base64.b64encode("\ufeffone\r\ntwo".encode()).decode()
    file = {
        "type": "input_file",
        "filename": "a.txt",
        "file_data": f"data:text/plain;base64,{saved}",
    }
    reference = {"type": "tool_reference", "tool_name": "notes"}
    summary = assistant({"type": "compaction", "content": "So far"})
    reminder = {"role": "system", "content": "Hurry", "clear_at": "next_user_message"}
    for path, history, text in [
        (RESPONSES, [user(file)], "a.txt\none\ntwo"),
        (MESSAGES, [HI, *call_and_result(MESSAGES, {}, reference)], "call the tool notes"),
        (MESSAGES, [summary, MORE], "user\nSo far\nMore"),
        (MESSAGES, [HI, reminder], "Hurry"),
    ]:
        prompt, warnings = shown(server, path, history)
        assert text in prompt and not warnings
    assert "Hurry" not in shown(server, MESSAGES, [HI, reminder, MORE])[0]


def test_thinking_parts_are_reasoning(serve, tiny):
    template = "{% for m in messages %}<{{ m.reasoning_content }}|{{ m.content }}>{% endfor %}"
    server = serve("-m", tiny, "--chat-template", template, "-t", 1)
    for thinking in ("Greet.", [{"type": "text", "text": "Greet."}]):
        turn = assistant({"type": "thinking", "thinking": thinking}, {"type": "text", "text": "Yo"})
        assert "<Greet.|Yo>" in server.post("/apply-template", messages=[HI, turn, MORE])["prompt"]
    summary = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Greet."}]}
    turn = assistant(summary, {"type": "redacted_thinking", "data": "x"}, "Yo")
    response = server.post("/apply-template", messages=[HI, turn, MORE])
    assert "<Greet.|Yo>" in response["prompt"] and "redacted" in response["warnings"][0]


def test_what_another_provider_ran_is_shown_as_calls_and_results(server):
    search = {"type": "web_search_call", "id": "w", "action": {"type": "search", "query": "tides"}}
    shell = {"type": "local_shell_call", "id": "s", "call_id": "c", "action": {"command": ["ls"]}}
    listing = {"type": "local_shell_call_output", "id": "c", "output": "a.txt"}
    compaction = {"type": "compaction", "encrypted_content": "xyz"}
    foreign = {"type": "item_reference", "id": "rs_0123"}
    prompt, warnings = shown(server, RESPONSES, [compaction, foreign, HI, search, shell, listing])
    assert all(text in prompt for text in ("earlier turns", "tides", '"local_shell"', "a.txt"))
    assert all(text in warnings for text in ("compaction", "item_reference", "web_search_call"))
    assert "xyz" not in prompt

    use = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "tides"}}
    page = {"type": "web_search_result", "title": "Leith", "encrypted_content": "xyz"}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": [page]}
    turn = assistant(use, found, {"type": "text", "text": "High"})
    prompt, warnings = shown(server, MESSAGES, [HI, turn, MORE])
    assert prompt.index("tides") < prompt.index("Leith") < prompt.index("High")
    assert "xyz" not in prompt and "server_tool_use" in warnings


# Tools.


@pytest.mark.parametrize(
    ("path", "fields", "name"),
    [
        (CHAT, {"tools": [{"type": "web_search"}]}, "web_search"),
        (CHAT, {"web_search_options": {"search_context_size": "low"}}, "web_search_options"),
        (RESPONSES, {"tools": [{"type": "tool_search"}]}, "tool_search"),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "s"}]}, "web_search"),
        (MESSAGES, {"mcp_servers": [{"type": "url", "name": "m"}]}, "mcp_servers"),
    ],
)
def test_a_providers_tool_is_left_out_beside_others_and_refused_alone(server, path, fields, name):
    both = fields | {"tools": [*fields.get("tools", []), LOOK[path]]}
    prompt, warnings = shown(server, path, [HI], **both)
    assert prompt == shown(server, path, [HI], tools=[LOOK[path]])[0] and name in warnings
    assert name in server.refusal(path, **{HISTORY_FIELD[path]: [HI]}, **fields)


@every_route
def test_only_a_strict_tool_is_refused_for_its_schema(server, path):
    def tools(schema, **fields):
        return [
            {"name": "note", "input_schema" if path == MESSAGES else "parameters": schema} | fields
        ]

    unique = {"properties": {"ids": {"type": "array", "uniqueItems": True}}}
    for schema in (unique, []):
        prompt, warnings = shown(server, path, [HI], tools=tools(schema))
        assert "note" in prompt and "note" in warnings
        assert server.refusal(path, **{HISTORY_FIELD[path]: [HI]}, tools=tools(schema, strict=True))


@every_route
def test_a_tool_with_a_null_schema_has_no_parameters(server, path):
    field = "input_schema" if path == MESSAGES else "parameters"
    expected = shown(server, CHAT, [HI], tools=[LOOK[CHAT]])
    assert shown(server, path, [HI], tools=[{"name": "look", field: None}]) == expected


def test_a_schema_under_another_apis_name_is_not_dropped(server):
    tools = [{"name": "look", "parameters": SCHEMA}]
    assert "input_schema" in server.refusal(MESSAGES, messages=[HI], tools=tools)


def test_the_history_adds_and_removes_tools(server):
    def offered(path, *items):
        prompt, _ = shown(server, path, [HI, *items, MORE], tools=[LOOK[path]])
        return [name for name in ("look", "peek") if f'"name":"{name}"' in prompt]

    def update(**tools):
        return {"type": "configuration_update", "tools": tools}

    def change(kind, **tool):
        return {"role": "system", "content": [{"type": kind, "tool": tool}]}

    look, peek = LOOK[RESPONSES], {"type": "function", "name": "peek"}
    assert offered(RESPONSES, {"type": "additional_tools", "tools": [peek, look]}) == [
        "look",
        "peek",
    ]
    assert offered(RESPONSES, update(replace=[{"definition": peek}])) == ["peek"]
    assert offered(RESPONSES, update(remove=[look])) == []
    assert offered(RESPONSES, update(remove=[look]), update(add=[{"reference": look}])) == ["look"]
    added = change("tool_addition", definition={"name": "peek", "input_schema": {}})
    removed = change("tool_removal", type="tool_reference", name="look")
    assert offered(MESSAGES, added, removed) == ["peek"]


def both_responses(client, **request):
    """A response, whole and streamed, and the stream's events."""
    events = list(client.responses.create(model="any", **request, stream=True))
    with client.responses.stream(model="any", **request) as stream:
        gathered = stream.get_final_response()
    return [client.responses.create(model="any", **request), events[-1].response, gathered], events


@pytest.mark.parametrize("name", ["box", "box__"])
def test_a_call_in_a_namespace_has_both_names(server, client, name):
    put = {"type": "function", "name": "put", "parameters": SCHEMA}
    tools = [{"type": "namespace", "name": name, "description": "A box.", "tools": [put]}]
    responses, events = both_responses(client, input="Hi", tools=tools)
    added = next(event.item for event in events if event.type == "response.output_item.added")
    for call in [added, *(response.output[0] for response in responses)]:
        assert (call.type, call.namespace, call.name) == ("function_call", name, "put")
    call = responses[0].output[0]
    assert json.loads(call.arguments) == {"input": TEXT}

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Done"}
    prompt, warnings = shown(server, RESPONSES, [HI, call.to_dict(), result], tools=tools)
    assert (prompt.count('"box__put"'), warnings) == (2, "") and "A box." in prompt


def test_tools_whose_joined_names_are_the_same_stay_apart(server):
    box = {"type": "namespace", "name": "box", "tools": [{"type": "function", "name": "put"}]}
    tools = [box, {"type": "function", "name": "box__put"}, {"type": "web_search"}]
    for names, choice in [
        (("box", "put"), {"type": "function", "name": "put"}),
        ((None, "box__put"), {"type": "function", "name": "box__put"}),
        (("box", "put"), {"type": "allowed_tools", "mode": "required", "tools": [box, tools[2]]}),
    ]:
        body = {"tools": tools, "tool_choice": choice, "parallel_tool_calls": False}
        (call,) = server.post(RESPONSES, input="Hi", **body, max_output_tokens=200)["output"]
        assert (call.get("namespace"), call["name"]) == names


def test_a_custom_tool_gets_plain_text_on_the_responses_route(server, client):
    tools = [{"type": "custom", "name": "box__put"}]
    responses, events = both_responses(client, input="Hi", tools=tools)
    for response in responses:
        assert (response.output[0].type, response.output[0].input) == ("custom_tool_call", TEXT)
    *deltas, done = (event for event in events if "custom_tool_call_input" in event.type)
    assert len(deltas) > 2 and "".join(event.delta for event in deltas) == done.input == TEXT
    for limit, start in [(2, ""), (3, "a "), (5, TEXT[:-2])]:
        cut = client.responses.create(model="any", input="Hi", tools=tools, max_output_tokens=limit)
        assert (cut.output[0].input, cut.status) == (start, "incomplete")

    call = responses[0].output[0]
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Done"}
    prompt, _ = shown(server, RESPONSES, [HI, call.to_dict(), result], tools=tools)
    assert json.dumps(TEXT, ensure_ascii=False) in prompt and "Done" in prompt
    stored, _ = shown(
        server, RESPONSES, [result], tools=tools, previous_response_id=responses[0].id
    )
    assert stored == prompt


def test_a_custom_tool_gets_plain_text_on_the_chat_route(server, client):
    request = {"messages": [HI], "tools": [{"type": "custom", "custom": {"name": "box__put"}}]}
    message = client.chat.completions.create(model="any", **request).choices[0].message
    assert (message.tool_calls[0].type, message.tool_calls[0].custom.input) == ("custom", TEXT)
    deltas = [event["choices"][0]["delta"] for event in server.stream(CHAT, **request)]
    calls = [call for delta in deltas for call in delta.get("tool_calls", [])]
    assert (calls[0]["type"], calls[0]["custom"]["name"]) == ("custom", "box__put")
    assert "".join(call["custom"]["input"] for call in calls) == TEXT
    assert json.dumps(TEXT, ensure_ascii=False) in shown(server, CHAT, [HI, message.to_dict()])[0]


@pytest.mark.parametrize(
    ("syntax", "definition"), [("lark", 'start: "say \\"" /\\n/'), ("regex", 'say "\\n')]
)
def test_a_custom_tools_text_obeys_its_grammar(server, syntax, definition):
    grammar = {"syntax": syntax, "definition": definition}
    tool = {"type": "custom", "name": "say", "format": {"type": "grammar", **grammar}}
    choice = {"type": "custom", "name": "say"}
    (call,) = server.post(RESPONSES, input="Hi", tools=[tool], tool_choice=choice)["output"]
    assert call["input"] == 'say "\n'
    tool = {"type": "custom", "custom": {"name": "say", "format": {"type": "grammar"}}}
    tool["custom"]["format"]["grammar"] = grammar
    choice = {"type": "custom", "custom": {"name": "say"}}
    (answer,) = server.post(CHAT, messages=[HI], tools=[tool], tool_choice=choice)["choices"]
    assert answer["message"]["tool_calls"][0]["custom"]["input"] == 'say "\n'


def test_a_clients_search_for_tools_is_called_and_adds_what_it_finds(server, client):
    schema = {"type": "object", "properties": {"query": {"const": "box"}}, "required": ["query"]}
    tools = [{"type": "tool_search", "execution": "client", "parameters": schema}]
    request = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    responses, _ = both_responses(client, input="Hi", **request)
    for (call,) in (response.output for response in responses):
        assert (call.type, call.arguments) == ("tool_search_call", {"query": "box"})
    put = {"type": "function", "name": "put", "parameters": SCHEMA}
    found = {"type": "tool_search_output", "call_id": call.call_id}
    found["tools"] = [{"type": "namespace", "name": "box", "tools": [put]}]
    history = [HI, responses[0].output[0].to_dict(), found]
    (call,) = server.post(RESPONSES, input=history, tools=tools)["output"]
    assert (call["namespace"], call["name"]) == ("box", "put")


def test_the_older_functions_interface(server, client):
    functions = [{"name": "box__put", "parameters": SCHEMA}]
    request = {"model": "any", "messages": [HI], "functions": functions}
    whole = client.chat.completions.create(**request, function_call={"name": "box__put"})
    with client.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    for choice in (whole.choices[0], streamed.choices[0]):
        assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
        assert choice.message.function_call.name == "box__put"
        assert json.loads(choice.message.function_call.arguments) == {"input": TEXT}
    silent = client.chat.completions.create(**request, function_call="none", max_tokens=3)
    assert silent.choices[0].message.function_call is None

    call = {"role": "assistant", "function_call": {"name": "look", "arguments": '{"n": 1}'}}
    older = [HI, call, {"role": "function", "name": "look", "content": "Seen"}]
    assert shown(server, CHAT, older) == shown(
        server, CHAT, [HI, *call_and_result(CHAT, '{"n": 1}')]
    )
