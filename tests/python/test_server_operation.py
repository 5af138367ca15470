"""Limits, keys, clients that leave or stall, and shutting down."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from generating_routes import CHAT, ENDLESS, NATIVE, ROUTES, next_event
from http_server import PATIENCE, parse_events, wait_for

SHORT = {"prompt": "Hi", "n_predict": 8, "seed": 1}


def read_to_end(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read().decode()


def exchange(server, data):
    connection = server.socket()
    connection.sendall(data)
    return read_to_end(connection)


def statuses(text):
    return [int(status) for status in re.findall(r"HTTP/1.1 (\d+)", text)]


def start_endless(server, route=NATIVE, **fields):
    return server.begin(route.path, route.ask("Hi") | ENDLESS | fields)


def test_a_client_that_leaves_stops_its_work_and_no_other(serve, tiny):
    server = serve("-m", tiny, "-np", 2, "-t", 1)
    alone = server.post("/completion", **SHORT)["content"]
    stays = start_endless(server, stream=True)
    server.wait_until(running=1)
    for route in ROUTES:
        for stream in (False, True):
            running = start_endless(server, route, stream=stream)
            server.wait_until(running=2)
            queued = start_endless(server, route, stream=stream)
            server.wait_until(running=2, waiting=1)
            assert server.get("/health") == {"status": "ok"}
            queued.close()
            server.wait_until(running=2)
            running.close()
            server.wait_until(running=1)
    assert server.post("/completion", **SHORT)["content"] == alone
    assert not next_event(stays.getresponse())["stop"]
    stays.close()
    server.wait_until(running=0)


def test_a_long_prompt_stalls_no_stream_and_ends_when_its_client_leaves(serve, tiny):
    size = 400_000  # which would take many minutes
    server = serve("-m", tiny, "-c", size + 1, "-t", 1)
    long = server.begin("/completion", {"prompt": [40] * size})
    wait_for(lambda: server.metrics()["lockstep:evaluated_tokens_total"] > 0)
    assert server.stream("/completion", **SHORT)[-1]["stop"]
    server.wait_until(running=1)
    long.close()
    server.wait_until(running=0)
    assert server.metrics()["lockstep:evaluated_tokens_total"] < size / 2


def test_a_client_that_does_not_read_holds_no_slot(serve, tiny):
    server = serve("-m", tiny, "-np", 1, "--max-queue", 0, "-t", 1)
    body = {"prompt": "Hi", "n_predict": 400, "n_probs": 250, "ignore_eos": True, "stream": True}
    slow = server.begin("/completion", body)
    wait_for(lambda: server.metrics()["llamacpp:tokens_predicted_total"] == 400)
    server.wait_until(running=0)
    assert server.post("/completion", **SHORT)["stop"]
    events = parse_events(slow.getresponse().read().decode())
    assert sum(len(event["tokens"]) for event in events) == 400


def test_a_full_queue_answers_429_until_there_is_room(serve, tiny):
    server = serve("-m", tiny, "-np", 1, "--max-queue", 1, "-t", 1)
    first = start_endless(server)
    server.wait_until(running=1)
    second = server.begin("/completion", SHORT)
    server.wait_until(running=1, waiting=1)
    for route in ROUTES:
        reply = server.request(route.path, route.ask("Hi") | {"stream": True})
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert "queue is full" in reply.error_message()
        assert route.path.startswith("/api/") or reply.json()["error"]["type"] == "rate_limit_error"
    assert server.request("/slots?fail_on_no_slot=1").status == 503
    assert server.post("/tokenize", content="Hi")["tokens"]
    first.close()
    assert second.getresponse().status == 200


def test_a_stream_gets_pings_while_it_waits(serve, tiny):
    server = serve("-m", tiny, "-np", 1, "-t", 1, "--sse-ping-interval", 1)
    running = start_endless(server)
    server.wait_until(running=1)
    queued = server.begin("/completion", SHORT | {"stream": True}).getresponse()
    assert queued.read(3) == b":\n\n"
    running.close()
    assert parse_events(queued.read().decode())[-1]["stop"]


def test_timeouts(serve, tiny):
    server = serve("-m", tiny, "-np", 1, "-t", 1, "--timeout", 1, "--request-timeout", 2)
    idle, no_head, no_body = (server.socket() for _ in range(3))
    no_head.sendall(b"POST /completion HTTP/1.1\r\nHost: local")
    no_body.sendall(b"POST /completion HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
    running = start_endless(server, stream=True).getresponse()
    queued = start_endless(server)
    assert parse_events(running.read().decode())[-1]["error"]["type"] == "timeout_error"
    assert queued.getresponse().status == 504
    assert [statuses(read_to_end(each)) for each in (idle, no_head, no_body)] == [[], [408], [408]]


def test_sizes_past_the_limits_are_refused_by_name(serve, tiny, tiny_server):
    server = serve("-m", tiny, "--max-body-size", 1)
    assert "--max-body-size" in server.refusal("/completion", status=413, prompt="a" * 2**23)
    chunks = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
    chunks.request("POST", "/completion", (b" " * 2**16 for _ in range(32)))
    assert chunks.getresponse().status == 413
    assert server.request("/health", headers={"Cookie": "a" * 70_000}).status == 431
    assert "1024" in server.refusal("/completion", **dict.fromkeys(map(str, range(2000)), 0))
    many = b'{"tokens":[' + b"0," * 2**22 + b"0]}"
    assert "values" in tiny_server.request("/detokenize", many).json()["error"]["message"]


def test_http_as_other_clients_speak_it(tiny_server):
    body = json.dumps(SHORT | {"stream": True}).encode()
    post = b"POST /completion HTTP/1.%d\r\nContent-Length: %d\r\n"
    last = b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n"
    pipelined = post % (1, len(body)) + b"\r\n" + body + b"\r\nGET /absent HTTP/1.1\r\n\r\n" + last
    assert statuses(exchange(tiny_server, pipelined)) == [200, 404, 200]

    old = exchange(tiny_server, post % (0, len(body)) + b"\r\n" + body)
    assert parse_events(old.split("\r\n\r\n", 1)[1])[-1]["stop"]

    polite = tiny_server.socket()
    polite.sendall(post % (1, len(body)) + b"Expect: 100-continue\r\nConnection: close\r\n\r\n")
    assert statuses(polite.recv(100).decode()) == [100]
    for byte in body:
        polite.sendall(bytes([byte]))
    assert statuses(read_to_end(polite)) == [200]

    assert exchange(tiny_server, last.replace(b"GET", b"HEAD")).endswith("\r\n\r\n")
    assert statuses(exchange(tiny_server, b"\x16\x03\x01 hello\r\n\r\n")) == [400]
    wrong = tiny_server.request("/completion")
    assert (wrong.status, wrong.headers["Allow"]) == (405, "POST")
    assert tiny_server.request("/tokenize/?a=b", b'\xef\xbb\xbf{"content": "a"}\r\n').status == 200
    assert (
        tiny_server.request("/tokenize", b"x", headers={"Content-Encoding": "gzip"}).status == 415
    )


def test_keys_from_flags_files_and_the_environment(lockstep, serve, tiny, tmp_path):
    file = tmp_path / "keys"
    file.write_bytes(b"\xef\xbb\xbfone\r\n\r\n# comment\r\n  two \r\n")
    server = serve("-m", tiny, "--api-key-file", file, "--api-key", "three,four")

    def status(headers, path="/props"):
        return server.request(path, headers=headers).status

    for key in ("one", "two", "three", "four"):
        assert status({"Authorization": f"bearer {key}"}) == status({"X-Api-Key": key}) == 200
    for key in ("", "on", "onee", "ONE", "# comment", "three,four"):
        assert status({"Authorization": f"Bearer {key}"}) == status({"X-Api-Key": key}) == 401
    assert [status({}, path) for path in ("/health", "/", "/metrics", "/slots")] == [
        200,
        200,
        401,
        401,
    ]

    for name in ("LOCKSTEP_API_KEY", "LLAMA_API_KEY"):
        server = serve("-m", tiny, env={name: "five"})
        assert (status({}), status({"X-Api-Key": "five"})) == (401, 200)
    file.write_text("# none yet\n")
    assert "no API key" in lockstep("serve", "-m", tiny, "--api-key-file", file, status=1).stderr
    assert "empty" in lockstep("serve", "-m", tiny, "--api-key", "", status=2).stderr


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_key_file_gives_the_same_keys_whatever_its_line_ends(serve, tiny, tmp_path, end):
    file = tmp_path / "keys"
    file.write_bytes(end.join(["\ufeff# ours", "one", "", " \t", "two"]).encode())
    server = serve("-m", tiny, "--api-key-file", file)
    found = [server.with_key(key).request("/props").status for key in ("one", "two", "", "# ours")]
    assert found == [200, 200, 401, 401]


@pytest.mark.parametrize("blank", ["", " ", "\t\r\n", ","])
def test_a_blank_key_from_any_source_refuses_to_start(lockstep, tiny, tmp_path, blank):
    def refusal(*flags, status=1, **env):
        command = ["serve", "-m", tiny, "--port", 0, *flags]
        return lockstep(*command, env=env, status=status, timeout=PATIENCE).stderr

    for name in ("LOCKSTEP_API_KEY", "LLAMA_API_KEY"):
        assert f"{name} is set but empty" in refusal(**{name: blank})
    assert "LOCKSTEP_API_KEY" in refusal(LOCKSTEP_API_KEY=blank, LLAMA_API_KEY="key")
    assert "empty" in refusal("--api-key", blank, status=2)
    assert "empty" in refusal("--api-key", "key", "--metrics-key", blank, status=2)
    (tmp_path / "keys").write_text("\ufeff" + blank.strip(","))
    assert "no API key" in refusal("--api-key-file", tmp_path / "keys")


def test_a_flag_is_not_taken_for_a_missing_key(lockstep, tiny):
    for flag in ("--api-key", "--api-key="):
        command = ["serve", "-m", tiny, "--port", 0, flag, "--no-webui"]
        assert "--api-key" in lockstep(*command, status=2, timeout=PATIENCE).stderr


@pytest.mark.parametrize("job", [[], ["--embedding"]], ids=["generate", "embed"])
def test_a_changed_model_file_fails_health_and_is_not_the_clients_fault(serve, tiny_copy, job):
    server = serve("-m", tiny_copy, *job)
    path, body = ("/v1/embeddings", {"input": "Hi"}) if job else ("/completion", SHORT)
    server.post(path, **body)
    assert server.get("/health") == {"status": "ok"}
    with (tiny_copy / "model.safetensors").open("r+b") as file:
        start = file.seek(8 + int.from_bytes(file.read(8), "little"))
        weights = file.read()
        file.seek(start)
        file.write(weights[2:] + weights[:2])
    for health in ("/health", "/v1/health"):
        reply = server.request(health)
        assert reply.status == 503 and "has changed" in reply.json()["error"]["message"]
    assert "has changed" in server.refusal(path, status=500, **body, cache_prompt=False)


def test_other_sites_are_kept_out_unless_named(serve, tiny, tiny_server):
    def ask(server, **headers):
        return server.request("/tokenize", {"content": "a"}, headers=headers)

    for host in ("localhost", "LocalHost:1", "127.0.0.1:1", "[::1]:1", "[::1]"):
        assert ask(tiny_server, Host=host).status == 200
    for host in ("site.test", "localhost.site.test", "127.0.0.1.site.test:1"):
        assert ask(tiny_server, Host=host).status == 403
    for origin in ("http://site.test", "null", "http://127.0.0.1:1"):
        assert ask(tiny_server, Origin=origin).status == 403
    own = ask(tiny_server, Origin=tiny_server.url)
    assert own.status == 200 and "Access-Control-Allow-Origin" not in own.headers

    server = serve("-m", tiny, "--allowed-hosts", "Site.test", "--cors-origins", "http://app.test")
    assert ask(server, Host="site.test:8").status == 200
    assert ask(server, Origin="http://other.test").status == 403
    preflight = {"Origin": "http://app.test", "Access-Control-Request-Headers": "x-api-key"}
    reply = server.request(CHAT.path, method="OPTIONS", headers=preflight)
    assert (reply.status, reply.headers["Access-Control-Allow-Headers"]) == (204, "x-api-key")
    stream = server.request("/completion", SHORT | {"stream": True}, headers=preflight)
    assert stream.headers["Access-Control-Allow-Origin"] == "http://app.test"


def test_the_preflight_of_an_installed_program_passes(tiny_server):
    def preflight(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        return tiny_server.request(CHAT.path, method="OPTIONS", headers=headers)

    for origin in ("app://obsidian.md", "tauri://localhost", "http://tauri.localhost"):
        sent = tiny_server.request("/tokenize", {"content": "a"}, headers={"Origin": origin})
        for reply, status in ((preflight(origin), 204), (sent, 200)):
            assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, origin)
    for origin in ("chrome-extension://abc", "ipfs://abc", "null", "http://tauri.localhost.test"):
        reply = preflight(origin)
        assert reply.status == 403 and "--cors-origins" in reply.text
        assert "Access-Control-Allow-Origin" not in reply.headers


def test_a_prefix_goes_before_every_route(serve, tiny):
    server = serve("-m", tiny, "--api-prefix", "/llm")
    found = [server.request(path).status for path in ("/llm/health", "/llm/", "/llm", "/health")]
    assert found == [200, 200, 308, 404]


def test_sigterm_lets_running_and_queued_requests_finish(serve, tiny):
    server = serve("-m", tiny, "-np", 1, "-t", 1, "--shutdown-timeout", PATIENCE)
    alone = server.post("/completion", **SHORT)["content"]
    running = start_endless(server)
    server.wait_until(running=1)
    with ThreadPoolExecutor(1) as pool, server.socket():
        queued = pool.submit(server.post, "/completion", **SHORT)
        server.wait_until(running=1, waiting=1)
        server.process.terminate()
        wait_for(lambda: server.request("/health").status == 503)
        late = server.request("/completion", SHORT)
        assert (late.status, late.headers["Retry-After"]) == (503, "1")
        running.close()
        assert queued.result()["content"] == alone
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("grace", [0, PATIENCE])
def test_the_deadline_or_a_second_signal_ends_streams_with_an_error(serve, tiny, grace):
    server = serve("-m", tiny, "-t", 1, "--shutdown-timeout", grace)
    response = start_endless(server, CHAT, stream=True).getresponse()
    with ThreadPoolExecutor(1) as pool:
        text = pool.submit(response.read)
        server.process.terminate()
        if grace:
            wait_for(lambda: server.request("/health").status == 503)
            server.process.send_signal(signal.SIGINT)
        assert parse_events(text.result().decode())[-1]["error"]["code"] == 503
    assert server.process.wait(PATIENCE) == 0


def test_a_taken_port_or_a_missing_model_fails_with_the_cause(
    lockstep, tiny, tiny_server, tmp_path
):
    taken = lockstep("serve", "-m", tiny, "--port", tiny_server.port, status=1)
    assert f"port {tiny_server.port}" in taken.stderr
    missing = lockstep("serve", "-m", tmp_path / "absent.gguf", "--port", 0, status=1)
    assert "absent.gguf" in missing.stderr


def test_the_answer_is_503_while_the_model_loads(lockstep, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(PATIENCE)
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "no_proxy": "*"}
        env |= {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
        command = [lockstep.path, "serve", "-m", "some/model", "--port", str(port)]
        with subprocess.Popen(command, env=os.environ | env) as process:
            try:
                with silent_hub.accept()[0]:
                    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
                    connection.request("GET", "/health")
                    reply = connection.getresponse()
                    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
                    assert json.load(reply)["error"]["message"] == "Loading model"
            finally:
                process.kill()
