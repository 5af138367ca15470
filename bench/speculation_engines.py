"""Lockstep and llama-server, as things that answer a task and say how long the answer took."""

import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from speculation_tasks import Task

Result = dict[str, Any]

# llama.cpp's settings to choose the best from. Some need a draft model or a trained drafter.
PEER_SETTINGS = {
    "none": "",
    "ngram-mod": "--spec-default",
    "ngram-cache": "--spec-type ngram-cache",
    "ngram-2": "--spec-type ngram-simple --spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 3",
    "ngram-3": "--spec-type ngram-simple --spec-ngram-simple-size-n 3 "
    "--spec-ngram-simple-size-m 7 --spec-draft-n-max 7",
    "ngram-6": "--spec-type ngram-simple --spec-ngram-simple-size-n 6 "
    "--spec-ngram-simple-size-m 15 --spec-draft-n-max 15",
    "draft": "--spec-type draft-simple -md {draft}",
    "eagle3": "--spec-type draft-eagle3 -md {draft}",
    "eagle3-1": "--spec-type draft-eagle3 -md {draft} --spec-draft-n-max 1",
    "eagle3-2": "--spec-type draft-eagle3 -md {draft} --spec-draft-n-max 2",
    "eagle3-sure": "--spec-type draft-eagle3 -md {draft} --spec-draft-p-min 0.5",
}


def request_for(task: Task, temperature: float) -> Result:
    return {
        "messages": [{"role": "user", "content": task.prompt}],
        "n_predict": task.max_tokens,
        "temperature": temperature,
        "seed": 1,
        "return_tokens": True,
    }


class Lockstep:
    """Speaks to build/bench_requests."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def run(self, requests: list[Result]) -> list[Result]:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(requests), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            raise SystemExit("bench_requests failed")
        return json.loads(line)


@contextmanager
def start_lockstep(*command: object) -> Iterator[Lockstep]:
    pipe = subprocess.PIPE
    with subprocess.Popen(list(map(str, command)), stdin=pipe, stdout=pipe, text=True) as process:
        yield Lockstep(process)


class LlamaServer:
    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"

    def call(self, route: str, body: Result | None = None) -> Result:
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(self.url + route, data)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    def is_ready(self) -> bool:
        try:
            return self.call("/health")["status"] == "ok"
        except OSError:
            return False

    def run(self, request: Result, prompt: list[int]) -> Result:
        """`prompt` is Lockstep's tokens, so that both engines continue the same text."""
        fields = {name: value for name, value in request.items() if name != "messages"}
        return self.call("/completion", fields | {"prompt": prompt})


@contextmanager
def start_llama_server(
    program: Path, model: Path, threads: int, flags: list[str]
) -> Iterator[LlamaServer]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "-m", model, "-t", threads, "-c", 4096, "-np", 1]
    command += ["--host", "127.0.0.1", "--port", port, *flags]
    nothing = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=nothing, stderr=nothing) as process:
        try:
            server = LlamaServer(port)
            while not server.is_ready():
                if process.poll() is not None:
                    raise SystemExit(f"llama-server failed to start with {flags}")
                time.sleep(0.1)
            yield server
        finally:
            process.terminate()
