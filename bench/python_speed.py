#!/usr/bin/env python3
"""Times one streamed answer from `lockstep run`, from the Python package, and from it with asyncio.

Each is a process that writes the answer to a pipe, and is timed alike by the reader, from the first
text to the last. They take turns, and a ratio is the median over the rounds. Drafting is off, so
that every step gives one token. Run it with a Python that has the package's dependencies.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROMPT = "Tell me a long story about a lighthouse."
START = """
import asyncio, sys, lockstep
model, threads, tokens, prompt = sys.argv[1:]
engine = lockstep.Engine(model, threads=int(threads))
answer = engine.chat(prompt, max_tokens=int(tokens), seed=1, ignore_eos=True, draft="off")
"""
SYNC = """
for chunk in answer:
    print(chunk.content, end="", flush=True)
"""
ASYNC = """
async def main():
    async for chunk in answer:
        print(chunk.content, end="", flush=True)
asyncio.run(main())
"""


def stream(command: list[object], env: dict[str, str]) -> tuple[bytes, float]:
    """The text, and the seconds from its first piece to its last."""
    text, times = b"", []
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=env) as run:
        assert run.stdout is not None
        while piece := os.read(run.stdout.fileno(), 1 << 16):
            text += piece
            if piece.strip():
                times.append(time.perf_counter())
    if run.returncode != 0:
        raise SystemExit(f"{command[0]} failed")
    return text.strip(), times[-1] - times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()

    env = os.environ | {
        "PYTHONPATH": str(ROOT / "python"),
        "LOCKSTEP_LIBRARY": str(args.build.resolve() / "liblockstep.so"),
    }
    flags = ["-m", args.model, "-t", args.threads, "-n", args.tokens, "--seed", 1, "--ignore-eos"]
    arguments = [args.model, args.threads, args.tokens, PROMPT]
    commands = {
        "cli": [args.build / "lockstep", "run", *flags, "--draft", "off", PROMPT],
        "python": [sys.executable, "-c", START + SYNC, *arguments],
        "asyncio": [sys.executable, "-c", START + ASYNC, *arguments],
    }

    ways, texts = list(commands), set()
    rates: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(args.rounds):
        for way in ways:
            text, seconds = stream(commands[way], env)
            texts.add(text)
            rates[way].append((args.tokens - 1) / seconds)
        ways.append(ways.pop(0))
    if len(texts) != 1:
        raise SystemExit("the answers differ")

    report = {}
    for way, found in rates.items():
        ratios = [rate / cli for rate, cli in zip(found, rates["cli"], strict=True)]
        report[way] = {
            "tokens_per_second": statistics.median(found),
            "ratio_to_cli": statistics.median(ratios),
            "ratio_range": [min(ratios), max(ratios)],
        }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
