"""Times extraction to a JSON Schema against plain decoding without a schema, on a real model.

Each note is answered in four ways, taken in turns so that drift in the machine hits all alike.
The rates are decoded tokens per second, without the prompt. Needs the jsonschema package.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import jsonschema
from engines import output_of

TEXT = {"type": "string", "maxLength": 60}
FIELDS = {
    "customer_name": TEXT,
    "email_address": {"type": "string", "format": "email"},
    "product_name": TEXT,
    "quantity": {"type": "integer", "minimum": 1, "maximum": 999},
    "shipping_city": TEXT,
    "shipping_method": {"enum": ["standard", "express", "pickup"]},
    "is_gift": {"type": "boolean"},
}
SCHEMA = {
    "type": "object",
    "properties": FIELDS,
    "required": list(FIELDS),
    "additionalProperties": False,
}
NOTES = [
    "Hi, this is Maria Keller (maria.keller@example.com). Please send 3 walnut cutting boards to "
    "Hamburg by express. They are a gift.",
    "Order from Tom Okafor, tom@example.org: twelve ceramic coffee mugs for his office in Leeds, "
    "standard delivery, no gift wrap.",
    "Yuki Tanaka will pick up one mechanical keyboard at our Osaka shop. Send the receipt to "
    "yuki.t@example.net. It is a birthday present.",
]
WAYS = {
    "plain": ["--draft", "off"],
    "plain_drafted": [],
    "schema": ["--json-schema", json.dumps(SCHEMA), "--draft", "off"],
    "schema_drafted": ["--json-schema", json.dumps(SCHEMA)],
}


def answer(args: argparse.Namespace, note: str, flags: list[str]) -> Any:
    prompt = f"Extract the order as JSON.\n\n{note}"
    command = [args.lockstep, "run", "-m", args.model, "-t", args.threads, "--temp", 0, "-n", 128]
    return json.loads(output_of(*command, "--json", *flags, prompt))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--lockstep", type=Path, default=Path("build/lockstep"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()

    rounds = [
        {way: answer(args, note, flags) for way, flags in WAYS.items()}
        for note in NOTES * args.repeats
    ]
    for row in rounds:
        jsonschema.validate(json.loads(row["schema"]["content"]), SCHEMA)
    if any(row["schema"]["tokens"] != row["schema_drafted"]["tokens"] for row in rounds):
        raise SystemExit("drafting changed the tokens")

    report = {}
    for way in WAYS:
        timings = [row[way]["timings"] for row in rounds]
        tokens = sum(timing["predicted_n"] for timing in timings)
        seconds = sum(timing["predicted_n"] / timing["predicted_per_second"] for timing in timings)
        report[way] = {
            "tokens": tokens,
            "from_drafts": sum(timing.get("draft_n_accepted", 0) for timing in timings),
            "tokens_per_second": tokens / seconds,
        }
        report[way]["ratio_to_plain"] = tokens / seconds / report["plain"]["tokens_per_second"]
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
