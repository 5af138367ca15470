"""The holders of different API keys share nothing that they can observe."""

import json

import pytest
from generating_routes import CHAT, ENDLESS, RESPONSES, ROUTES, next_event
from http_server import Server, parse_events, wait_for

from lockstep import Engine
from lockstep._abi import ffi, lib, to_json

KEYS = ["--api-key", "ann,bob", "--metrics-key", "operator"]
SECRET = "The code of the safe is 4 8 15 16 23 42, and the key is under the mat. " * 2
GREEDY = {"n_predict": 24, "temperature": 0, "ignore_eos": True}


@pytest.fixture(scope="module")
def server(lockstep, tiny):
    with Server(lockstep.path, "-m", tiny, "--embedding", tiny, "-t", 1, *KEYS) as server:
        yield server


@pytest.fixture
def ann(server):
    return server.with_key("ann")


@pytest.fixture
def bob(server):
    return server.with_key("bob")


@pytest.mark.parametrize("route", ROUTES, ids=str)
def test_the_cache_tells_nothing_of_anothers_prompt(ann, bob, route):
    def ask(client):
        response = client.post(route.path, **route.ask(f"{route} {SECRET}"), **GREEDY)
        return route.whole_text(response), response["timings"]

    text, first = ask(ann)
    again = ask(ann)[1]
    assert again["cache_n"] > len(SECRET) / 2
    other_text, other = ask(bob)
    assert other_text == text
    # Each has made the same requests before this one.
    assert other["cache_n"] == first["cache_n"]
    assert ask(bob)[1]["cache_n"] == again["cache_n"]


def test_a_key_is_the_same_tenant_in_either_header_and_after_a_restart(serve, tiny, tmp_path):
    def cached(server, **headers):
        reply = server.request("/completion", {"prompt": SECRET * 4} | GREEDY, headers=headers)
        return reply.json()["timings"]["cache_n"]

    flags = ["-m", tiny, "-t", 1, "--cache-dir", tmp_path / "cache"]
    first = serve(*flags, "--api-key", "ann")
    assert cached(first.with_key("ann")) == 0
    first.process.terminate()
    first.process.wait()
    second = serve(*flags, "--api-key", "bob,ann")
    assert cached(second.with_key("bob")) == 0
    assert cached(second, **{"X-Api-Key": "ann"}) > 0


def test_a_running_request_is_seen_and_controlled_by_its_owner_alone(ann, bob):
    idle = bob.get("/slots")
    connection = ann.begin(CHAT.path, CHAT.ask("Hi") | ENDLESS | {"stream": True, "seed": 987654})
    response = connection.getresponse()
    control = {"id": next_event(response)["id"], "action": "reasoning_end"}
    assert ann.get("/slots")[0]["params"]["seed"] == 987654
    assert bob.get("/slots") == idle and not any(slot["is_processing"] for slot in idle)
    assert not bob.post(CHAT.path + "/control", **control)["success"]
    assert ann.post(CHAT.path + "/control", **control)["success"]
    connection.close()
    ann.wait_until(running=0)


def test_a_stored_response_does_not_exist_for_another(ann, bob):
    stored = ann.post(RESPONSES.path, input=SECRET, **GREEDY)
    path = f"{RESPONSES.path}/{stored['id']}"
    follow_ups = [
        {"previous_response_id": stored["id"], "input": "Repeat that."},
        {"input": [{"type": "item_reference", "id": stored["output"][0]["id"]}]},
    ]

    def attempts(client):
        replies = [client.request(path)]
        for route in (RESPONSES.path, RESPONSES.path + "/input_tokens"):
            replies += [client.request(route, body | GREEDY) for body in follow_ups]
        replies.append(client.request(path, method="DELETE"))
        return [(reply.status, reply.text) for reply in replies]

    while_stored = attempts(bob)
    assert {status for status, _ in while_stored} == {404}
    assert {status for status, _ in attempts(ann)} == {200}
    assert attempts(bob) == while_stored


