"""Measures how grammars grow, each case at its usual size and at ten times that.

A tagged oneOf is compiled and masked through one value. Then a server writes a long output under
an ambiguous grammar while a neighbour asks for plain text, whose rate is compared with its rate
beside an unambiguous grammar for the same texts.
"""

import argparse
import http.client
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from serving import start_server

SUMS = {
    "unambiguous": 'root ::= "1" ("+" "1")*',
    "operators": 'root ::= e\ne ::= e "+" e | "1"',
    "nested repeats": 'root ::= e\ne ::= "1" | e ("+" e)+',
    "still ambiguous": 'root ::= e\ne ::= "1" | e "+" e ("+" e)*',
}


def measure_one_of(program: Path, model: Path, count: int) -> str:
    options = [
        {
            "type": "object",
            "properties": {"kind": {"const": f"k{n}"}, f"value{n}": {"type": "integer"}},
            "required": ["kind", f"value{n}"],
        }
        for n in range(count)
    ]
    row = {"schema": {"oneOf": options}, "texts": ['{"kind": "k7", "value7": 1}']}
    command = [str(program), "grammar", "check", "--jsonl", "-m", str(model)]
    answer = json.loads(subprocess.check_output(command, input=json.dumps(row).encode()))
    if answer["error"] is not None:
        return f"refused | {answer['error']}"
    assert answer["accepted"] == [True]
    return f"{answer['compile_us'] / 1000:.1f} | {sum(answer['mask_us']) / 1000:.1f}"


def complete(port: int, **fields: object) -> dict[str, Any]:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    body = {"prompt": "Sums:", "seed": 1, "ignore_eos": True, "draft": "off", **fields}
    connection.request("POST", "/completion", json.dumps(body))
    reply: dict[str, Any] = json.load(connection.getresponse())
    connection.close()
    return reply


def measure_neighbour(port: int, grammar: str, tokens: int) -> tuple[float, str]:
    """The neighbour's tokens per second while the grammar runs, and how the grammar ends."""
    with ThreadPoolExecutor(1) as pool:
        start = time.perf_counter()
        constrained = pool.submit(complete, port, grammar=grammar, n_predict=tokens)
        written = 0
        while written == 0 or not constrained.done():
            written += complete(port, n_predict=50)["tokens_predicted"]
        rate = written / (time.perf_counter() - start)
    return rate, "refused" if "error" in constrained.result() else "complete"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--options", type=int, default=1000, help="the usual size of the oneOf")
    parser.add_argument("--tokens", type=int, default=200, help="the usual length of the output")
    arguments = parser.parse_args()

    print("| Options | Compile, ms | Masks, ms |\n| --- | --- | --- |")
    for count in (arguments.options, 10 * arguments.options):
        print(f"| {count} | {measure_one_of(arguments.program, arguments.model, count)} |")

    print("\n| Tokens | Grammar | Ends | Neighbour's tokens per second | Slowdown |")
    print("| --- | --- | --- | --- | --- |")
    for tokens in (arguments.tokens, 10 * arguments.tokens):
        command = [arguments.program, "serve", "-m", arguments.model, "-c", tokens + 100]
        with start_server(command) as port:
            rates = {name: measure_neighbour(port, text, tokens) for name, text in SUMS.items()}
        for name, (rate, ending) in rates.items():
            slowdown = rates["unambiguous"][0] / rate
            print(f"| {tokens} | {name} | {ending} | {rate:.0f} | {slowdown:.2f} |")


if __name__ == "__main__":
    main()
