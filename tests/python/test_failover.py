"""Taking over a response, between real engines but without Ray. test_ray.py has a cluster."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import replace

import pytest
import thinking_caller
import tiny_media
from http_server import parse_events

import lockstep as ls
from lockstep.ray._affinity import affinity_key
from lockstep.ray._failover import MAX_ATTEMPTS, ReplicaLost, relay
from lockstep.ray._fitting import shared_context_length, with_shared_context
from lockstep.ray._routes import PinnedRequest, Routes

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
STREAM = {"stream": True, "max_tokens": 12, "ignore_eos": True}
FULL = (None, None)


def replica(model, **options):
    return Routes("name", {"model": model, "threads": 1, "context_length": 256} | options, ["m"])


@pytest.fixture(scope="module")
def replicas(tiny):
    return replica(tiny), replica(tiny, threads=2, cache_bytes=0, context_length=512)


def pin(path, body):
    return PinnedRequest("POST", path, json.dumps(body).encode())


def receive(request, *lives):
    """Each life is FULL, or a replica and the number of events after which it dies, or None."""
    lives = iter(lives)

    async def attempt(request):
        routes, left = next(lives)
        if routes is None:
            raise ls.Error("the queue is full", "limit_exceeded")
        async with aclosing(routes.answer(request)) as parts:
            async for part in parts:
                events = [event + b"\n\n" for event in part.data.split(b"\n\n")[:-1]]
                for data in events or [part.data]:
                    if left == 0:
                        raise ReplicaLost
                    left = left and left - 1
                    yield replace(part, data=data)

    async def collect():
        return b"".join([part.data async for part in relay(request, attempt)]).decode()

    return asyncio.run(collect())


def essence(text):
    """All of a stream but its speed and the interleaving of its choices."""
    assert text.count("data: [DONE]") == 1 and text.endswith("data: [DONE]\n\n")
    events = [event for event in parse_events(text) if "prompt_progress" not in event]
    choices = sorted((c for e in events for c in e["choices"]), key=lambda choice: choice["index"])
    usages = [event["usage"] | {"prompt_tokens_details": 0} for event in events if "usage" in event]
    envelopes = {(event["id"], event["created"], event["model"]) for event in events}
    # A stream that is cut before its first event starts anew, with the next replica's context size.
    replays = {json.dumps(event["replay"] | {"n_ctx": 0}) for event in events if "replay" in event}
    warnings = {warning for event in events for warning in event.get("warnings", ())}
    seeds = {event["seed"] for event in events if "exact" in event}
    return choices, usages, envelopes, seeds, replays, warnings


def check_every_cut(request, first, second):
    whole = receive(request, (first, None))
    for cut in range(whole.count("\n\n")):
        assert essence(receive(request, (first, cut), (second, None))) == essence(whole), cut
    twice = receive(request, (first, 5), (second, 3), (first, None))
    assert essence(twice) == essence(whole)
    return whole


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, HELLO | {"stream_options": {"include_usage": True}, "return_progress": True}),
        (CHAT, HELLO | {"n": 2, "an_unknown_field": 1}),
        (CHAT, HELLO | {"n": 3, "mirostat": 2, "logprobs": True, "top_logprobs": 2}),
        (CHAT, HELLO | {"regex": "[a-zé東]{40}", "banned_strings": ["a"], "stop": ["éq"]}),
        (TEXT, {"prompt": ["a", "b c"], "echo": True, "return_tokens": True, "prediction": "x"}),
    ],
)
def test_a_sampled_stream_is_the_same_wherever_it_is_cut(replicas, path, body):
    whole = check_every_cut(pin(path, body | STREAM), *replicas)
    assert essence(receive(pin(path, body | STREAM), (replicas[0], None)))[0] != essence(whole)[0]


def test_so_are_reasoning_and_a_tool_call(scripted):
    model = scripted(*thinking_caller.SCRIPT)
    routes = replica(model, chat_template=thinking_caller.TEMPLATE, context_length=1024)
    function = {"name": "add", "parameters": thinking_caller.ADD_SCHEMA}
    body = HELLO | {"stream": True, "tools": [{"type": "function", "function": function}]}
    whole = check_every_cut(pin(CHAT, body), routes, routes)
    assert '"reasoning_content"' in whole and '"finish_reason":"tool_calls"' in whole


def test_so_is_an_answer_about_an_image(media_model):
    _, model, _, projector, *_ = media_model("llama", tiny_media.gemma3)
    first, second = (replica(model, mmproj=projector, threads=count) for count in (1, 2))
    content = [ls.image(tiny_media.png(tiny_media.pixels(1))), {"type": "text", "text": "what?"}]
    request = pin(CHAT, STREAM | {"messages": [{"role": "user", "content": content}]})
    whole = receive(request, (first, None))
    assert essence(receive(request, (first, 5), (second, None))) == essence(whole)
    assert parse_events(whole)[-1]["exact"]


def test_the_context_size_and_the_clock_stay_those_of_the_start(tiny):
    template = "{{ strftime_now('%Y') }}"
    small, large = (replica(tiny, chat_template=template, context_length=n) for n in (32, 64))
    request = replace(pin(CHAT, HELLO | STREAM | {"max_tokens": -1, "verbose": True}), time=0)
    resumed = receive(request, (small, 4), (large, None))
    assert essence(resumed) == essence(receive(request, (small, None)))
    assert parse_events(resumed)[-1]["replay"]["n_ctx"] == 32
    assert parse_events(resumed)[-1]["__verbose"]["prompt"].endswith("1970")
    with pytest.raises(ls.Error, match="could not take over: n_ctx is 64"):
        receive(request, (large, 4), (small, None))


def test_so_does_a_context_size_from_the_defaults(tiny):
    routes = replica(tiny, defaults={"n_ctx": 16})
    request = pin(TEXT, STREAM | {"prompt": "a", "max_tokens": 40})
    resumed = receive(request, (routes, 4), (routes, None))
    assert essence(resumed) == essence(receive(request, (routes, None)))


def test_replicas_on_one_machine_get_a_context_that_fits_them_all(tiny):
    options = {"model": tiny, "fit_margin_bytes": 0, "fit_min_context": 32}
    assert shared_context_length(options, 2) == 4096
    assert shared_context_length(options, 65536) == 32
    assert shared_context_length(options | {"context_length": 100}, 65536) == 100


def test_a_cluster_gives_its_replicas_one_context_size(tiny):
    options = {"model": tiny, "fit_margin_bytes": 0, "fit_min_context": 32}
    assert with_shared_context(options, 65536, None) == options | {"context_length": 4096}
    given = {"model": "is not read", "context_length": 100}
    assert with_shared_context(given, 2, 1) == given


def test_tenants_share_no_cached_prefix(replicas):
    def cached(tenant):
        request = pin(TEXT, {"prompt": "A private text. " * 8, "max_tokens": 1})
        response = json.loads(receive(replace(request, tenant=tenant), (replicas[0], None)))
        return response["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached(tenant) > 0 for tenant in "aabb"] == [False, True, False, True]


def test_a_whole_response_and_a_refusal_are_simply_repeated(replicas):
    request = pin(CHAT, HELLO | {"max_tokens": 12})
    direct = json.loads(receive(request, (replicas[0], None)))
    repeated = json.loads(receive(request, (replicas[0], 0), (replicas[1], None)))
    assert (repeated["id"], repeated["choices"]) == (direct["id"], direct["choices"])
    refused = receive(replace(request, body=b"{"), (replicas[0], 0), (replicas[1], None))
    assert json.loads(refused)["error"]["code"] == 400


def test_a_full_queue_refuses_a_new_request_and_delays_a_takeover(replicas):
    request, (first, second) = pin(CHAT, HELLO | STREAM), replicas
    resumed = receive(request, (first, 4), *[FULL] * MAX_ATTEMPTS, (second, None))
    assert essence(resumed) == essence(receive(request, (first, None)))
    with pytest.raises(ls.Error, match="full"):
        receive(request, FULL)


def test_another_answer_is_never_spliced_on(replicas, fixtures):
    request = pin(CHAT, HELLO | STREAM)
    with pytest.raises(ls.Error, match="another answer"):
        receive(request, (replicas[0], 8), (replica(fixtures / "models/qwen2"), None))
    with pytest.raises(ls.Error, match="died"):
        receive(request, *[(replicas[0], 2)] * MAX_ATTEMPTS)


def test_the_turns_of_a_conversation_share_a_key():
    def key(*texts, **fields):
        roles = ["system", "user", "assistant", "user"]
        messages = [{"role": r, "content": text} for r, text in zip(roles, texts, strict=False)]
        return affinity_key(json.dumps({"messages": messages, **fields}).encode())

    assert key("Be brief", "Hi") == key("Be brief", "Hi", "Hello", "Why?") != key("Be brief", "Ho")
    assert key("a", "b", prompt_cache_key="k") == key("c", "d", prompt_cache_key="k")
    long, longer = (json.dumps({"prompt": "a" * n}).encode() for n in (2000, 3000))
    assert affinity_key(long) == affinity_key(longer) != affinity_key(b'{"prompt": [1]}')
    assert all(map(affinity_key, [b"", b"\xff", b"[" * 10**5, b'{"messages": [1]}']))