def test_metrics_count_a_holders_own_requests_and_a_metrics_key_sees_all(server, ann, bob):
    def work(client):
        return {name: value for name, value in client.metrics().items() if "/metrics" not in name}

    operator = server.with_key("operator")
    ann.wait_until(running=0)
    props = bob.request("/props").text
    before = [work(client) for client in (ann, bob, operator)]
    ann.post("/completion", prompt=SECRET * 2, **GREEDY)
    ann.post("/v1/embeddings", input=SECRET)
    ann.wait_until(running=0)
    assert work(bob) == before[1] and bob.request("/props").text == props
    name = "llamacpp:tokens_predicted_total"
    assert work(ann)[name] == before[0][name] + 24
    assert work(operator)[name] == before[2][name] + 24
    assert work(operator)["lockstep:kv_bytes"] > 0
    assert operator.request("/slots").status == operator.request("/completion", {}).status == 401


def test_the_only_key_sees_all_metrics(lockstep, serve, tiny):
    server = serve("-m", tiny, "--api-key", "ann").with_key("ann")
    server.post("/completion", prompt="Hi", **GREEDY)
    assert wait_for(lambda: server.metrics()["lockstep:evaluated_tokens_total"]) >= 24
    done = lockstep("serve", "-m", tiny, "--metrics-key", "operator", status=2)
    assert "--api-key" in done.stderr


@pytest.fixture
def exchange(tiny):
    """Gives each read of a response from the C ABI's service, which stores 16 KiB of responses."""

    def reads(tenant, path, **fields):
        body = json.dumps(fields).encode()
        request = [b"POST" if fields else b"GET", path.encode(), body, len(body)]
        started = lib.lockstep_exchange_start(service, *request, to_json({"tenant": tenant}))
        data, texts = ffi.new("char**"), []
        while lib.lockstep_exchange_next(started, -1, data, ffi.NULL) == lib.LOCKSTEP_OK:
            texts.append(ffi.string(data[0]).decode())
            lib.lockstep_free(data[0])
        lib.lockstep_exchange_free(started)
        return texts

    with Engine(model=tiny, threads=1) as engine:
        options = to_json({"stored_response_bytes": 2**14})
        service = lib.lockstep_service_create(engine._handle.pointer, ffi.NULL, ffi.NULL, options)
    yield reads
    lib.lockstep_service_free(service)


def test_tenants_of_the_c_abi_share_no_cache_and_evict_only_their_own_responses(exchange):
    def create(tenant):
        return json.loads(*exchange(tenant, RESPONSES.path, input=SECRET, n_predict=1))

    def is_found(tenant, response):
        return json.loads(*exchange(tenant, f"{RESPONSES.path}/{response['id']}")) == response

    responses = [create(tenant) for tenant in ("ann", "bob", None, "ann")]
    assert [each["timings"]["cache_n"] > 0 for each in responses] == [False, False, False, True]
    anns, bobs = responses[:2]
    assert is_found("ann", anns) and is_found("bob", bobs) and not is_found("bob", anns)
    kept = [is_found("bob", each) for each in [create("bob") for _ in range(20)]]
    assert kept == sorted(kept) and not kept[0] and kept[-2]  # The oldest make room.
    assert is_found("ann", anns) and not is_found("bob", bobs)


def test_the_c_abi_gives_a_large_response_whole_or_in_whole_events(exchange):
    body = RESPONSES.ask("Hi") | GREEDY | {"top_logprobs": 100}
    [whole] = exchange("ann", RESPONSES.path, **body)
    reads = exchange("ann", RESPONSES.path, **body, stream=True)
    events = [event for text in reads for event in parse_events(text)]
    # How many events one read holds depends on how far the writer has got.
    assert len(whole) > 2**17 and len(events) > GREEDY["n_predict"] // 2
    streamed = events[-1]["response"]["output"][0]["content"]
    assert streamed == json.loads(whole)["output"][0]["content"]


def test_the_c_abis_streams_escape_unicodes_line_separators(exchange):
    text = "a\x85b\u2028c\u2029"
    body = {"prompt": "a", "grammar": f'root ::= "{text}"', "n_predict": 32, "stream": True}
    stream = "".join(exchange("ann", "/completion", **body))
    events = [json.loads(line.removeprefix("data: ")) for line in stream.splitlines() if line]
    assert "".join(event["content"] for event in events) == text
