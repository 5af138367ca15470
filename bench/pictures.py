#!/usr/bin/env python3
"""Times the first token after a picture, in Lockstep and in llama-mtmd-cli, on the same two files.

Each time runs from when the model is loaded, and includes decoding and resizing the picture.
Lockstep's is that of a whole request to its server. A last run gives the longest pause in another
client's stream while the picture is read.
"""

import argparse
import base64
import http.client
import itertools
import json
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from serving import start_server

BUILD = Path(__file__).resolve().parents[1] / "build"
QUESTION = "What is in this picture?"
PEER_HAS_LOADED = b"This is an experimental CLI"


def post_chat(port: int, content: object, **fields: Any) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    body = {"messages": [{"role": "user", "content": content}], "temperature": 0, **fields}
    connection.request("POST", "/v1/chat/completions", json.dumps(body))
    response = connection.getresponse()
    if response.status != 200:
        raise SystemExit(response.read().decode())
    return response


def ask_about(port: int, picture: Path) -> tuple[float, int]:
    """Gives the seconds and the tokens of the prompt."""
    start = time.perf_counter()
    url = "data:image/jpeg;base64," + base64.b64encode(picture.read_bytes()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    usage = json.load(post_chat(port, parts, max_tokens=1))["usage"]
    return time.perf_counter() - start, usage["prompt_tokens"]


def lockstep(flags: argparse.Namespace) -> AbstractContextManager[int]:
    files = ["-m", flags.model, "--mmproj", flags.mmproj]
    return start_server([flags.lockstep, "serve", *files, "-t", flags.threads, "-c", 8192])


def time_peer(flags: argparse.Namespace) -> float:
    command = [flags.peer, "-m", flags.model, "--mmproj", flags.mmproj, "--image", flags.picture]
    command += ["-p", QUESTION, "-n", 1, "--temp", 0, "-t", flags.threads, "-c", 8192]
    pipe = subprocess.PIPE
    with subprocess.Popen(list(map(str, command)), stdout=pipe, stderr=pipe) as process:
        if not (process.stdout and process.stderr):
            raise SystemExit(f"{flags.peer} did not start")
        if not any(PEER_HAS_LOADED in line for line in process.stderr):
            raise SystemExit(f"{flags.peer} failed")
        start = time.perf_counter()
        while process.stdout.read(1).isspace():
            pass
        seconds = time.perf_counter() - start
        process.communicate()
    if process.returncode != 0:
        raise SystemExit(f"{flags.peer} failed")
    return seconds


def longest_pause(port: int, picture: Path) -> tuple[float, float]:
    """Gives the pause in a stream, and the seconds that the picture takes beside it."""
    # With drafts, a story that repeats itself would be over too soon.
    endless = {"ignore_eos": True, "max_tokens": 8000, "draft": "off"}
    stream = post_chat(port, "Tell a long story.", stream=True, **endless)
    stream.readline()
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(ask_about, port, picture)
        times = [time.perf_counter()]
        while not answer.done():
            if not stream.readline():
                raise SystemExit("the stream ended before the picture was read")
            times.append(time.perf_counter())
    stream.close()
    return max(later - earlier for earlier, later in itertools.pairwise(times)), answer.result()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "mmproj", "picture"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--peer", type=Path, required=True, help="llama-mtmd-cli")
    parser.add_argument("--lockstep", default=BUILD / "lockstep")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()

    ratios = []
    for _ in range(flags.rounds):
        with lockstep(flags) as port:
            ours, tokens = ask_about(port, flags.picture)
        theirs = time_peer(flags)
        ratios.append(theirs / ours)
        print(f"{tokens} tokens: Lockstep {ours:.2f} s, llama-mtmd-cli {theirs:.2f} s", flush=True)
    print(f"Lockstep is {statistics.median(ratios):.2f} times as fast")
    with lockstep(flags) as port:
        pause, seconds = longest_pause(port, flags.picture)
    print(f"Beside a stream it takes {seconds:.2f} s, and the longest pause is {pause:.3f} s")


if __name__ == "__main__":
    main()
