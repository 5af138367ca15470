"""Ollama's client lists, pulls, loads, unloads and deletes models, and litellm's providers work."""

import datetime
import json
import os
import subprocess
import sys
from pathlib import Path

import ollama
import pytest
from http_server import Server, wait_for
from mock_hub import Hub, put_in_cache
from scripted_model import write_scripted_model
from thinking_caller import SCRIPT, TEMPLATE

HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = write_scripted_model(tmp_path_factory.mktemp("pulled") / "model", ["Pulled"])
    hub = Hub({path.name: path.read_bytes() for path in folder.iterdir()})
    yield hub
    hub.close()


@pytest.fixture(scope="module")
def variables(hub, fixtures, tmp_path_factory):
    """For a cache with three models, and the mock hub."""
    folder = tmp_path_factory.mktemp("installed")
    cache = folder / "cache"
    put_in_cache(cache, "test/Greeter-1B", write_scripted_model(folder / "a", ["Hello", " there"]))
    thinker = write_scripted_model(folder / "b", SCRIPT)
    (thinker / "chat_template.jinja").write_text(TEMPLATE)
    put_in_cache(cache, "test/thinker", thinker)
    put_in_cache(cache, "test/bert", fixtures / "embedders/bert")
    return {
        "HF_HUB_CACHE": str(cache),
        "HF_ENDPOINT": hub.front.url,
        "HF_HUB_OFFLINE": "0",
        "no_proxy": "*",
    }


@pytest.fixture(scope="module")
def server(lockstep, variables):
    flags = ["-t", 1, "-c", 2048, "--temp", 0, "--cors-origins", "https://friend.example"]
    flags += ["--default-model", "test/Greeter-1B"]
    with Server(lockstep.path, *flags, env=variables) as server:
        yield server


@pytest.fixture
def client(server):
    with ollama.Client(server.url) as client:
        yield client


def names(listing):
    return sorted(model.model for model in listing.models)


def refusal(ask):
    with pytest.raises(ollama.ResponseError) as raised:
        ask()
    return raised.value.status_code, raised.value.error


def test_models_are_listed_and_described_without_loading(server, client, fixtures):
    loads = server.metrics()["lockstep:model_loads_total"]
    listed = {model.model: model for model in client.list().models}
    assert sorted(listed) == ["test/Greeter-1B", "test/bert", "test/thinker"]
    greeter = listed["test/Greeter-1B"]
    assert len(greeter.digest) == 64 and greeter.size > 0 and greeter.modified_at.year > 2020
    details = greeter.details
    assert (details.format, details.family) == ("safetensors", "llama")
    assert (details.quantization_level, details.parameter_size) == ("Q8_0", "277K")

    shown = client.show("greeter:1b")
    config = json.loads((fixtures / "models/llama/config.json").read_text())
    assert shown.details == details and "<|im_start|>" in shown.template
    assert shown.modelinfo["llama.context_length"] == config["max_position_embeddings"]
    assert shown.parameters.split() == ["num_ctx", "2048", "temperature", "0"]
    capabilities = {name: client.show(name).capabilities for name in listed}
    assert capabilities == {
        "test/Greeter-1B": ["completion", "tools"],
        "test/thinker": ["completion", "tools", "thinking"],
        "test/bert": ["embedding"],
    }
    assert server.post("/api/show", name="test/bert")["details"]["family"] == "bert"
    assert refusal(lambda: client.show("llama3.2"))[0] == 404
    assert "model" in server.refusal("/api/show")
    assert server.metrics()["lockstep:model_loads_total"] == loads


def test_an_empty_request_loads_or_unloads(server, client):
    def minutes_left():
        now = datetime.datetime.now(datetime.timezone.utc)
        left = {model.model: model.expires_at - now for model in client.ps().models}
        return round(left["test/thinker"].total_seconds() / 60) if "test/thinker" in left else None

    for ask in (client.generate, client.chat):
        assert ask("thinker", keep_alive="1h30m").done_reason == "load"
        wait_for(lambda: minutes_left() == 90)
        [running] = [model for model in client.ps().models if model.model == "test/thinker"]
        assert running.context_length == 2048 and running.size > running.size_vram == 0
        assert ask("thinker:latest", keep_alive=-1).model == "test/thinker"
        wait_for(lambda: minutes_left() > 10**7)
        assert ask("thinker", keep_alive=0).done_reason == "unload"
        wait_for(lambda: minutes_left() is None)

    loads = server.metrics()["lockstep:model_loads_total"]
    assert client.generate("thinker", keep_alive=0).done_reason == "unload"
    assert refusal(lambda: client.generate("llama3.2", keep_alive=0))[0] == 404
    assert server.metrics()["lockstep:model_loads_total"] == loads
    answer = client.chat("thinker", HI, keep_alive=0)
    assert answer.message.thinking and answer.total_duration > answer.load_duration > 10**5
    wait_for(lambda: minutes_left() is None)
    assert client.embed("bert", "kite").model == "test/bert"


