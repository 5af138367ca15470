"""Large responses take little memory, and running out of memory or threads is a 503."""

import contextlib
import json
import mmap
import os
import re
import resource
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from generating_routes import CHAT, COMPLETIONS, ENDLESS, MESSAGES, NATIVE, RESPONSES
from http_server import Server, parse_events, wait_for

MIB = 2**20
SHORT = {"prompt": "Hi", "n_predict": 4, "seed": 1}

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc and LD_PRELOAD"),
    pytest.mark.skipif(
        bool(os.environ.get("LOCKSTEP_SANITIZED")),
        reason="a sanitizer cannot run under ulimit -v, and has an allocator of its own",
    ),
]


class LimitedServer(Server):
    """Runs under `ulimit -v`, with 260 MiB."""

    def __init__(self, program, *flags):
        shell = ["bash", "-c", 'ulimit -v $((260 * 1024)) && exec "$@"', "bash"]
        self.start([*shell, program, "serve", "--port", "0", *flags], None)

    def memory(self, name):
        """A figure of /proc/PID/status, in bytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{name}:\s+(\d+)", status)[1]) * 1024

    def leave_room(self, size):
        """Lowers the limit to this many bytes more than are in use. None puts it back."""
        limit = 260 * MIB if size is None else self.memory("VmSize") + size
        resource.prlimit(self.process.pid, resource.RLIMIT_AS, (limit, 260 * MIB))


@pytest.fixture
def limited(lockstep, tiny):
    with LimitedServer(lockstep.path, "-m", tiny, "--embedding", tiny, "-t", 1) as server:
        yield server


def test_many_probabilities_fit_in_a_small_address_space(limited):
    body = {"prompt": "x", "max_tokens": 2000, "ignore_eos": True, "logprobs": 100}
    logprobs = limited.post("/v1/completions", **body)["choices"][0]["logprobs"]
    assert len(logprobs["tokens"]) == len(logprobs["top_logprobs"]) == 2000
    assert [len(position["top_logprobs"]) for position in logprobs["content"]] == [100] * 2000
    assert limited.post("/completion", **SHORT)["stop"]


# Each of these takes about 20 MiB or more as text.
PROBABLE = {"n_predict": 800, "ignore_eos": True, "n_probs": 279, "draft": "off"}
SCORED = {"prompt": [40] * 800, "n_predict": 1}
LARGE = {
    "completion": (NATIVE.path, NATIVE.ask("x") | PROBABLE),
    "completion streamed": (NATIVE.path, NATIVE.ask("x") | PROBABLE | {"stream": True}),
    "last event": (NATIVE.path, SCORED | {"prompt_logprobs": 279, "stream": True}),
    "echo": (COMPLETIONS.path, SCORED | {"echo": True, "logprobs": 279}),
    "chat": (CHAT.path, CHAT.ask("x") | PROBABLE),
    "chat streamed": (CHAT.path, CHAT.ask("x") | PROBABLE | {"stream": True}),
    "verbose": (CHAT.path, CHAT.ask("x") | PROBABLE | {"n_predict": 400, "verbose": True}),
    "responses": (RESPONSES.path, RESPONSES.ask("x") | PROBABLE | {"store": False}),
    "responses streamed": (
        RESPONSES.path,
        RESPONSES.ask("x") | PROBABLE | {"n_predict": 200, "store": False, "stream": True},
    ),
    "messages streamed": (MESSAGES.path, MESSAGES.ask("x") | PROBABLE | {"stream": True}),
    "choices": (NATIVE.path, SHORT | {"n": 400, "n_predict": 0, "prediction": [40] * 30_000}),
    "tokenize": ("/tokenize", {"content": "\x01 " * 500_000, "with_pieces": True}),
    "embedding": ("/embedding", {"content": [[40] * 30] * 1000, "pooling": "none"}),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_response_that_nobody_reads_yet_is_not_held_as_text(limited, name):
    path, body = LARGE[name]
    before = limited.memory("VmHWM")
    connection = limited.begin(path, body)
    counted = f'lockstep:responses_total{{route="{path}",status="200"}}'
    wait_for(lambda: any(path in sample for sample in limited.metrics()))
    assert counted in limited.metrics()
    text = connection.getresponse().read().decode()
    assert parse_events(text) if body.get("stream") else json.loads(text)
    assert len(text) > 14 * MIB and '"error":{' not in text
    assert limited.memory("VmHWM") - before < len(text)


def test_a_long_response_reaches_every_kind_of_client(limited):
    body = {"input": "x", "n_predict": 100, "ignore_eos": True, "top_logprobs": 200, "seed": 1}
    stored = limited.request(RESPONSES.path, body)
    assert stored.headers["Transfer-Encoding"] == "chunked"
    assert limited.request("/health").headers["Content-Length"] == "15"
    path = f"{RESPONSES.path}/{stored.json()['id']}"

    connection = limited.begin(path, method="HEAD")
    assert connection.getresponse().read() == b""
    connection.request("GET", path)
    assert connection.getresponse().read().decode() == stored.text
    with limited.socket() as old, old.makefile("rb") as stream:
        old.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        assert stream.read().decode().split("\r\n\r\n", 1)[1] == stored.text
    follows = limited.post(RESPONSES.path, previous_response_id=stored.json()["id"], n_predict=1)
    assert follows["usage"]["input_tokens"] > 50


def test_the_deepest_inputs_fit_the_smaller_stacks(lockstep, tiny):
    endless = "{% macro again() %}{{ [again()] }}{% endmacro %}{{ again() }}"
    schema = {"const": 1}
    for _ in range(120):
        schema = {"type": "array", "items": schema}
    with LimitedServer(lockstep.path, "-m", tiny, "-t", 1, "--chat-template", endless) as server:
        assert server.refusal(CHAT.path, **CHAT.ask("Hi"))
        nested = "(" * 120 + '"a"' + ")" * 120
        for fields in ({"json_schema": schema}, {"grammar": f"root ::= {nested}"}):
            assert server.post("/completion", **SHORT, **fields)["content"]


def test_no_room_for_a_thread_or_a_body_is_a_503(limited):
    limited.leave_room(MIB)  # which is less than a stack
    no_thread = limited.request("/completion", SHORT)
    limited.leave_room(8 * MIB)
    no_body = limited.request("/completion", b" " * (16 * MIB))
    no_values = limited.request("/detokenize", {"tokens": [0] * 500_000})
    for reply in (no_thread, no_body, no_values):
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert "out of memory" in reply.json()["error"]["message"]
    assert limited.post("/completion", **SHORT)["stop"]


def test_more_clients_than_there_is_memory_for_are_turned_away(limited):
    alone = limited.post("/completion", **SHORT)["content"]
    body = NATIVE.ask("Hi") | ENDLESS | {"stream": True}
    connections = [limited.begin(NATIVE.path, body) for _ in range(160)]
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda each: each.getresponse(), connections))
    statuses = [response.status for response in responses]
    assert set(statuses) == {200, 503} and statuses.count(200) >= 32
    for each in (*responses, *connections):
        each.close()
    wait_for(lambda: limited.request("/health").status == 200)
    limited.wait_until(running=0)
    assert limited.post("/completion", **SHORT)["content"] == alone


@pytest.fixture(scope="module")
def failing(lockstep, tiny, tmp_path_factory):
    """A server, and the two counts of failing_new.cpp."""
    folder = tmp_path_factory.mktemp("failing")
    source = Path(__file__).with_name("failing_new.cpp")
    subprocess.run(["c++", "-shared", "-fPIC", source, "-o", folder / "new.so"], check=True)
    (folder / "counts").write_bytes(bytes(16))
    env = {"LD_PRELOAD": str(folder / "new.so"), "FAILING_NEW": str(folder / "counts")}
    with (
        (folder / "counts").open("r+b") as file,
        mmap.mmap(file.fileno(), 0) as counts,
        Server(lockstep.path, "-m", tiny, "-t", 1, "-c", 64, env=env) as server,
    ):
        yield server, counts


def fail_allocations(counts, after=0, failures=0):
    counts[:] = struct.pack("qq", after, failures)


@pytest.mark.parametrize(
    ("route", "stream"),
    [(NATIVE, False), (CHAT, True), (RESPONSES, True), (MESSAGES, False)],
    ids=str,
)
def test_a_failed_allocation_anywhere_gives_the_answer_or_a_503(failing, route, stream):
    server, counts = failing
    fields = {"n_predict": 2, "seed": 1, "n_probs": 1}
    body = json.dumps(route.ask("Hi") | fields | {"stream": stream})
    expected = route.text(server, "Hi", stream, **fields)

    def attempt(after, failures):
        """Gives the number of allocations that it took, or None if the request was refused."""
        with contextlib.closing(server.begin("/health")) as connection:
            connection.getresponse().read()
            fail_allocations(counts, after, failures)
            connection.request("POST", route.path, body)
            response = connection.getresponse()
            text = response.read().decode()
        allocations = after - struct.unpack("qq", counts)[0]
        fail_allocations(counts)
        assert response.status in (200, 503), text
        objects = parse_events(text) if stream and response.status == 200 else [json.loads(text)]
        if errors := [each["error"] for each in objects if "error" in each]:
            assert "out of memory" in errors[0]["message"]
            return None
        assert (route.joined(objects) if stream else route.whole_text(*objects)) == expected
        return allocations

    total = attempt(2**40, 0)
    # The first and the last allocations are those of the connection. Three failures in a row also
    # fail the writing of the error.
    places = {*range(20), *range(0, total, total // 40), *range(total - 8, total)}
    assert None in [attempt(place, 1 + place % 2 * 2) for place in sorted(places)]
    assert route.text(server, "Hi", stream, **fields) == expected
    server.wait_until(running=0)


def test_a_client_for_whose_connection_there_is_no_memory_gets_a_503(failing):
    server, counts = failing
    # Asio keeps the state of a closed socket for the next one, so accepting that allocates nothing.
    server.get("/health")
    fail_allocations(counts, failures=2**40)
    reply = server.request("/health")
    fail_allocations(counts)
    assert (reply.status, reply.json()["error"]["message"]) == (503, "out of memory")
    assert server.post("/completion", **SHORT)["stop"]
