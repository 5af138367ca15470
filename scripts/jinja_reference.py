"""Holds the Jinja engine to Jinja2, set up as transformers sets it up for chat templates.

jinja_reference.py refresh              rewrites what tests/fixtures/jinja/cases.jsonl expects
jinja_reference.py compare TEMPLATE...  renders conversations with Jinja2 and build/lockstep
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import jinja2
import jinja2.ext
import jinja2.parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests/fixtures/jinja"
CLOCK = 1768478400  # 2026-01-15 12:00 UTC


class GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks the assistant's text for training, and prints it unchanged."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("echo"), [], [], body).set_lineno(line)

    def echo(self, caller: Callable[[], str]) -> str:
        return caller()


def to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def raise_exception(message: str) -> None:
    raise jinja2.TemplateError(message)


def renderer(source: str) -> Callable[[dict[str, Any]], str | None]:
    """Its result is None for a template that fails in any way."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = to_json
    environment.filters["from_json"] = json.loads  # The one addition: DeepSeek's templates need it.
    now = datetime.fromtimestamp(CLOCK, timezone.utc).replace(tzinfo=None)
    environment.globals.update(raise_exception=raise_exception, strftime_now=now.strftime)
    try:
        template = environment.from_string(source)
    except (jinja2.TemplateError, SyntaxError):
        return lambda context: None

    def render(context: dict[str, Any]) -> str | None:
        try:
            return template.render(context)
        except Exception:
            return None

    return render


def refresh() -> None:
    context = json.loads((FIXTURES / "context.json").read_text())
    path = FIXTURES / "cases.jsonl"
    sources = [json.loads(line)[0] for line in path.read_text().split("\n") if line]
    rows = ([source, renderer(source)(context)] for source in sources)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def contexts() -> Iterator[dict[str, Any]]:
    parts = json.loads((FIXTURES / "conversations.json").read_text())
    for conversation, variables in itertools.product(parts["conversations"], parts["variables"]):
        tools = {"tools": parts["tools"]} if conversation.get("tools") else {}
        yield {"bos_token": "<s>", "eos_token": "</s>", **conversation, **tools, **variables}


def compare(templates: list[Path]) -> int:
    program = os.environ.get("LOCKSTEP_BIN", ROOT / "build/lockstep")
    counts = {"the same": 0, "refused by both": 0, "different": 0}
    for path in templates:
        render = renderer(path.read_text())
        for number, context in enumerate(contexts()):
            done = subprocess.run(
                [program, "template", "--chat-template-file", path],
                input=json.dumps(context).encode(),
                env=os.environ | {"SOURCE_DATE_EPOCH": str(CLOCK)},
                capture_output=True,
            )
            expected = render(context)
            if done.returncode == 1 and expected is None:
                counts["refused by both"] += 1
            elif done.returncode == 0 and done.stdout.decode() == expected:
                counts["the same"] += 1
            else:
                counts["different"] += 1
                print(f"{path}: context {number} differs. {done.stderr.decode().strip()}")
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return 1 if counts["different"] else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("refresh")
    commands.add_parser("compare").add_argument("templates", type=Path, nargs="+")
    arguments = parser.parse_args()
    if arguments.command == "compare":
        return compare(arguments.templates)
    refresh()
    return 0


if __name__ == "__main__":
    sys.exit(main())
