"""Real templates' calls, as Jinja2 renders them, pass the grammar and come back as the same calls.

A scripted model writes the rendering. The templates are those of the public test data, and of the
llama.cpp checkout that LLAMA_CPP_SOURCE names.
"""

import gzip
import json
import os
import re
from pathlib import Path

import pytest
from jinja_reference import renderer

PROPERTIES = {
    "text": {"type": "string", "description": "Words."},
    "n": {"type": "integer", "description": "Count."},
    "rows": {
        "type": "array",
        "description": "Rows.",
        "items": {
            "type": "object",
            "additionalProperties": {"type": "boolean"},
            "properties": {"ok": {"type": "boolean", "description": "Flag."}},
        },
    },
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["n"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": "Does it.", "parameters": SCHEMA},
    }
    for name in ("put", "count")
]
CALLS = [
    ("put", {"n": -12, "rows": [{"ok": True}, {"ok": False}], "text": "007 <b> & Łódź\nmore"}),
    ("count", {"n": 3}),
]
QUESTION = {"role": "user", "content": "Question?"}
THOUGHT = "Let me see."

# A vocabulary of the model's own would end the reply at one of these.
TURN_END = re.compile(
    r"</s>|<\|(im_end|eot_id|eom_id|eot|call|calls|end_of_text|role_end|end_of_msg|ifm\|im_end"
    r"|content_model_end_sampling|END_OF_TURN_TOKEN|START_OF_TURN_TOKEN)\|>|<｜end▁of|<｜hy_eos"
    r"|<sep>|<\|tool_response>|<seed:eos>|\[e~\[|<end_of_sentence>|<SPECIAL_12>|</assistant>"
    r"|\n<\|end\|>|(?<=\})<\|message_sep\|>"
)
THINKING_END = re.compile(r"</think[^>]*>|<channel\|>|<\|END_THINKING\|>|\[BEGIN FINAL RESPONSE\]")


def public_templates(shared_data):
    with gzip.open(shared_data("templates.jsonl.gz"), "rt") as lines:
        return {entry["name"]: entry["template"] for entry in map(json.loads, lines)}


def llama_cpp_templates(_):
    if "LLAMA_CPP_SOURCE" not in os.environ:
        pytest.skip("LLAMA_CPP_SOURCE does not name a checkout of llama.cpp")
    folder = Path(os.environ["LLAMA_CPP_SOURCE"], "models/templates")
    return {path.stem: path.read_text() for path in sorted(folder.glob("*.jinja"))}


def turns_with(calls):
    """The shapes in which templates want a turn with calls, the usual one first."""
    for encode in (dict, json.dumps):
        for content in ("", None):
            functions = [{"name": name, "arguments": encode(values)} for name, values in calls]
            yield {
                "role": "assistant",
                "content": content,
                "tool_calls": [
                    {"id": f"call0000{index}", "type": "function", "function": function}
                    for index, function in enumerate(functions)
                ],
            }


def rendered_reply(source):
    """Gives what the model would write, its calls, and whether it thinks; or None without calls."""
    render = renderer(source)

    def text(messages, thinks):
        variables = {
            "enable_thinking": thinks,
            "thinking": thinks,
            "bos_token": "",
            "eos_token": "</s>",
        }
        variables |= {"functions": "[]", "datetime": "today", "tools": TOOLS}
        whole = render(
            variables | {"messages": messages, "add_generation_prompt": len(messages) == 1}
        )
        return (whole or "").rpartition(QUESTION["content"])[2]

    for calls in (CALLS, CALLS[:1]):
        for turn in turns_with(calls):
            plain = text([QUESTION, turn | {"reasoning_content": ""}], False)
            if not all(name in plain for name, _ in calls):
                continue
            thought = dict.fromkeys(["reasoning_content", "thinking", "reasoning"], THOUGHT)
            prompt, whole = text([QUESTION], True), text([QUESTION, turn | thought], True)
            thinks = THOUGHT in whole and whole.startswith(prompt.rstrip())
            if thinks:
                reply = whole[len(os.path.commonprefix([prompt, whole])) :]
            else:
                shared = os.path.commonprefix([text([QUESTION], False), plain])
                # Where the two part inside a tag, the whole tag is the reply's.
                reply = plain[len(re.sub(r"<[^<>]*$", "", shared)) :]
                head, name, rest = reply.partition(calls[0][0])
                reply = THINKING_END.split(head)[-1].removeprefix("<|CHATBOT_TOKEN|>") + name + rest
            return TURN_END.split(reply)[0], calls, thinks
    return None


@pytest.mark.parametrize(("find", "least"), [(public_templates, 30), (llama_cpp_templates, 60)])
def test_calls_that_jinja2_renders_are_read_back(
    lockstep, scripted, shared_data, tmp_path, find, least
):
    checked, wrong = [], {}
    for name, source in find(shared_data).items():
        if (found := rendered_reply(source)) is None:
            continue
        reply, calls, thinks = found
        (tmp_path / "chat.jinja").write_text(source)
        model = scripted(*(reply[at : at + 53] for at in range(0, len(reply), 53)))
        result = lockstep.json(
            *("run", "-m", model, "--chat-template-file", tmp_path / "chat.jinja", "--temp", 0),
            *("--tools", json.dumps(TOOLS), "--reasoning", "on" if thinks else "off"),
            *("-c", 16384, "-n", 40, "-t", 1, QUESTION["content"]),
        )
        message = result["message"]
        try:
            functions = [call["function"] for call in message["tool_calls"]]
            assert [(one["name"], json.loads(one["arguments"])) for one in functions] == calls
            assert message.get("reasoning_content", "") == (THOUGHT if thinks else "")
            assert not message["content"] and result["stop_type"] == "eos"
        except (AssertionError, KeyError, ValueError):
            wrong[name] = (reply, message)
        checked.append(thinks)
    print(f"{len(checked)} templates write calls, {sum(checked)} of them after thinking")
    assert not wrong, json.dumps(wrong, indent=1, ensure_ascii=False)
    assert len(checked) >= least