def test_a_model_is_pulled_used_and_deleted(server, client, hub):
    hub.front.requests.clear()
    assert client.chat("owner/model", HI).model == "test/Greeter-1B" and hub.front.requests == []
    steps = list(client.pull("hf.co/owner/model", stream=True))
    assert (steps[0].status, steps[-1].status) == ("pulling manifest", "success")
    assert steps[-2].completed == steps[-2].total > len(hub.files["model.safetensors"])
    assert len({step.digest for step in steps[1:-1]}) == 1
    assert client.chat("owner/model", HI).message.content == "Pulled"
    assert client.pull("owner/model").status == client.pull("greeter:1b").status == "success"

    assert client.delete("owner/model").status == "success"
    assert "owner/model" not in names(client.list())
    for ask in (client.delete, client.show, lambda name: client.chat(name, HI)):
        for name in ("owner/model", "Model:latest", "hf.co/owner/model:Q4_0"):
            assert refusal(lambda ask=ask, name=name: ask(name))[0] == 404

    status, message = refusal(lambda: next(client.pull("llama3.2", stream=True)))
    assert status == 404 and "Hugging Face" in message
    assert refusal(lambda: client.pull("owner/other"))[0] == 404

    hub.storage.fault = lambda request: request.reply(403) or True
    lines = server.request("/api/pull", {"model": "owner/model"}).text.splitlines()
    hub.storage.fault = None
    assert json.loads(lines[0])["status"] and "model.safetensors" in json.loads(lines[-1])["error"]
    assert "owner/model" not in names(client.list())


def test_pulling_and_deleting_need_loopback_or_a_key(server, serve, variables):
    def statuses(server, **headers):
        pull = server.request("/api/pull", {"model": "thinker"}, headers=headers)
        delete = server.request("/api/delete", {"model": "absent"}, "DELETE", headers)
        return pull.status, delete.status

    allowed, forbidden = (200, 404), (403, 403)
    assert statuses(server) == statuses(server, Origin=server.url) == allowed
    for origin in ("https://friend.example", "https://other.example", "null", "moz-extension://a"):
        assert statuses(server, Origin=origin) == forbidden
    for mark in ("X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Forwarded", "Via"):
        assert statuses(server, **{mark: "192.0.2.1"}) == forbidden
    assert statuses(serve("--host", "0.0.0.0", env=variables)) == forbidden
    locked = serve("--host", "0.0.0.0", "--api-key", "sesame", env=variables)
    assert statuses(locked) == (401, 401) and statuses(locked.with_key("sesame")) == allowed
    assert locked.request("/api/tags").json() == {"error": "Invalid API Key"}


def test_one_of_ollamas_blobs_is_served_through_a_link(lockstep, serve, scripted, tmp_path):
    blob = tmp_path / f"sha256-{'0' * 64}"
    lockstep("convert", scripted("Moved"), blob)
    (tmp_path / "models").mkdir()
    (tmp_path / "models/llama3.2.gguf").symlink_to(blob)
    client = ollama.Client(serve("--models-dir", tmp_path / "models").url)
    assert names(client.list()) == ["llama3.2"]
    assert client.show("llama3.2:latest").details.format == "gguf"
    assert client.generate("llama3.2:latest", "Hi").response == "Moved"
    assert refusal(lambda: client.delete("llama3.2"))[0] == 403 and blob.exists()


def test_litellms_providers(server):
    # Its own process keeps its slow import, its threads and its settings out of the other tests.
    settings = {"OLLAMA_API_BASE": server.url, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    program = Path(__file__).with_name("litellm_ollama.py")
    subprocess.run([sys.executable, program], env=os.environ | settings, check=True, timeout=300)
