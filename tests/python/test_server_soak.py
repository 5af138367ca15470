"""Many clients at once, some of which leave or send nonsense. `--soak N` sets how many requests."""

import random
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from generating_routes import ENDLESS, ROUTES
from http_server import wait_for
from mock_hub import put_in_cache

CLIENTS = 32
WORDS = "the kite flew over red hills and then it fell into a quiet river".split()  # noqa: SIM905
EXTRAS = [
    {},
    {"temperature": 0},
    {"mirostat": 2},
    {"repeat_penalty": 1.3, "dry_multiplier": 0.8},
    {"stop": ["e", "th"]},
    {"json_schema": {"type": "array", "items": {"type": "integer"}}},
    {"regex": "(ab|cd)+"},
    {"n_probs": 3},
    {"banned_strings": ["a"]},
    {"prediction": "the kite flew"},
]
NONSENSE = [b"", b"{", b"[]", b"{}", b"\xff", b"[" * 999, b'{"prompt": [9999], "input": 1}']


def text_of(rng):
    """From few beginnings, so that requests share prefixes."""
    return " ".join(WORDS[: rng.randrange(1, len(WORDS))] + rng.choices(WORDS, k=rng.randrange(9)))


def answer(server, number, alone):
    """A request that depends on its number only. Alone, it has neither drafts nor the cache."""
    rng = random.Random(number)
    if number % 8 == 0:
        texts = [text_of(rng) for _ in range(rng.randrange(1, 4))]
        return server.post("/v1/embeddings", input=texts)["data"]
    route, stream = rng.choice(ROUTES), rng.random() < 0.5
    fields = rng.choice(EXTRAS) | {"seed": number, "n_predict": rng.randrange(1, 32)}
    fields["store"] = False  # stored responses would grow for longer than the soak lasts
    if alone:
        fields |= {"draft": "off", "cache_prompt": False}
    return route.text(server, text_of(rng), stream and not alone, **fields)


def misbehave(server, rng):
    route = rng.choice(ROUTES)
    kind = rng.choice(["nonsense", "too long", "half a request", "leaves", "leaves a stream"])
    if kind == "nonsense":
        assert server.request(route.path, rng.choice(NONSENSE)).status == 400
    elif kind == "too long":
        assert "256" in server.refusal(route.path, **route.ask("\x01" * 300))
    elif kind == "half a request":
        with server.socket() as connection:
            request = b"POST /completion HTTP/1.1\r\nContent-Length: 99\r\n\r\n{"
            connection.sendall(request[: rng.randrange(len(request) + 1)])
    else:
        body = route.ask(text_of(rng)[:40]) | ENDLESS | {"stream": kind != "leaves"}
        connection = server.begin(route.path, body)
        if body["stream"]:
            connection.getresponse().read(rng.randrange(600))
        connection.close()
    return kind


def usage(server):
    folder = Path(f"/proc/{server.process.pid}")
    status = (folder / "status").read_text()
    return {
        "MiB": int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024,
        "threads": len(list((folder / "task").iterdir())),
        "files": len(list((folder / "fd").iterdir())),
    }


