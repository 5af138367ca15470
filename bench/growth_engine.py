#!/usr/bin/env python3
"""Measures how the engine's own work grows with many choices and with many files in --cache-dir.

The model is tiny by default, so that the engine's bookkeeping is not hidden by the arithmetic. The
first table gives the longest gap in a neighbour's stream while one request with many choices is
served. Its prompt is in the cache already. The second gives the cost of a short request beside a
full cache folder. The server's CPU time includes writing each request's file.
"""

import argparse
import itertools
import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests/python"))

from http_server import Server  # noqa: E402

ANSWER = {"n_predict": 4, "ignore_eos": True, "seed": 1}
ENDLESS = {"n_predict": -1, "ignore_eos": True, "n_ctx": 256, "ctx_shift": True, "stream": True}
DISTINCT_FILES = 20
TIMED_REQUESTS = 20


def random_prompt(length: int, seed: int) -> list[int]:
    return random.Random(seed).choices(range(10, 250), k=length)


def cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(server: Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def print_choices_row(server: Server, prompt: list[int], choices: int) -> None:
    neighbour = server.begin("/completion", {"prompt": random_prompt(8, 0), **ENDLESS})
    lines = neighbour.getresponse()
    assert lines.status == 200, lines.read()
    arrivals = [time.perf_counter()]
    with ThreadPoolExecutor(1) as pool:
        crowd = pool.submit(server.post, "/v1/completions", prompt=prompt, n=choices, **ANSWER)
        while not crowd.done():
            assert lines.readline(), "the neighbour's stream has ended"
            arrivals.append(time.perf_counter())
        assert len(crowd.result()["choices"]) == choices
    neighbour.close()
    gap = max(later - earlier for earlier, later in itertools.pairwise(arrivals))
    seconds = arrivals[-1] - arrivals[0]
    print(
        f"| {len(prompt):,} | {choices:,} | {gap * 1000:,.0f} | {seconds:.2f} "
        f"| {peak_mib(server):,.0f} |",
        flush=True,
    )


def measure_choices(arguments: argparse.Namespace) -> None:
    print("| Prompt tokens | `n` | Neighbour's longest gap, ms | Request, s | Peak memory, MiB |")
    print("| --- | --- | --- | --- | --- |")
    for length in arguments.tokens:
        prompt = random_prompt(length, 1)
        flags = ["-m", arguments.model, "-t", arguments.threads, "-c", length + 256]
        with Server(arguments.lockstep, *flags) as server:
            server.post("/completion", prompt=prompt, **ANSWER)
            for choices in arguments.choices:
                print_choices_row(server, prompt, choices)


def measure_folder(arguments: argparse.Namespace) -> None:
    print("| Files | Start and first request, ms | Median request, ms | CPU for a request, ms |")
    print("| --- | --- | --- | --- |")
    seeds = itertools.count()

    def timed_request(server: Server) -> float:
        start = time.perf_counter()
        server.post("/completion", prompt=random_prompt(24, next(seeds)), **ANSWER)
        return time.perf_counter() - start

    for files in arguments.files:
        with tempfile.TemporaryDirectory() as folder:
            flags = ["-m", arguments.model, "-t", arguments.threads, "--cache-dir", folder]
            with Server(arguments.lockstep, *flags) as server:
                for _ in range(DISTINCT_FILES):
                    timed_request(server)
            # More names for the same files fill the folder far sooner than more requests would.
            originals = list(Path(folder).iterdir())
            for number in range(files - len(originals)):
                original = originals[number % len(originals)]
                os.link(original, original.with_stem(f"{original.stem[:-16]}{number:016x}"))

            start = time.perf_counter()
            with Server(arguments.lockstep, *flags) as server:
                timed_request(server)
                first = time.perf_counter() - start
                cpu_before = cpu_seconds(server)
                median = statistics.median(timed_request(server) for _ in range(TIMED_REQUESTS))
                cpu = (cpu_seconds(server) - cpu_before) / TIMED_REQUESTS
        print(
            f"| {files:,} | {first * 1000:,.0f} | {median * 1000:.1f} | {cpu * 1000:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep", type=Path, help="the program")
    parser.add_argument("--model", type=Path, default=ROOT / "tests/fixtures/models/llama")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--tokens", type=int, nargs="*", default=[3_000, 30_000])
    parser.add_argument("--choices", type=int, nargs="*", default=[100, 1_000])
    parser.add_argument("--files", type=int, nargs="*", default=[1_000, 10_000, 100_000])
    arguments = parser.parse_args()
    measure_choices(arguments)
    print()
    measure_folder(arguments)


if __name__ == "__main__":
    main()
