"""The prompts that the model is to answer: those of a file, or ones that it writes itself."""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .._engine import Engine
from .._error import Error

# Some templates state the date, which would make the answers depend on the day.
TEMPLATE_TIME = 1_750_000_000

# How the prompts that a model writes begin. Left to itself, it keeps to a few subjects.
_OPENINGS = (
    "Write a short story about|Write an email to|Write a poem about|Write a blog post on|"
    "Write a Python function that|Write a program in|Write a SQL query to|Explain how|Explain why|"
    "Describe the|Compare|What is the difference between|What are the|What is|What should I|"
    "How do I|How can we|How does|Why do|Who was|When did|Where is|Give me five|Suggest some|"
    "Can you help me|I am planning|I need advice on|My friend|Pretend you are|Imagine that|"
    "Solve this problem: A|Solve this problem: If|Calculate the|Translate into English:|"
    "Rewrite this sentence:|Summarize the|Make a plan for|Is it true that|Tell me about"
)


@dataclass(frozen=True)
class Prompt:
    """The model answers `messages`, and then each of `later_turns` in the same conversation."""

    messages: list[dict[str, Any]]
    later_turns: list[str]
    line: int = field(default=0, compare=False)  # in its file, for messages


def from_turns(first: str, *later: str) -> Prompt:
    return Prompt([{"role": "user", "content": first}], list(later))


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _from_messages(messages: object) -> Prompt:
    if not isinstance(messages, list) or not all(
        isinstance(message, dict) and _is_text(message.get("role")) for message in messages
    ):
        raise ValueError('"messages" is not a list of objects that each have a "role"')
    # The drafter learns from the model's own words, so a given last answer is written anew.
    kept = [{**message, "role": message["role"].lower()} for message in messages]
    while kept and kept[-1]["role"] == "assistant":
        kept.pop()
    if not any(message["role"] == "user" for message in kept):
        raise ValueError('"messages" has none from the user')
    return Prompt(kept, [])


def _from_record(record: object) -> Prompt:
    if isinstance(record, str):
        record = {"prompt": record}
    if not isinstance(record, Mapping):
        raise ValueError("it is neither an object nor a string")
    fields = {name.lower(): value for name, value in record.items()}
    if "messages" in fields:
        return _from_messages(fields["messages"])
    if "turns" in fields:
        turns = fields["turns"]
        if not isinstance(turns, list) or not turns or not all(map(_is_text, turns)):
            raise ValueError('"turns" is not a list of texts')
        return from_turns(*turns)
    if "prompt" in fields:
        if not _is_text(fields["prompt"]):
            raise ValueError('"prompt" is not a text')
        return from_turns(fields["prompt"])
    raise ValueError(f'it has no "messages", "turns" or "prompt", only {list(record)}')


def _is_json_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def read_prompts(path: Path) -> list[Prompt]:
    """A file is JSON Lines if its name or its first line says so. Otherwise a line is a prompt."""
    if path.suffix.lower() in (".csv", ".tsv"):
        raise Error(f"{path} is a table; give text with a prompt on each line, or JSON Lines")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{path} is not UTF-8 text: byte {error.start} is invalid") from None
    if "\0" in text:
        raise Error(f"{path} is not UTF-8 text: it has zero bytes, as UTF-16 does")
    # splitlines() would also split at separators that a JSON string may hold.
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line]
    if not lines:
        raise Error(f"{path} has no prompts")
    if path.suffix.lower() not in (".jsonl", ".json") and not _is_json_object(lines[0][1]):
        return [replace(from_turns(line), line=number) for number, line in lines]
    prompts = []
    for number, line in lines:
        try:
            prompts.append(replace(_from_record(json.loads(line)), line=number))
        except json.JSONDecodeError as error:
            raise Error(f"{path}, line {number}: it is not a line of JSON: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise Error(f"{path}, line {number}: {error}") from None
    return prompts


def own_prompts(engine: Engine, seeds: Sequence[str]) -> list[Prompt]:
    """Starts a user's turn in the chat template for each seed, and has the model finish it."""
    mark = "Zq7Zq7"
    whole = engine.tokenizer.decode(engine.apply_template(mark, template_time=TEMPLATE_TIME))
    if mark not in whole:
        raise Error("the chat template alters a user's words; give --prompts", "unsupported")
    started = []
    for seed in seeds:
        chance = random.Random(f"prompt {seed}")
        opening = chance.choice(_OPENINGS.split("|"))
        tokens = engine.tokenizer.encode(whole[: whole.index(mark)] + opening, add_special=False)
        generation: Any = engine.generate(
            tokens,
            max_tokens=48,
            stop=["\n"],
            seed=chance.getrandbits(31),
            temperature=1.0,
            top_k=200,
            min_p=0.005,
            draft="off",
        )
        started.append((opening, generation))
    return [from_turns(opening + generation.result().content) for opening, generation in started]
