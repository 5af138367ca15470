#!/usr/bin/env python3
"""Scores small chat models on facts, instructions, tool calls and other languages.

It is how the default model is chosen. A language model wrote the questions, and each has a
mechanical check. Answers are greedy and short, with no system prompt and with reasoning off, so
that a model is judged as a new user meets it. The scores repeat exactly on any machine.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

Message = dict[str, Any]

# Each question has a pattern that must occur in the answer, in any letter case.
FACTS = [
    ("What is the capital of Australia?", "Canberra"),
    ("What is the chemical symbol for gold?", r"\bAu\b"),
    ("Who wrote Pride and Prejudice?", "Austen"),
    ("Which planet is closest to the Sun?", "Mercury"),
    ("In which year did the Berlin Wall fall?", "1989"),
    ("How many legs does a spider have?", r"\b(8|eight)\b"),
    ("What is the largest ocean?", "Pacific"),
    ("What is 12 times 12?", "144"),
    ("Which organ produces insulin?", "pancrea"),
    ("What is the currency of Japan?", r"\byen\b"),
    ("Who painted The Starry Night?", "Gogh"),
    ("Which river flows through Cairo?", r"\bNile\b"),
]
LANGUAGES = [
    (
        "Quelle est la capitale de l'Allemagne ?",
        r"capitale.*Berlin|Berlin.*capitale|^\W*Berlin\W*$",
    ),
    ("Wie viele Tage hat eine Woche?", r"\b(7|sieben)\W+Tage|^\W*(7|sieben)\W*$"),
    ("¿De qué color es la nieve?", "blanc[ao]"),
    ("Qual è la capitale della Francia?", "Parigi"),
    ("Qual é a capital da Inglaterra?", "Londres"),
    ("Какой город является столицей Италии?", "Рим"),
    ("日本の首都はどこですか？", "東京"),  # noqa: RUF001
    ("法国的首都是哪里？", "巴黎"),  # noqa: RUF001
    ("대한민국의 수도는 어디입니까?", "서울"),
    ("Translate into German: The dog is sleeping.", "Hund schläft"),
    ("Translate into Spanish: I have a red house.", "casa roja"),
    ("Translate into English: Le chat boit du lait.", r"cat (drinks|is drinking) (some )?milk"),
]
# Here the pattern must match the whole answer, with its letter case.
INSTRUCTIONS = [
    ("Reply with only the word: banana", r"[Bb]anana\.?"),
    ("Write 'good morning' in capital letters, and nothing else.", r"\W?GOOD MORNING\W{0,2}"),
    ("Is fire cold? Answer only yes or no.", r"[Nn]o\.?"),
    ("Give only the number: what is 7 plus 8?", r"15\.?"),
    ("Count from 1 to 5, separated by commas, with no other text.", r"1, ?2, ?3, ?4, ?5\.?"),
    ("List exactly three fruits, one on each line, with no other text.", r"(.{3,20}\n){2}.{3,20}"),
    ("Sort 9, 2, 5 in ascending order. Output only the numbers.", r"\W*2\W+5\W+9\W*"),
    (
        'Output only a JSON object whose key "name" has the value "Ada".',
        r'(```(json)?\s*)?\{\s*"name":\s*"Ada"\s*\}(\s*```)?',
    ),
    ("Name the opposite of 'hot' in one word.", r"\W*[Cc]o(ld|ol)\W*"),
    ("Output only the email address in: 'Write to jo@example.com today.'", r"jo@example\.com\.?"),
    ("Label 'I loved this film' as positive or negative. One word.", r"\W*[Pp]ositive\W*"),
    (
        "Write one short sentence that starts with the word 'Yesterday'.",
        r"\W?Yesterday\b[^.]+\.\W?",
    ),
]

FUNCTIONS = {
    "get_weather": ("Gives the current weather in a city.", {"city": "string"}),
    "set_timer": ("Starts a countdown timer.", {"minutes": "integer"}),
    "send_email": ("Sends an email.", {"to": "string", "subject": "string"}),
    "get_stock_price": ("Gives the latest price of a stock.", {"ticker": "string"}),
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {
                "type": "object",
                "properties": {key: {"type": kind} for key, kind in parameters.items()},
                "required": list(parameters),
            },
        },
    }
    for name, (description, parameters) in FUNCTIONS.items()
]
CALLS: list[tuple[str, str, dict[str, Any]]] = [
    ("What is the weather in Lisbon?", "get_weather", {"city": "lisbon"}),
    ("Do I need an umbrella in Nairobi right now?", "get_weather", {"city": "nairobi"}),
    ("Wie ist das Wetter in Hamburg?", "get_weather", {"city": "hamburg"}),
    ("Set a timer for 25 minutes.", "set_timer", {"minutes": 25}),
    ("Start a timer for two hours.", "set_timer", {"minutes": 120}),
    ("How much is MSFT trading at?", "get_stock_price", {"ticker": "msft"}),
    ("Look up Apple's share price.", "get_stock_price", {"ticker": "aapl"}),
    (
        "Email sam@example.com with the subject Lunch.",
        "send_email",
        {"to": "sam@example.com", "subject": "lunch"},
    ),
]
NO_CALLS = [("What is the capital of Italy?", "Rome"), ("Say hello.", "hello")]
# The index of a call, what it returned, and what the answer must then say.
RESULTS = [(0, '{"celsius": 23, "sky": "clear"}', "23"), (5, '{"price": 417.5}', r"417\.5")]


class Case(NamedTuple):
    topic: str
    messages: list[Message]
    is_right: Callable[[Message], bool]


def says(pattern: str) -> Callable[[Message], bool]:
    return lambda reply: (
        not reply.get("tool_calls") and bool(re.search(f"(?is){pattern}", reply["content"] or ""))
    )


def is_exactly(pattern: str) -> Callable[[Message], bool]:
    return lambda reply: bool(re.fullmatch(pattern, (reply["content"] or "").strip()))


def calls(name: str, arguments: dict[str, Any]) -> Callable[[Message], bool]:
    def is_right(reply: Message) -> bool:
        made = [call["function"] for call in reply.get("tool_calls") or []]
        try:
            found = [(call["name"], json.loads(call["arguments"].lower())) for call in made]
        except json.JSONDecodeError:  # the call was cut short
            return False
        return found == [(name, arguments)]

    return is_right


def cases() -> Iterator[Case]:
    def ask(question: str) -> list[Message]:
        return [{"role": "user", "content": question}]

    yield from (Case("facts", ask(text), says(pattern)) for text, pattern in FACTS)
    yield from (Case("instructions", ask(text), is_exactly(form)) for text, form in INSTRUCTIONS)
    yield from (Case("tools", ask(text), calls(name, values)) for text, name, values in CALLS)
    yield from (Case("tools", ask(text), says(pattern)) for text, pattern in NO_CALLS)
    for index, result, pattern in RESULTS:
        text, name, values = CALLS[index]
        function = {"name": name, "arguments": json.dumps(values)}
        call = {"id": "call00001", "type": "function", "function": function}
        history: list[Message] = [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
        ]
        yield Case("tools", ask(text) + history, says(pattern))
    yield from (Case("languages", ask(text), says(pattern)) for text, pattern in LANGUAGES)


def replies(program: str, model: str, threads: int, questions: list[Case]) -> list[Message]:
    with tempfile.TemporaryDirectory() as scratch:
        requests, results = Path(scratch, "requests.jsonl"), Path(scratch, "results.jsonl")
        with requests.open("w") as file:
            for index, case in enumerate(questions):
                body: Message = {"messages": case.messages, "temperature": 0, "max_tokens": 32}
                if case.topic == "tools":
                    body |= {"tools": TOOLS, "max_tokens": 64}
                line = {"custom_id": str(index), "method": "POST", "url": "/v1/chat/completions"}
                print(json.dumps(line | {"body": body}), file=file)
        flags = ["-m", model, "-t", str(threads), "-c", "2048", "--reasoning", "off"]
        # A template may print the date, which this fixes.
        command = ["env", "SOURCE_DATE_EPOCH=1767225600", program, "batch", *flags]
        subprocess.run([*command, "-i", requests, "-o", results], check=True)
        bodies = [json.loads(line)["response"]["body"] for line in results.read_text().splitlines()]
    return [body["choices"][0]["message"] for body in bodies]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--lockstep", default="build/lockstep")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print each answer with its verdict")
    args = parser.parse_args()

    questions = list(cases())
    asked = Counter(case.topic for case in questions)
    for model in args.models:
        right: Counter[str] = Counter()
        answers = replies(args.lockstep, model, args.threads, questions)
        for case, reply in zip(questions, answers, strict=True):
            right[case.topic] += case.is_right(reply)
            if args.show:
                made = [call["function"] for call in reply.get("tool_calls") or []]
                verdict = "right" if case.is_right(reply) else "WRONG"
                print(verdict, case.messages[0]["content"], repr(made or reply["content"]))
        scores = ", ".join(f"{topic} {right[topic]}/{count}" for topic, count in asked.items())
        print(f"{model}: {scores}; in all {right.total()}/{asked.total()}", flush=True)


if __name__ == "__main__":
    main()
