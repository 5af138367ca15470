#!/usr/bin/env python3
"""Times Lockstep's server and llama-server in turns, under the same clients, and prints a table.

Each client streams chat completions, one after another. The rate is all the generated tokens over
the time from the first request to the last answer, so it includes reading the prompts. Every round
starts each server afresh, and every figure is the median over the rounds. A ratio is to the
faster of llama-server's two settings.
"""

import argparse
import http.client
import json
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from speculation_engines import LlamaServer

CONTEXT = 1024  # for each client
PEER = "llama-server"
# Open questions, so that there is little for a drafter to copy.
QUESTIONS = [
    "Explain in detail why the sky is blue by day and red at sunset.",
    "Write a short story about a lighthouse keeper who finds a map.",
    "Describe, step by step, how bread is made from flour and water.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "What were the main causes of the fall of the Roman Empire?",
    "Plan a three-day walking holiday for a family with two children.",
    "Compare trains and aeroplanes as ways to travel across a continent.",
    "Write a letter that asks a landlord to repair a leaking roof.",
    "How does a vaccine teach the immune system? Give a full answer.",
    "Give advice to someone who is learning to play the piano at forty.",
    "Explain how a hash table works and when it is a poor choice.",
    "Describe the life of a honey bee from egg to forager.",
    "Write a review of an imaginary restaurant that serves only soup.",
    "Why do prices rise when a central bank lowers its interest rate?",
    "Explain the rules of chess to someone who has never seen a board.",
    "Tell the history of the printing press and of what it changed.",
]


@dataclass
class Answer:
    tokens: int
    first_token_seconds: float


@contextmanager
def start_server(command: list[object]) -> Iterator[int]:
    """Gives the port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [str(word) for word in (*command, "--port", port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not LlamaServer(port).is_ready():
                if process.poll() is not None:
                    raise SystemExit(f"{' '.join(words)} failed")
                time.sleep(0.1)
            yield port
        finally:
            process.terminate()


def ask(port: int, question: str, max_tokens: int, seed: int) -> Answer:
    body = {
        "messages": [{"role": "user", "content": question}],
        "max_tokens": max_tokens,
        "temperature": 0.8,
        "seed": seed,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    connection = http.client.HTTPConnection("127.0.0.1", port)
    start = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", json.dumps(body))
    arrivals = [(time.perf_counter(), line) for line in connection.getresponse()]
    connection.close()
    events = [(at, json.loads(line[6:])) for at, line in arrivals if line.startswith(b"data: {")]
    first = next(at for at, event in events if event["choices"][0]["delta"].get("content"))
    return Answer(events[-1][1]["usage"]["completion_tokens"], first - start)


def measure(command: list[object], seed: int, arguments: argparse.Namespace) -> tuple[float, float]:
    """Tokens per second, and the median time to a first token."""
    questions = QUESTIONS[: arguments.requests]
    with start_server(command) as port, ThreadPoolExecutor(arguments.clients) as pool:
        ask(port, "Say hello.", 4, seed)
        start = time.perf_counter()
        answers = list(pool.map(lambda text: ask(port, text, arguments.tokens, seed), questions))
        seconds = time.perf_counter() - start
    waits = [answer.first_token_seconds for answer in answers]
    return sum(answer.tokens for answer in answers) / seconds, statistics.median(waits)


def server_commands(model: Path, arguments: argparse.Namespace) -> dict[str, list[object]]:
    shared = ["-m", model, "-t", arguments.threads, "-np", arguments.clients]
    ours = [arguments.lockstep, "serve", *shared, "-c", CONTEXT]
    peer = [arguments.llama_server, *shared, "-c", CONTEXT * arguments.clients]
    return {
        PEER: peer,
        f"{PEER} -fa off": [*peer, "-fa", "off"],
        "Lockstep": ours,
        "Lockstep --draft off": [*ours, "--draft", "off"],
    }


def print_rows(model: Path, arguments: argparse.Namespace) -> None:
    samples = defaultdict(list)
    for seed in range(arguments.rounds):
        for name, command in server_commands(model, arguments).items():
            samples[name].append(measure(command, seed, arguments))
            print(model.stem, name, samples[name][-1], file=sys.stderr)
    peers = [results for name, results in samples.items() if name.startswith(PEER)]
    peer_rate = max(statistics.median(rate for rate, _ in results) for results in peers)
    for name, results in samples.items():
        rates, waits = zip(*results, strict=True)
        rate = statistics.median(rates)
        print(
            f"| {model.stem} | {name} | {rate:.0f} ({min(rates):.0f} to {max(rates):.0f}) "
            f"| {rate / peer_rate:.2f} | {statistics.median(waits):.2f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files of chat models")
    parser.add_argument("--llama-server", type=Path, required=True, help="built for this machine")
    parser.add_argument(
        "--lockstep", type=Path, default=Path(__file__).parents[1] / "build/lockstep"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--requests", type=int, default=8, choices=range(1, len(QUESTIONS) + 1))
    parser.add_argument("--tokens", type=int, default=64, help="the most in one answer")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    print("| Model | Server | Tokens/s (range) | Ratio | First token, s |")
    print("| --- | --- | --- | --- | --- |")
    for model in arguments.models:
        print_rows(model, arguments)


if __name__ == "__main__":
    main()
