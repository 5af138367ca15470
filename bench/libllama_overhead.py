#!/usr/bin/env python3
"""What the engine adds to libllama's own time for decoding a token.

    bench/libllama_overhead.py MODEL.gguf [--threads N] [--peer FOLDER_OF_LLAMA_BENCH]

`added` sets the time between an answer's first and last tokens against the time that libllama's own
counters give for the same passes, so both come from one run. With --peer, `llama-bench`, which
samples nothing, takes turns with those runs as an outside check.
"""

import argparse
import json
import re
import statistics
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SAMPLERS = {"greedy": ["--temp", "0"], "default": ["--seed", "1"]}


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)


def engine_run(options: argparse.Namespace, sampler: list[str]) -> dict[str, float]:
    flags = ["-m", options.model, "-t", options.threads, "-n", options.tokens + 1, "-c", 1024]
    flags += ["--runner", "llama", "--draft", "off", "--ignore-eos", "--raw", "--json", "-v"]
    done = run(options.program, "run", *flags, *sampler, "Once upon a time")
    counted = re.search(r":  +eval time = *([\d.]+) ms / *(\d+) runs", done.stderr)
    assert counted and int(counted[2]) == options.tokens, done.stderr
    engine_ms = json.loads(done.stdout)["timings"]["predicted_ms"] / options.tokens
    libllama_ms = float(counted[1]) / options.tokens
    added = 100 * (engine_ms / libllama_ms - 1)
    return {"engine_ms": engine_ms, "libllama_ms": libllama_ms, "added_percent": added}


def peer_run(options: argparse.Namespace) -> dict[str, float]:
    flags = ["-m", options.model, "-t", options.threads, "-p", 0, "-n", options.tokens]
    done = run(options.peer / "llama-bench", *flags, "-fa", 1, "-r", 1, "-o", "json")
    return {"libllama_ms": 1000 / json.loads(done.stdout)[0]["avg_ts"]}


def summary(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--program", type=Path, default=ROOT / "build/lockstep")
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    runs: dict[str, list[dict[str, float]]] = {}
    for _ in range(options.repeats):
        for name, sampler in SAMPLERS.items():
            runs.setdefault(name, []).append(engine_run(options, sampler))
        if options.peer:
            runs.setdefault("llama-bench", []).append(peer_run(options))
    for name, rows in runs.items():
        figures = {key: summary([row[key] for row in rows]) for key in rows[0]}
        print(json.dumps({"run": name} | figures))


if __name__ == "__main__":
    main()
