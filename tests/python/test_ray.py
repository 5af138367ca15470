"""`lockstep-ray` with two replicas on this machine. scripts/test-ray.sh runs these."""

import ipaddress
import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import openai
import pytest
from http_server import PATIENCE, Server, wait_for

if find_spec("ray") is None:
    pytest.skip("Ray is not installed; run scripts/test-ray.sh", allow_module_level=True)

import psutil

KEY = {"Authorization": "Bearer secret"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Cluster(Server):
    """The same client, for another command."""

    def __init__(self, model, home):
        port = free_port()
        env = {"HOME": str(home), "RAY_DEDUP_LOGS": "0"}
        command = [sys.executable, "-m", "lockstep.ray", "-m", model, "-c", 1024, "-t", 1]
        self.start([*command, "--port", port, "--api-key", "secret,other"], env)
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="secret", max_retries=0)

    def processes(self):
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def replicas(self):
        name = "ray::ServeReplica:lockstep:Replica"
        return [
            p for p in self.processes() if name in " ".join(p.as_dict(["cmdline"])["cmdline"] or [])
        ]


@pytest.fixture(scope="module")
def cluster(small_gguf, tmp_path_factory):
    with Cluster(small_gguf, tmp_path_factory.mktemp("home")) as running:
        yield running
        processes = running.processes()
    assert psutil.wait_procs(processes, PATIENCE)[1] == []


def ask(text):
    return [{"role": "user", "content": text}]


def test_a_conversation_stays_with_its_prefix(cluster):
    def turn(messages):
        raw = cluster.client.chat.completions.with_raw_response
        response = raw.create(model="m", messages=messages, max_tokens=4)
        return response.headers["X-Lockstep-Replica"], response.parse()

    used = set()
    for number in range(16):
        messages = ask(f"{number} is my favourite number.")
        replica, first = turn(messages)
        messages += [{"role": "assistant", "content": first.choices[0].message.content}]
        again, second = turn(messages + ask("Why?"))
        assert again == replica
        assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens
        used.add(replica)
    assert len(used) == 2


def test_holders_of_different_keys_share_no_cached_prefix(cluster):
    def cached(key):
        body = {"prompt": "A private text. " * 8, "max_tokens": 1}
        reply = cluster.request("/v1/completions", body, headers={"X-Api-Key": key})
        return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached(key) > 0 for key in ("secret", "secret", "other")] == [False, True, False]


def test_what_it_refuses(cluster):
    def status(path, body=None, **headers):
        reply = cluster.request(path, body, headers=headers)
        assert reply.status == 200 or reply.json()["error"]["message"]
        return reply.status

    assert status("/health") == status("/v1/models", **KEY) == 200
    assert status("/v1/models") == status("/v1/models", Authorization="Bearer é") == 401
    assert status("/v1/models", Host="example.com", **KEY) == 403
    assert status("/v1/models", Origin="http://example.com", **KEY) == 403
    assert status("/v1/responses", {}, **KEY) == 404
    assert status("/v1/completions", **KEY) == 405
    assert status("/v1/completions", b"{", **KEY) == 400
    assert status("/v1/completions", {"prompt": "a " * 2000, "stream": True}, **KEY) == 400
    assert status("/v1/completions", b" " * ((32 << 20) + 1), **KEY) == 413


CONFIGURED = """
import signal, sys
from lockstep.ray._cluster import start_private_cluster

start_private_cluster(2)
from ray import serve
from lockstep.ray.app import Settings, build

model, port = sys.argv[1:]
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
serve.start(http_options={"port": int(port)})
serve.run(build(Settings(model=model, threads=1)))
print(f"listening on http://127.0.0.1:{port}", file=sys.stderr, flush=True)
while True:
    signal.pause()
"""


class Configured(Server):
    """The application as a config file builds it, with no flags to fill in its settings."""

    def __init__(self, model, home):
        self.start([sys.executable, "-c", CONFIGURED, model, free_port()], {"HOME": str(home)})


def test_a_config_files_application_checks_the_host_and_has_one_context(tiny, tmp_path):
    with Configured(tiny, tmp_path) as server:
        assert server.request("/v1/models", headers={"Host": "example.com"}).status == 403
        replies = [server.post("/v1/completions", prompt=str(n), max_tokens=1) for n in range(8)]
        assert {reply["replay"]["n_ctx"] for reply in replies} == {4096}


def test_every_socket_is_on_loopback(cluster):
    sockets = [found for process in cluster.processes() for found in process.net_connections()]
    assert cluster.port in {found.laddr.port for found in sockets}
    for found in sockets:
        for end in filter(None, [found.laddr, found.raddr]):
            assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback, found


def test_a_client_that_leaves_stops_its_replica(cluster):
    def busy():
        return sum(replica.cpu_percent(0.5) for replica in cluster.replicas()) > 25

    body = {"prompt": "a", "ignore_eos": True, "ctx_shift": True}
    for stream in (True, False):
        connection = cluster.begin("/v1/completions", body | {"stream": stream}, headers=KEY)
        wait_for(busy)
        connection.close()
        wait_for(lambda: not busy())


def test_killing_a_replica_loses_no_request_and_changes_no_text(cluster, serve, small_gguf):
    count = 12
    all_started = threading.Barrier(count + 1, timeout=PATIENCE)

    def request(number):
        story = f"Tell story number {number}."
        body = {"max_tokens": 96, "temperature": 1.0, "ignore_eos": True, "mirostat": number % 3}
        if number % 2:
            return "/v1/completions", body | {"prompt": story}
        return "/v1/chat/completions", body | {"messages": ask(story)}

    def read(number):
        path, body = request(number)
        response = cluster.begin(path, body | {"stream": True}, headers=KEY).getresponse()
        lines = [response.readline() for _ in range(8)]
        all_started.wait()
        *events, done = (b"".join(lines) + response.read()).decode().split("\n\n")[:-1]
        assert done == "data: [DONE]"
        events = [json.loads(event.removeprefix("data: ")) for event in events if event != ":"]
        return response.headers["X-Lockstep-Replica"], events

    with ThreadPoolExecutor(count) as pool:
        streams = pool.map(read, range(count))
        all_started.wait()
        victim = max(cluster.replicas(), key=lambda replica: replica.cpu_percent(0.05))
        victim.kill()
        streams = list(streams)

    alone = serve("-m", small_gguf, "-c", 1024, "--draft", "off")
    for number, (_, events) in enumerate(streams):
        path, body = request(number)
        expected = alone.stream(path, **body, seed=events[-1]["seed"])
        assert [e["choices"] for e in events] == [e["choices"] for e in expected]
        assert len({event["id"] for event in events}) == 1

    # Every stream that began on the victim was cut, and Ray starts another in its place.
    lost = cluster.log().count("lost its replica in mid-stream")
    names = [name for name, _ in streams]
    assert lost in map(names.count, names)
    print(f"{lost} of {count} streams were taken over")
    wait_for(lambda: len(cluster.replicas()) == 2)
