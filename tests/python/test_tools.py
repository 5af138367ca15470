"""Calls and thinking, from the flags through the grammar and the engine to the parsed reply."""

import json

import jsonschema
import pytest

ADD = {
    "type": "object",
    "properties": {"a": {"enum": [1, 2]}, "unit": {"enum": ["kg", "m"]}},
    "required": ["a", "unit"],
    "additionalProperties": False,
}
TOOLS = json.dumps(
    [
        {"type": "function", "function": {"name": "add", "parameters": ADD}},
        {"type": "function", "function": {"name": "ping", "description": "Checks the line."}},
    ]
)
SCHEMAS = {"add": ADD, "ping": {"const": {}}}
CONSTANT = json.dumps({"const": {"k": 41}})


@pytest.fixture
def ask(lockstep, small_gguf):
    def run(*flags, model=small_gguf):
        return lockstep.json("run", "-m", model, "--temp", 0, "-n", 100, *flags, "Just say hi")

    return run


@pytest.fixture
def opens_thinking(tmp_path):
    path = tmp_path / "thinking.jinja"
    path.write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}"
        "<|im_end|>\n{% endfor %}<|im_start|>assistant\n<think> "
    )
    return ["--chat-template-file", path]


def checked_names(result):
    calls = [call["function"] for call in result["message"].get("tool_calls", [])]
    for call in calls:
        jsonschema.validate(json.loads(call["arguments"]), SCHEMAS[call["name"]])
    return [call["name"] for call in calls]


@pytest.mark.parametrize(
    ("choice", "reply_format"),
    [("ping", "generic"), ("add", "generic"), ("add", "qwen-xml"), ("add", "lfm2")],
)
def test_a_named_function_is_called_with_valid_arguments(ask, choice, reply_format):
    result = ask("--tools", TOOLS, "--tool-choice", choice, "--reply-format", reply_format)
    assert checked_names(result) == [choice]
    assert (result["content"], result["stop_type"]) == ("", "eos")


def test_required_gives_a_call_and_none_gives_none(ask):
    required = ask("--tools", TOOLS, "--tool-choice", "required", "--no-parallel-tool-calls")
    assert (len(checked_names(required)), required["stop_type"]) == (1, "eos")
    none = ask("--tools", TOOLS, "--tool-choice", "none", "-n", 20)
    assert not checked_names(none) and none["content"]


def test_naming_an_undeclared_function_is_refused(lockstep, tiny):
    done = lockstep("run", "-m", tiny, "--tools", TOOLS, "--tool-choice", "pong", "Hi", status=1)
    assert "pong" in done.stderr


def test_a_budget_closes_the_thinking_and_the_schema_holds_the_answer(ask, opens_thinking):
    result = ask(*opens_thinking, "--reasoning-budget", 8, "--json-schema", CONSTANT)
    assert result["message"]["reasoning_content"]
    assert json.loads(result["content"]) == {"k": 41}


def test_a_stop_string_does_not_end_the_thinking(ask, scripted, opens_thinking):
    model = scripted("a <b", " STOP on", "<", "/", "t", "h", "in", "k", ">", "Yes", "STOP", "no")
    message = ask(*opens_thinking, "-r", "STOP", model=model)["message"]
    assert (message["reasoning_content"], message["content"]) == ("a <b STOP on", "Yes")


def test_a_model_may_talk_and_then_call(ask, scripted):
    call = '{"name": "add", "arguments": {"unit": "m", "a": 2}}'
    model = scripted("Sure.\n", "<tool_", "call>\n", call, "\n</tool_call>")
    result = ask("--tools", TOOLS, "-c", 2048, model=model)
    assert (result["content"], checked_names(result)) == ("Sure.", ["add"])
    cut = ask("--tools", TOOLS, "-c", 2048, "-n", 2, model=model)
    assert (cut["content"], cut["stop_type"]) == ("Sure.", "limit")
