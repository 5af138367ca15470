#!/usr/bin/env python3
"""Measures what a server spends on a text far past its context, at 3 MB and at ten times that.

Each figure is from a fresh server and one request: the processor time that the request took, and
how far it raised the peak resident memory. Both include reading the request's JSON.
"""

import argparse
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests/python"))

from http_server import Server  # noqa: E402

FIXTURES = ROOT / "tests/fixtures"
Body = Callable[[str], dict[str, object]]

# Each case has the flag that loads its model, its route, and its request for a text.
CASES: dict[str, tuple[str, str, Body]] = {
    "raw": ("-m", "/completion", lambda text: {"prompt": text, "n_predict": 1}),
    "chat": (
        "-m",
        "/v1/chat/completions",
        lambda text: {"messages": [{"role": "user", "content": text}], "max_tokens": 1},
    ),
    "embed": ("--embedding", "/v1/embeddings", lambda text: {"input": text}),
    "embed, cut": ("--embedding", "/v1/embeddings", lambda text: {"input": text, "truncate": True}),
    "rerank": ("--rerank", "/rerank", lambda text: {"query": "a", "documents": [text]}),
    "count": (
        "-m",
        "/v1/messages/count_tokens",
        lambda text: {"messages": [{"role": "user", "content": text}]},
    ),
}


def spent(pid: int) -> tuple[float, float]:
    """The seconds of processor time and the peak resident MiB of a process so far."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    (peak,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), int(peak) / 1024


def measure(program: Path, flags: list[object], route: str, body: dict[str, object]) -> str:
    with Server(program, *flags, "-t", 1) as server:
        seconds, peak = spent(server.process.pid)
        status = server.request(route, body).status
        seconds_after, peak_after = spent(server.process.pid)
    return f"{status} | {seconds_after - seconds:.2f} | {peak_after - peak:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the lockstep program")
    parser.add_argument("--model", default=FIXTURES / "models/llama")
    parser.add_argument("--embedder", default=FIXTURES / "embedders/bert")
    parser.add_argument("--reranker", default=FIXTURES / "embedders/qwen3-reranker")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[3, 30])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    models = {
        "-m": [args.model, "-c", 4096],
        "--embedding": [args.embedder],
        "--rerank": [args.reranker],
    }
    units = {"prose": (FIXTURES / "prose.txt").read_text(), "one word": "q"}

    print("| Case | Text | MB | Status | Seconds | Peak MiB added |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in args.cases:
        flag, route, body = CASES[name]
        for kind, unit in units.items():
            for megabytes in args.megabytes:
                text = unit * (megabytes * 10**6 // len(unit))
                figures = measure(args.program, [flag, *models[flag]], route, body(text))
                print(f"| {name} | {kind} | {megabytes} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
