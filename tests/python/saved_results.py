"""The requests whose results are kept in tests/fixtures/results, for each version of the format.

Run this with the path of a program that writes a new version, to add that version's files.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scripted_model import write_scripted_model
from thinking_caller import ADD_SCHEMA, SCRIPT, TEMPLATE

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
TOOLS = json.dumps([{"type": "function", "function": {"name": "add", "parameters": ADD_SCHEMA}}])
TYPED = {"text": {"const": "007"}, "count": {"const": 12}}
TYPED_SCHEMA = {"properties": TYPED, "required": [*TYPED], "additionalProperties": False}
TYPED_TOOLS = TOOLS.replace(json.dumps(ADD_SCHEMA), json.dumps(TYPED_SCHEMA | {"type": "object"}))
OWN_FORMAT = json.dumps({"call": "@@{name}@{arguments}@@"})

CALLER_FLAGS = ["--tools", TOOLS, "--temp", 0, "--n-probs", 2, "Add."]
THINKS = ["--chat-template-file", "thinks.jinja", "--reasoning-budget", 4, "-n", 20]
CALLS = ["--tool-choice", "add", "--tools"]
PREFILL = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "Well"}]
CHATS = [
    ["-n", 8, "hi"],
    ["--request", "-", "-n", 8],
    [*THINKS, "hi"],
    [*THINKS, "--reasoning-format", "deepseek-legacy", "hi"],
    [*CALLS, TYPED_TOOLS, "--reply-format", "qwen-xml", "hi"],
    [*CALLS, TYPED_TOOLS, "--reply-format", "qwen-xml", "-n", 50, "hi"],
    [*CALLS, TOOLS, "--reply-format", OWN_FORMAT, "hi"],
]


def write_caller(folder):
    """A model that thinks, talks and calls a function."""
    write_scripted_model(folder, SCRIPT)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def write_fixtures(program):
    """In a scratch folder, so that the results name their models without a path."""

    def run(model, flags):
        command = [program, "run", "-m", model, "--json", "--seed", 1, *flags]
        body = json.dumps({"messages": PREFILL}) if "--request" in flags else ""
        return subprocess.check_output(list(map(str, command)), input=body, text=True)

    Path("llama").symlink_to(FIXTURES / "models/llama")
    Path("thinks.jinja").write_text(TEMPLATE + "<think>")
    chats = [run("llama", flags) for flags in CHATS]
    version = json.loads(chats[0])["replay"]["format"]
    (FIXTURES / f"results/chats-v{version}.jsonl").write_text("".join(chats))
    caller = run(write_caller(Path("caller")), CALLER_FLAGS)
    (FIXTURES / f"results/caller-v{version}.json").write_text(caller)


if __name__ == "__main__":
    program = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_fixtures(program)