def is_sanitized(server):
    """A sanitizer keeps freed memory, and finds leaks by itself."""
    return re.search(rb"__[at]san_init", Path(server.process.args[0]).read_bytes())


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="it reads memory use from /proc")
def test_every_answer_is_the_one_given_alone_and_memory_stays_flat(request, serve, tiny):
    # The caches are small, so that they are full early and growth after that is a leak.
    caches = ["--cache-ram", 2, "--shared-history", 1]
    server = serve("-m", tiny, "--embedding", tiny, "-c", 256, "-np", 8, "-t", 2, *caches)
    answers = {}

    def send(number):
        rng = random.Random(-number)
        if rng.random() < 0.3:
            return misbehave(server, rng)
        answers[number] = answer(server, number, alone=False)
        return "finished"

    count = request.config.getoption("--soak")
    kinds, samples = Counter(), []
    with ThreadPoolExecutor(CLIENTS) as pool:
        for fifth in range(5):
            kinds.update(pool.map(send, range(count * fifth // 5, count * (fifth + 1) // 5)))
            server.wait_until(running=0)
            samples.append(usage(server))
    print(dict(kinds), samples)

    assert len(kinds) == 6
    assert {number: answer(server, number, alone=True) for number in answers} == answers
    assert not any('status="500"' in name for name in server.metrics())
    end = usage(server)
    assert end["threads"] <= samples[0]["threads"] + 2 and end["files"] <= samples[0]["files"] + 2
    if not is_sanitized(server):
        assert samples[-1]["MiB"] - samples[1]["MiB"] < 8


MODELS = {"soak/first": "llama", "soak/second": "qwen3", "soak/third": "granite-hybrid"}
BUDGET_MIB = 44  # Each plans for more than a third of it, and less than half.


def models_request(number):
    """A request that depends on its number only."""
    rng = random.Random(number)
    body = {"model": rng.choice(list(MODELS)), "prompt": text_of(rng), "return_tokens": True}
    return body | rng.choice(EXTRAS) | {"seed": number, "n_predict": rng.randrange(1, 16)}


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="it reads memory use from /proc")
def test_three_models_take_turns_in_a_budget_for_two(request, serve, fixtures, tmp_path):
    cache, deleting = tmp_path / "hub", threading.Lock()
    cache.mkdir()

    def install(name):
        put_in_cache(tmp_path / "new", name, fixtures / "models" / MODELS[name])
        for repository in (tmp_path / "new").iterdir():
            repository.rename(cache / repository.name)

    for name in MODELS:
        install(name)
    env = {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}
    flags = ["-c", 256, "-t", 2, "--cache-ram", 2, "--shared-history", 1]
    budget = ["--models-memory", BUDGET_MIB, "--cache-dir", tmp_path / "prefixes"]
    server = serve(*flags, *budget, env=env)
    server.get("/models")
    empty = usage(server)
    answers, levels = {}, []

    def send(number):
        rng, body = random.Random(-number), models_request(number)
        name = {"model": body["model"]}
        kind = ["load", "unload", "leaves", "delete", *["asks"] * 8][number % 12]
        # A 404 is the due of whoever names a model while it is deleted.
        if kind == "delete":
            with deleting:
                assert server.request("/api/delete", name, "DELETE").status == 200
                install(body["model"])
        elif kind == "leaves":
            connection = server.begin(
                "/completion", body | ENDLESS | {"stream": True, "n_predict": -1}
            )
            if rng.random() < 0.5:
                connection.getresponse().read(rng.randrange(600))
            connection.close()
        elif kind == "asks":
            reply = server.request(
                "/completion", body | {"keep_alive": rng.choice([0, "5ms", 60, -1])}
            )
            assert reply.status in (200, 404), reply.text
            if reply.status == 200:
                answers[number] = reply.json()["model"], reply.json()["tokens"]
        else:
            reply = server.request(f"/models/{kind}", name)
            assert reply.status in (200, 404), reply.text
        metrics = server.metrics()
        levels.append((metrics["lockstep:models_loaded"], metrics["lockstep:models_planned_bytes"]))

    count = max(request.config.getoption("--soak") // 3, 60)
    with ThreadPoolExecutor(8) as pool:
        # The slower the loads, the more requests share one, and the more meet a deleted model.
        for first in range(0, 4 * count, count):
            list(pool.map(send, range(first, first + count)))
            server.wait_until(running=0)
            loads = server.metrics()["lockstep:model_loads_total"]
            if len(answers) > count // 3 and loads > count // 12:
                break
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024 - empty["MiB"]
    print(f"{len(answers)} answers, {loads:.0f} loads, at most {peak:.0f} MiB more than empty")

    assert len(answers) > count // 3 and loads > count // 12
    assert max(loaded for loaded, _ in levels) == 2
    assert max(planned for _, planned in levels) <= BUDGET_MIB << 20
    assert is_sanitized(server) or peak <= BUDGET_MIB
    for name in MODELS:
        server.post("/models/unload", model=name)
        alone = serve("-m", name, *flags, env=env)
        for number, given in answers.items():
            if (body := models_request(number))["model"] == name:
                result = alone.post("/completion", **body, draft="off", cache_prompt=False)
                assert given == (name, result["tokens"]), number
    wait_for(lambda: all(usage(server)[part] <= empty[part] for part in ("threads", "files")))
