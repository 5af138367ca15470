"""Models on demand: which model answers, and when each is loaded and unloaded."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import DEFAULT_MODEL
from generating_routes import CHAT, ENDLESS, ROUTES, next_event
from http_server import Server, wait_for
from mock_hub import Hub, put_in_cache
from seeded_adapter import write_seeded_adapter

INSTALLED = {
    DEFAULT_MODEL: "models/llama",
    "acme/second": "models/qwen2",
    "acme/third": "models/qwen3",
    "acme/embedder": "embedders/bert",
    "acme/reranker": "embedders/bert-classifier",
}
FLAGS = ["-c", 256, "-t", 1, "--seed", 1]
ASK = {"prompt": "the kite", "n_predict": 8, "ignore_eos": True, "return_tokens": True}


def install(cache, fixtures, models=INSTALLED):
    for name, fixture in models.items():
        put_in_cache(cache, name, fixtures / fixture)
    # A download notes which files a repository does not have, and so how its model pools.
    for folder in cache.glob("*/snapshots/*"):
        if not (folder / "modules.json").exists():
            absent = folder.parents[1] / ".no_exist" / folder.name
            absent.mkdir(parents=True)
            (absent / "modules.json").touch()
    return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}


def snapshot(env, name):
    return next(Path(env["HF_HUB_CACHE"]).glob(f"models--{name.replace('/', '--')}/snapshots/*"))


@pytest.fixture
def env(fixtures, tmp_path):
    return install(tmp_path / "hub", fixtures)


@pytest.fixture(scope="module")
def shared_env(fixtures, tmp_path_factory):
    """With two models that cannot run."""
    spoiled = dict.fromkeys(["acme/broken", "acme/unsupported"], "models/llama")
    env = install(tmp_path_factory.mktemp("hub"), fixtures, INSTALLED | spoiled)
    (snapshot(env, "acme/broken") / "model.safetensors").write_bytes(b"not weights")
    config = {"model_type": "whisper", "architectures": ["WhisperModel"]}
    (snapshot(env, "acme/unsupported") / "config.json").write_text(json.dumps(config))
    return env


@pytest.fixture(scope="module")
def running(lockstep, shared_env):
    with Server(lockstep.path, *FLAGS, "--models-max", 2, env=shared_env) as server:
        yield server


@pytest.fixture
def server(running):
    """It has room for two models, and none is loaded."""
    running.wait_until(running=0)
    for name in loaded(running):
        running.post("/models/unload", model=name)
    wait_for(lambda: not loaded(running))
    return running


def statuses(server):
    return {model["id"]: model["status"] for model in server.get("/models")["data"]}


def loaded(server):
    return {name for name, status in statuses(server).items() if status["value"] == "loaded"}


def tokens(server, model, **fields):
    return server.post("/completion", model=model, **ASK | fields)["tokens"]


def in_queue(server):
    return server.metrics()['lockstep:queue_requests{task="generate"}']


def endless(model):
    return ASK | ENDLESS | {"model": model, "stream": True, "n_predict": -1}


def begin_stream(server, model):
    connection = server.begin("/completion", endless(model))
    response = connection.getresponse()
    next_event(response)
    return connection, response


def test_every_installed_model_is_listed_and_watching_loads_none(server):
    models = server.get("/v1/models")["data"]
    assert models[0]["id"] == DEFAULT_MODEL
    assert {model["id"]: model["task"] for model in models} == {
        **dict.fromkeys([DEFAULT_MODEL, "acme/second", "acme/third"], "generate"),
        "acme/embedder": "embed",
        "acme/reranker": "rerank",
        **dict.fromkeys(["acme/broken", "acme/unsupported"], ""),
    }
    assert server.get("/v1/models/acme/third")["meta"]["architecture"] == "qwen3"
    before = server.get("/props?model=acme%2Fsecond")
    before.pop("warnings")  # of the other files that this cache may lack
    assert server.get("/slots")[0]["n_ctx"] == 256
    assert server.get("/health") == {"status": "ok"}
    assert server.metrics()["lockstep:models_loaded"] == 0

    assert server.post("/models/load", model="second") == {"success": True}
    assert loaded(server) == {"acme/second"}
    assert server.get("/props?model=acme/second") == before | {"is_sleeping": False} != before


def test_a_name_gets_its_model_and_any_other_text_the_default(
    server, lockstep, shared_env, fixtures
):
    expected = {
        name: lockstep.json(
            "run", "-m", name, *FLAGS, "--request", "-", stdin=json.dumps(ASK), env=shared_env
        )
        for name in (DEFAULT_MODEL, "acme/second", "acme/second:Q4_0")
    }
    assert len({tuple(result["tokens"]) for result in expected.values()}) == 3
    for asked, answers in {
        "acme/second": "acme/second",
        "SECOND:latest": "acme/second",
        "hf.co/acme/second": "acme/second",
        "acme/second:q4_0": "acme/second:Q4_0",
        "": DEFAULT_MODEL,
        "gpt-4o": DEFAULT_MODEL,
        "acme/absent": DEFAULT_MODEL,
        "second:70b": DEFAULT_MODEL,
        "x" * 5000: DEFAULT_MODEL,
        str(fixtures / "models/qwen3"): DEFAULT_MODEL,
        "tests/fixtures/models/qwen3": DEFAULT_MODEL,
    }.items():
        result = server.post("/completion", model=asked, **ASK)
        assert (result["model"], result["tokens"]) == (answers, expected[answers]["tokens"]), asked
        assert result["replay"]["model"] == answers
    assert "not installed" in server.post("/completion", model="acme/absent", **ASK)["warnings"][0]
    for route in ROUTES:
        body = route.ask("the") | {"n_predict": 1, "keep_alive": "1h"}
        for asked, answers in ("third", "acme/third"), ("gpt-4o", DEFAULT_MODEL):
            reply = server.post(route.path, **body | {"model": asked})
            assert (reply["model"], reply.get("warnings")) == (answers, None)
    for path in "/models/load", "/models/unload":
        assert "not found" in server.refusal(path, 404, model="gpt-4o")


def test_embedders_and_rerankers_load_in_the_same_way(server):
    for asked in "acme/embedder", "text-embedding-3-small":
        assert server.post("/v1/embeddings", model=asked, input="the")["model"] == "acme/embedder"
    assert server.post("/v1/rerank", query="a", documents=["b"])["model"] == "acme/reranker"
    assert loaded(server) == {"acme/embedder", "acme/reranker"}
    assert "does not generate" in server.refusal(CHAT.path, **CHAT.ask("a"), model="acme/embedder")
    assert server.post("/v1/embeddings", model="second", input="the")["model"] == "acme/second"
    assert "cannot rerank" in server.refusal("/rerank", model="third", query="a", documents=["b"])
    assert "failed" not in statuses(server)["acme/third"]


def test_a_model_that_cannot_run_takes_no_other_s_place(server):
    for name in "acme/second", "acme/third":
        tokens(server, name)
    assert "model.safetensors" in server.refusal("/completion", 500, model="acme/broken", **ASK)
    assert "cannot load acme/unsupported" in server.refusal(
        "/completion", model="unsupported", **ASK
    )
    assert loaded(server) == {"acme/second", "acme/third"}
    failed = {name for name, status in statuses(server).items() if status.get("failed")}
    assert failed == {"acme/broken", "acme/unsupported"}
    assert server.get("/health") == {"status": "ok"}


def test_the_idle_model_that_was_used_longest_ago_makes_room(server):
    steps = []
    for name in "acme/second", "acme/third", "acme/second", DEFAULT_MODEL:
        tokens(server, name)
        steps.append(server.metrics()["llamacpp:n_decode_total"])
    assert loaded(server) == {"acme/second", DEFAULT_MODEL}
    assert steps == sorted(set(steps))  # A counter keeps the work of a model that has gone.


def test_keep_alive_says_how_long_an_idle_model_stays(server):
    for given, seconds in (None, 300), (90, 90), ("1h30m", 5400), ("2.5m", 150), ("120", 120):
        start = time.time()
        tokens(server, "acme/second", keep_alive=given)
        expires = statuses(server)["acme/second"]["expires_at"]
        assert start - 2 <= expires - seconds <= time.time() + 2
    for given in -1, "-1m", 1e300:
        tokens(server, "acme/second", keep_alive=given)
        assert statuses(server)["acme/second"]["expires_at"] is None
    for given in "soon", "5d", "m", "", True, [1]:
        assert "keep_alive is" in server.refusal("/completion", keep_alive=given, **ASK)

    tokens(server, "acme/second", keep_alive=0)
    assert loaded(server) == set()
    tokens(server, "acme/second", keep_alive="20ms")
    wait_for(lambda: server.metrics()["lockstep:models_loaded"] == 0)
    assert "not loaded" in server.refusal("/completion?autoload=false", **ASK)


def test_a_load_waits_for_busy_models_and_cuts_none(server):
    first, first_events = begin_stream(server, "acme/second")
    second, second_events = begin_stream(server, "acme/third")
    server.post("/models/unload", model="acme/third")
    assert [slot["is_processing"] for slot in server.get("/slots?model=third")[:2]] == [True, False]

    # A client that leaves while it waits leaves no load behind.
    waiting = server.begin("/completion", ASK)
    wait_for(lambda: statuses(server)[DEFAULT_MODEL]["value"] == "loading")
    waiting.close()
    wait_for(lambda: statuses(server)[DEFAULT_MODEL]["value"] == "unloaded")

    with ThreadPoolExecutor(2) as pool:
        wanted = pool.submit(tokens, server, DEFAULT_MODEL)
        wait_for(lambda: statuses(server)[DEFAULT_MODEL]["value"] == "loading")
        for _ in range(20):
            assert "error" not in next_event(first_events) | next_event(second_events)
        assert not wanted.done()
        second.close()
        assert len(wanted.result()) == 8
    assert loaded(server) == {"acme/second", DEFAULT_MODEL}
    assert "error" not in next_event(first_events)
    first.close()


def test_steady_requests_for_one_model_do_not_starve_another(serve, env):
    server = serve(*FLAGS, "--models-max", 1, env=env)
    stream = server.begin("/completion", endless("acme/second"))
    server.wait_until(running=1)
    with ThreadPoolExecutor(1) as pool:
        wanted = pool.submit(tokens, server, "acme/third")
        wait_for(lambda: statuses(server)["acme/third"]["value"] == "loading")
        # Each stream arrives before the last one leaves, so the model would never be idle.
        for _ in range(500):
            if statuses(server)["acme/third"]["value"] != "loading" or wanted.done():
                break
            newer = server.begin("/completion", endless("acme/second"))
            wait_for(lambda: in_queue(server) == 3 or wanted.done())
            stream.close()
            stream = newer
            wait_for(lambda: in_queue(server) < 3)
        else:
            pytest.fail("the other model never got its turn")
        assert len(wanted.result()) == 8
    assert "error" not in next_event(stream.getresponse())
    stream.close()


def test_a_request_that_waits_for_a_load_gets_new_files_or_a_404(serve, env, fixtures):
    server = serve(*FLAGS, "--models-max", 1, env=env)
    expected = tokens(server, "acme/second")

    def waits_during(change):
        stream, _ = begin_stream(server, DEFAULT_MODEL)
        waiting = server.begin("/completion", ASK | {"model": "third", "keep_alive": -1})
        wait_for(lambda: statuses(server)["acme/third"]["value"] == "loading")
        change()
        stream.close()
        response = waiting.getresponse()
        return response.status, json.load(response).get("tokens")

    def replace():
        shutil.rmtree(folder := snapshot(env, "acme/third"))
        shutil.copytree(fixtures / "models/qwen2", folder)

    def delete():
        assert server.request("/api/delete", {"model": "third"}, "DELETE").status == 200

    assert waits_during(replace) == (200, expected)
    assert waits_during(delete) == (404, None)


def test_a_deleted_model_finishes_its_requests_and_then_goes(serve, env):
    server = serve(*FLAGS, "--keep-alive", -1, env=env)
    stream, events = begin_stream(server, "acme/second:Q4_0")
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(
            lambda _: server.request("/api/delete", {"model": "second"}, "DELETE").status, range(4)
        )
    assert sorted(replies) == [200, 404, 404, 404]
    assert all("error" not in next_event(events) for _ in range(20))
    assert [model["name"] for model in server.get("/api/ps")["models"]] == ["acme/second:Q4_0"]
    stream.close()
    wait_for(lambda: server.metrics()["lockstep:models_loaded"] == 0)


def test_adapters_belong_to_the_default_or_to_a_section(serve, env, fixtures, tmp_path):
    owners = {DEFAULT_MODEL: "llama", "acme/third": "qwen3"}
    adapters = {
        name: write_seeded_adapter(tmp_path / family, fixtures / "models" / family, gain=1)
        for name, family in owners.items()
    }
    (tmp_path / "conf").write_text(f"[third]\nlora = {adapters['acme/third']}\n")
    flags = ["--lora", adapters[DEFAULT_MODEL], "--config", tmp_path / "conf", "--keep-alive", 0]
    server = serve(*FLAGS, *flags, env=env)
    for name, adapter in adapters.items():
        alone = serve("-m", name, *FLAGS, "--lora", adapter, env=env)
        base = tokens(server, name, lora=[{"id": 0, "scale": 0}])
        assert tokens(server, name) == tokens(alone, name) != base
        replay = server.post("/completion", model=f"{name}:Q4_0", **ASK)["replay"]
        assert [each["path"] for each in replay["lora"]] == [str(adapter)]
    assert "lora" not in server.post("/completion", model="second", **ASK)["replay"]
    chosen = [{"id": 0, "scale": 1}]
    assert "adapter" in server.refusal("/completion", model="second", lora=chosen, **ASK)


def test_a_folder_is_offered_as_it_is_at_each_moment(serve, lockstep, env, fixtures, tmp_path):
    folder = tmp_path / "моделі 2"
    shutil.copytree(fixtures / "models/llama", folder / "large")
    lockstep("convert", fixtures / "models/qwen2", folder / "small.gguf")
    cache = ["--cache-dir", tmp_path / "prefixes"]
    server = serve("--models-dir", folder, *FLAGS, *cache, "--alias", "house", env=env)
    assert list(statuses(server)) == ["house", "large"]
    assert server.post("/completion", model="acme/third", **ASK)["model"] == "house"
    assert "no model that can embed" in server.refusal("/v1/embeddings", 501, input="a")

    # A prefix outlasts its model's stay in memory.
    long = ASK | {"prompt": "the kite flew " * 8, "model": "large", "keep_alive": 0}
    first, second = server.post("/completion", **long), server.post("/completion", **long)
    assert first["tokens"] == second["tokens"]
    assert (first["timings"]["cache_n"], server.metrics()["lockstep:model_loads_total"]) == (0, 3)
    assert second["timings"]["cache_n"] > 8

    before = tokens(server, "small")
    lockstep("convert", fixtures / "models/qwen3", folder / "small.gguf")
    assert tokens(server, "small") != before
    assert server.metrics()["lockstep:models_loaded"] == 1
    (folder / "small.gguf").unlink()
    assert "not found" in server.refusal("/completion", 404, model="small", **ASK)
    assert server.post("/completion", **ASK)["model"] == "house"
    assert server.get("/props")["model_path"] == str(folder / "large")


def test_a_model_s_context_depends_on_the_budget_and_not_on_its_neighbours(serve, env):
    server = serve("-t", 1, "--models-memory", 64, "--fit-ctx", 256, env=env)
    for name in "acme/second", "acme/third":
        path = snapshot(env, name) / "config.json"
        path.write_text(
            json.dumps(json.loads(path.read_text()) | {"max_position_embeddings": 1 << 20})
        )

    def context_of(name):
        tokens(server, name)
        return server.get(f"/v1/models/{name}")["meta"]["n_ctx"]

    planned = server.get("/v1/models/acme/third")["meta"]["n_ctx"]
    assert 256 < context_of("acme/second") < 1 << 20
    assert context_of("acme/third") == planned
    metrics = server.metrics()
    assert (
        metrics["lockstep:models_planned_bytes"]
        <= metrics["lockstep:models_budget_bytes"]
        == 64 << 20
    )

    # This context is too long for the budget, and is not the embedder's.
    server = serve("-t", 1, "--models-memory", 64, "-c", 1 << 20, env=env)
    assert "--models-memory leaves 64 MiB" in server.refusal("/completion", **ASK)
    assert server.get("/props?model=embedder")["default_generation_settings"]["n_ctx"] < 1024
    assert server.post("/v1/embeddings", input="the")["model"] == "acme/embedder"


def test_with_one_model_the_name_of_another_is_not_found(serve, env):
    server = serve("-m", "acme/second", *FLAGS, env=env)
    assert statuses(server).keys() == {"acme/second"}
    for asked in "acme/third", "third", "acme/second:Q4_0":
        assert "is installed, but" in server.refusal("/completion", 404, model=asked, **ASK)
    for asked in "gpt-4o", "second", "hf.co/acme/second", "acme/absent":
        assert (
            server.post("/completion", model=asked, keep_alive=0, **ASK)["model"] == "acme/second"
        )
    assert "stays loaded" in server.post("/models/unload", model="second")["warnings"][0]
    assert loaded(server) == {"acme/second"}


def test_only_the_start_downloads(serve, tiny, fixtures, tmp_path):
    put_in_cache(tmp_path, "acme/second", fixtures / "models/qwen2")
    hub = Hub({path.name: path.read_bytes() for path in tiny.iterdir()})
    env = {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": hub.front.url, "HF_HUB_OFFLINE": "0"}
    try:
        # This hub lacks the usual default, which is asked for once and then done without.
        server = serve(*FLAGS, env=env)
        assert {path.split("/")[3] for _, path, _ in hub.front.requests} == {"ibm-granite"}
        assert "the smallest installed model is the default" in server.log()
        hub.front.requests.clear()
        for asked in "owner/model", "hf.co/owner/model", "acme/second", DEFAULT_MODEL:
            assert server.post("/completion", model=asked, **ASK)["model"] == "acme/second"
        assert hub.front.requests == []

        server = serve(*FLAGS, "--default-model", "owner/model", env=env)
        assert server.post("/completion", **ASK)["model"] == "owner/model"
    finally:
        hub.close()
