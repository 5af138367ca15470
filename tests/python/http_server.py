"""Starts `lockstep serve` on a free port of loopback, and speaks HTTP to it."""

import copy
import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

PATIENCE = 120  # seconds; only a hang takes this long


def wait_for(condition):
    """Gives the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def parse_events(text):
    """The JSON of each server-sent event. An event that has a name must have it as its type."""
    assert text.endswith("\n\n")
    events = []
    for block in text.split("\n\n")[:-1]:
        fields = dict(line.split(": ", 1) for line in block.split("\n") if line[0] != ":")
        if fields.get("data", "[DONE]") != "[DONE]":
            events.append(json.loads(fields["data"]))
            assert fields.get("event") == events[-1].get("type")
    return events


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        return json.loads(self.text)

    def error_message(self):
        """Ollama's error is the message itself."""
        error = self.json()["error"]
        return error if isinstance(error, str) else error["message"]


class Server:
    headers: ClassVar[dict] = {}  # for every request

    def __init__(self, program, *flags, env=None):
        self.start([program, "serve", "--port", "0", *flags], env)

    def start(self, command, env):
        self.folder = tempfile.TemporaryDirectory()
        self.log_path = Path(self.folder.name) / "log"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stderr=log,
                env=os.environ | (env or {}),
            )
        self.url, port = wait_for(self.find_address).groups()
        self.port = int(port)

    def find_address(self):
        assert self.process.poll() is None, self.log()
        return re.search(r"listening on (http://\S+:(\d+))\n", self.log())

    def log(self):
        return self.log_path.read_text()

    def stop(self):
        """It must end cleanly, which is also how a sanitizer's finding fails a test."""
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE) == 0, self.log()
        finally:
            self.process.kill()
            self.folder.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def with_key(self, key):
        """The same server, for a client that sends this API key."""
        client = copy.copy(self)
        client.headers = {"Authorization": f"Bearer {key}"}
        return client

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def begin(self, path, body=None, method=None, headers=None):
        """Sends a request and gives the connection. A body of bytes goes as it is."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        method = method or ("GET" if body is None else "POST")
        connection.request(method, path, data, self.headers | (headers or {}))
        return connection

    def request(self, *arguments, **options):
        connection = self.begin(*arguments, **options)
        try:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, path):
        reply = self.request(path)
        assert reply.status == 200, reply.text
        return reply.json()

    def post(self, path, **body):
        if path in ("/api/chat", "/api/generate"):  # which stream by default
            body = {"stream": False} | body
        reply = self.request(path, body)
        assert reply.status == 200, reply.text
        return reply.json()

    def stream(self, path, **body):
        reply = self.request(path, body | {"stream": True})
        kind = "application/x-ndjson" if path.startswith("/api/") else "text/event-stream"
        assert (reply.status, reply.headers["Content-Type"]) == (200, kind), reply
        if path.startswith("/api/"):
            return [json.loads(line) for line in reply.text.split("\n")[:-1]]
        return parse_events(reply.text)

    def refusal(self, path, status=400, **body):
        """The message of the error that the request must get."""
        reply = self.request(path, body)
        assert reply.status == status, reply.text
        return reply.error_message()

    def metrics(self):
        lines = self.request("/metrics").text.splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    def wait_until(self, running, waiting=0):
        def reached():
            now = self.metrics()
            engine = now["llamacpp:requests_processing"], now["llamacpp:requests_deferred"]
            held = now['lockstep:queue_requests{task="generate"}']
            return engine == (running, waiting) and held == running + waiting

        wait_for(reached)
