#!/usr/bin/env python3
"""Times /v1/embeddings in `lockstep serve` and in llama-server, on the same GGUF files.

Both get the same requests, in alternate rounds, and must agree on the tokens and the vectors.
llama-server runs with several numbers of slots, and its best one for a workload counts.
"""

import argparse
import array
import base64
import math
import random
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from first_token import BUILD, Json, call, free_port, wait_until_ready

PROSE = Path(__file__).resolve().parents[1] / "tests/fixtures/prose.txt"
# More slots let it batch more inputs, and cost it attention over the whole batch.
PEER_SLOTS = [1, 4, 16]


@dataclass(frozen=True)
class Workload:
    name: str
    words: tuple[int, int]  # the fewest and the most in a text
    texts: int  # in a request
    requests: int
    clients: int


WORKLOADS = [
    Workload("Sentences, 64 a request", (5, 30), 64, 3, 1),
    Workload("Passages, 16 a request", (100, 300), 16, 1, 1),
    Workload("Queries, 8 clients", (4, 14), 1, 192, 8),
]


def make_requests(workload: Workload) -> list[Json]:
    draws = random.Random(1)
    words = PROSE.read_text().split()

    def text() -> str:
        return " ".join(draws.choices(words, k=draws.randint(*workload.words)))

    return [
        {"input": [text() for _ in range(workload.texts)], "encoding_format": "base64"}
        for _ in range(workload.requests)
    ]


@contextmanager
def serving(command: list[object]) -> Iterator[int]:
    port = free_port()
    words = [*map(str, command), "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until_ready(process, port)
            yield port
        finally:
            process.terminate()


def measure(port: int, workload: Workload) -> tuple[float, list[Json]]:
    """Tokens per second, and the answers."""
    requests = make_requests(workload)
    call(port, "/v1/embeddings", {"input": requests[0]["input"][:4]})
    with ThreadPoolExecutor(workload.clients) as clients:
        began = time.perf_counter()
        answers = list(clients.map(lambda body: call(port, "/v1/embeddings", body), requests))
        seconds = time.perf_counter() - began
    return sum(answer["usage"]["prompt_tokens"] for answer in answers) / seconds, answers


def check_agreement(ours: list[Json], theirs: list[Json]) -> None:
    for one, other in zip(ours, theirs, strict=True):
        if one["usage"]["prompt_tokens"] != other["usage"]["prompt_tokens"]:
            raise SystemExit(f"the tokens differ: {one['usage']} and {other['usage']}")
        for pair in zip(one["data"], other["data"], strict=True):
            a, b = (array.array("f", base64.b64decode(entry["embedding"])) for entry in pair)
            cosine = math.fsum(x * y for x, y in zip(a, b, strict=True))
            if not cosine > 0.98:
                raise SystemExit(f"the vectors differ: their cosine is {cosine}")


def compare(model: Path, arguments: argparse.Namespace) -> None:
    shared = ["-m", model, "-t", arguments.threads, "--embedding"]
    shared += ["--pooling", arguments.pooling] if arguments.pooling else []
    commands = {"Lockstep": [arguments.lockstep, "serve", *shared]}
    for slots in PEER_SLOTS:
        settings = ["-np", slots, "-c", 512 * slots, "-fa", "on", "--cache-ram", 0]
        commands[f"-np {slots}"] = [arguments.llama_server, *shared, *settings]

    rates: dict[Workload, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    first_answers: dict[Workload, list[Json]] = {}
    for _ in range(arguments.rounds):
        for name, command in commands.items():
            with serving(command) as port:
                for workload in WORKLOADS:
                    rate, answers = measure(port, workload)
                    rates[workload][name].append(rate)
                    check_agreement(first_answers.setdefault(workload, answers), answers)
    for workload, samples in rates.items():
        medians = {name: statistics.median(values) for name, values in samples.items()}
        ours = medians.pop("Lockstep")
        setting, theirs = max(medians.items(), key=lambda item: item[1])
        cells = f"{ours:,.0f} | {theirs:,.0f} (`{setting}`) | {ours / theirs:.2f}"
        print(f"| {model.stem} | {workload.name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files")
    parser.add_argument("--llama-server", type=Path, required=True)
    parser.add_argument("--lockstep", type=Path, default=BUILD / "lockstep")
    parser.add_argument("--pooling", help="for a model that states none")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Model | Workload | Lockstep, tokens/s | llama.cpp, tokens/s | Ratio |")
    print("| --- " * 5 + "|")
    for model in arguments.models:
        compare(model, arguments)


if __name__ == "__main__":
    main()
