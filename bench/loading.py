#!/usr/bin/env python3
"""Measures how long one model's stream stalls while the server loads and unloads another.

The first model streams without drafts all the while. A few times meanwhile, a request for one
token loads the second, which is then unloaded. The table has the longest gap between two events of
the stream in each phase, and its ratio to the median gap of the stream alone. Other flags go to the
server.
"""

import argparse
import http.client
import itertools
import json
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from serving import start_server

Span = tuple[float, float]
QUIET_SECONDS = 2.0
# If both models do not fit, the load waits for the stream to end.
PATIENCE_SECONDS = 300


def post(port: int, path: str, **body: object) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    connection.request("POST", path, json.dumps(body))
    response = connection.getresponse()
    if response.status != http.HTTPStatus.OK:
        raise SystemExit(response.read().decode())
    return response


def stream(response: http.client.HTTPResponse, times: list[float], stop: threading.Event) -> None:
    with response:
        for line in response:
            if stop.is_set():
                return
            if line.startswith(b"data:"):
                times.append(time.perf_counter())


def measure(port: int, rounds: int) -> tuple[list[float], dict[str, list[Span]]]:
    """Gives the times of the stream's events, and the spans of each phase."""
    # With return_tokens every token is an event, even one that is only a part of a character.
    endless = {"ignore_eos": True, "draft": "off", "stream": True, "return_tokens": True, "seed": 1}
    response = post(port, "/completion", model="streaming", prompt="Once upon a time", **endless)
    times: list[float] = []
    stop = threading.Event()
    reader = threading.Thread(target=stream, args=(response, times, stop))
    reader.start()
    phases: dict[str, list[Span]] = {"alone": [], "loading": [], "unloading": []}
    try:
        for _ in range(rounds):
            for phase, spans in phases.items():
                start = time.perf_counter()
                if phase == "loading":
                    post(port, "/completion", model="loading", prompt="Hello", n_predict=1).read()
                else:
                    if phase == "unloading":  # which goes on after its response
                        post(port, "/models/unload", model="loading").read()
                    time.sleep(QUIET_SECONDS)
                spans.append((start, time.perf_counter()))
        # A stall at the very end is a gap only once another event has come.
        end = time.perf_counter()
        while reader.is_alive() and (not times or times[-1] < end):
            time.sleep(0.01)
        if not reader.is_alive():
            raise SystemExit("the stream filled its context; give fewer --rounds")
    finally:
        stop.set()
        reader.join()
    return times, phases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("streaming", help="a model's path or name")
    parser.add_argument("loading", help="another")
    parser.add_argument("--program", default="build/lockstep")
    parser.add_argument("--rounds", type=int, default=3)
    arguments, flags = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as folder:
        for name in "streaming", "loading":
            pulled = [arguments.program, "pull", getattr(arguments, name)]
            path = Path(subprocess.check_output(pulled, text=True).strip()).absolute()
            Path(folder, name if path.is_dir() else f"{name}.gguf").symlink_to(path)
        with start_server([arguments.program, "serve", "--models-dir", folder, *flags]) as port:
            times, phases = measure(port, arguments.rounds)

    gaps = {
        phase: [b - a for a, b in itertools.pairwise(times) for s, e in spans if a < e and b > s]
        for phase, spans in phases.items()
    }
    usual = statistics.median(gaps["alone"])
    print("| Phase | Median gap | Longest gap | To the median alone |\n| --- | --- | --- | --- |")
    for phase, found in gaps.items():
        median, longest = statistics.median(found), max(found)
        print(
            f"| {phase} | {median * 1e3:.0f} ms | {longest * 1e3:.0f} ms | {longest / usual:.1f} |"
        )
    seconds = statistics.median(end - start for start, end in phases["loading"])
    print(f"\nA load and its token took {seconds:.1f} s.")


if __name__ == "__main__":
    main()
