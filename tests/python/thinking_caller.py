"""A scripted model that thinks, talks and then calls a function."""

ADD_SCHEMA = {
    "type": "object",
    "properties": {"a": {"enum": [1, 2]}, "b": {"enum": [3, 4]}},
    "required": ["a", "b"],
    "additionalProperties": False,
}
CALL = '{"name": "add", "arguments": {"a": 2, "b": 3}}'
SCRIPT = ["<think>", "Two", " and three", "</think>", "Sure.\n"]
SCRIPT += ["<tool_call>\n", CALL[:37], CALL[37:], "\n</tool_call>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}"
    "<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


def serve_thinking_caller(serve, scripted):
    return serve("-m", scripted(*SCRIPT), "--chat-template", TEMPLATE, "--temp", 0, "-t", 1)
