#!/usr/bin/env python3
"""Times the first token of three turns of a conversation, in Lockstep and in llama-server.

The first turn is cold, the second adds a message to it, and the third adds another after a
restart. Each time is that of a whole request for one token, once the model is loaded. After the
restart it includes reading the saved state, which the system will still have in memory.
"""

import argparse
import http.client
import json
import random
import socket
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parents[1] / "build"
TURNS = ["Cold", "Warm", "From disk"]
MESSAGE_TOKENS = 32
PAUSE_SECONDS = 0.5  # between turns, as someone types

Json = dict[str, Any]
Ask = Callable[[Json], Json]


@dataclass
class Setup:
    program: Path
    model: Path
    threads: int
    context: int
    folder: Path  # outlasts the restart


Start = Callable[[Setup], AbstractContextManager[Ask]]


@contextmanager
def lockstep(setup: Setup) -> Iterator[Ask]:
    command = [setup.program, setup.model, setup.threads, setup.context, setup.folder]
    pipe = subprocess.PIPE
    with subprocess.Popen(list(map(str, command)), stdin=pipe, stdout=pipe, text=True) as process:
        requests, results = process.stdin, process.stdout
        if requests is None or results is None or not results.readline():
            raise SystemExit(f"{setup.program} did not start")

        def ask(request: Json) -> Json:
            print(json.dumps(request), file=requests, flush=True)
            return json.loads(results.readline())

        yield ask


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def call(port: int, route: str, body: Json | None = None) -> Json:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST" if body else "GET", route, json.dumps(body) if body else None)
    response = connection.getresponse()
    if response.status != 200:
        raise ConnectionError(f"{route}: {response.read().decode()}")
    return json.load(response)


def wait_until_ready(process: subprocess.Popen[bytes], port: int) -> None:
    while process.poll() is None:
        try:
            call(port, "/health")
            return
        except ConnectionError:
            time.sleep(0.05)
    raise SystemExit("llama-server did not start")


@contextmanager
def llama_server(setup: Setup) -> Iterator[Ask]:
    port = free_port()
    command = [setup.program, "-m", setup.model, "-t", setup.threads, "-c", setup.context]
    command += ["-np", 1, "--port", port, "--slot-save-path", setup.folder]
    slot = {"filename": "slot"}
    to_restore = (setup.folder / slot["filename"]).exists()

    def ask(request: Json) -> Json:
        if to_restore:
            call(port, "/slots/0?action=restore", slot)
        return call(port, "/completion", request)

    nothing = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=nothing, stderr=nothing) as process:
        try:
            wait_until_ready(process, port)
            yield ask
            call(port, "/slots/0?action=save", slot)
        finally:
            process.terminate()


def converse(start: Start, setup: Setup, length: int) -> list[tuple[float, int]]:
    """For each turn, the milliseconds and the tokens evaluated."""
    draws = random.Random(1)
    prompt: list[int] = []
    turns = []
    for additions in ([length, MESSAGE_TOKENS], [MESSAGE_TOKENS]):
        with start(setup) as ask:
            for added in additions:
                time.sleep(PAUSE_SECONDS)
                prompt += [draws.randrange(300, 20_000) for _ in range(added)]
                began = time.perf_counter()
                result = ask({"prompt": prompt, "n_predict": 1, "temperature": 0})
                turns.append((1e3 * (time.perf_counter() - began), result["timings"]["prompt_n"]))
    return turns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files")
    parser.add_argument("--llama-server", type=Path, required=True)
    parser.add_argument("--lockstep", type=Path, default=BUILD / "bench_turns")
    parser.add_argument("--tokens", type=int, default=1024, help="in the first turn")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    engines: dict[str, tuple[Start, Path]] = {
        "Lockstep": (lockstep, arguments.lockstep),
        "llama.cpp": (llama_server, arguments.llama_server),
    }

    print(f"| Median ms (tokens evaluated) | {' | '.join(TURNS)} |")
    print("| --- " * (len(TURNS) + 1) + "|")
    for model in arguments.models:
        rounds = defaultdict(list)
        for _ in range(arguments.rounds):
            for name, (start, program) in engines.items():
                with tempfile.TemporaryDirectory() as folder:
                    context = 2 * (arguments.tokens + 2 * MESSAGE_TOKENS)
                    setup = Setup(program, model, arguments.threads, context, Path(folder))
                    rounds[name].append(converse(start, setup, arguments.tokens))
        for name, samples in rounds.items():
            medians = map(statistics.median_low, zip(*samples, strict=True))
            cells = " | ".join(f"{ms:.0f} ({tokens})" for ms, tokens in medians)
            print(f"| {model.stem}, {name} | {cells} |")


if __name__ == "__main__":
    main()
