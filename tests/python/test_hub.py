"""`pull` and `list` against a mock hub, and beside the huggingface_hub package."""

import fcntl
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path

import pytest
from gguf_edit import rewrite_gguf
from mock_hub import Hub, etag, self_signed

WEIGHTS = random.Random(1).randbytes(300_000)
SETTINGS = {"config.json": b"{}", "tokenizer.json": b"{ }", "chat_template.jinja": b""}
FOLDER = SETTINGS | {"model.safetensors": WEIGHTS}
UNNEEDED = {"README.md": b"hello", "pytorch_model.bin": b"pickle", "old.safetensors": b"old"}
GGUFS = {
    "m-Q4_K_M.gguf": b"four",
    "big files/m-q8_0-00001-of-00002.gguf": b"eight",
    "big files/m-q8_0-00002-of-00002.gguf": b"more",
}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or "proxy" in name.lower():
            monkeypatch.delenv(name)
    hub = Hub(FOLDER | UNNEEDED)
    monkeypatch.setenv("HF_ENDPOINT", hub.front.url + "/")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "моделі 2"))
    yield hub
    hub.close()


@pytest.fixture
def repository(hub):
    return Path(os.environ["HF_HOME"]) / "hub/models--owner--model"


@pytest.fixture
def pull(lockstep, hub):
    return lambda quant="", **env: Path(
        lockstep("pull", "--update", "owner/model" + quant, env=env).stdout.strip()
    )


@pytest.fixture
def refusal(lockstep, hub):
    return lambda name="owner/model", **env: (
        lockstep("pull", "--update", name, env=env, status=1).stderr
    )


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def ranges(server):
    return [headers["Range"] for method, _, headers in server.requests if method == "GET"]


def partial_weights(repository):
    (repository / "blobs").mkdir(parents=True, exist_ok=True)
    return repository / f"blobs/{etag('model.safetensors', WEIGHTS)}.incomplete"


def reference(code, **env):
    """Runs in another process, since the package reads the environment once."""
    command = [sys.executable, "-c", f"import huggingface_hub as hf; {code}"]
    return subprocess.check_output(command, env=os.environ | env, text=True)


def test_fetches_only_what_is_needed_into_the_standard_layout(hub, pull, repository):
    folder = pull()
    assert folder == repository / "snapshots" / hub.commit
    assert contents(folder) == FOLDER
    assert (repository / "refs/main").read_text() == hub.commit
    for name, content in FOLDER.items():
        assert os.readlink(folder / name) == f"../../blobs/{etag(name, content)}"


def test_the_reference_reads_our_cache(pull):
    folder = pull()
    printed = reference(
        "print(hf.hf_hub_download('owner/model', 'model.safetensors'));"
        "cache = hf.scan_cache_dir(); print(cache.size_on_disk, cache.warnings)",
        HF_HUB_OFFLINE="1",
    )
    assert printed == f"{folder}/model.safetensors\n{sum(map(len, FOLDER.values()))} []\n"


def test_we_read_the_cache_of_the_reference(hub, pull):
    reference(f"[hf.hf_hub_download('owner/model', name) for name in {list(FOLDER)}]")
    hub.storage.requests.clear()
    assert contents(pull(HF_HUB_OFFLINE="1")) == FOLDER
    assert pull() == pull(HF_HUB_OFFLINE="1")
    assert hub.storage.requests == []


EMBEDDER = FOLDER | {"config.json": b'{"architectures": ["BertModel"]}'}
OPTIONAL = {
    "modules.json": b"[]",
    "1_Pooling/config.json": b"{  }",
    "generation_config.json": b"{   }",
}


@pytest.fixture
def find(lockstep, hub):
    """Finds the model as loading it would, without looking for a newer revision."""
    return lambda status=0, **env: lockstep("pull", "owner/model", env=env, status=status)


def test_completes_a_snapshot_that_another_tool_left_partial(hub, find):
    hub.files = EMBEDDER | OPTIONAL
    reference(f"[hf.hf_hub_download('owner/model', name) for name in {list(EMBEDDER)}]")
    assert "lacks" in (message := find(status=1, HF_HUB_OFFLINE="1").stderr)
    assert "modules.json" in message
    hub.storage.requests.clear()
    assert contents(Path(find().stdout.strip())) == hub.files
    assert hub.storage.requests == []
    hub.front.requests.clear()
    assert find().stderr == find(HF_HUB_OFFLINE="1").stderr == ""
    assert hub.front.requests == []


def test_fetches_the_dense_modules_that_a_cached_snapshot_lacks(lockstep, hub, pull, fixtures):
    """Release 0.1.0 fetched everything else."""
    hub.files = contents(fixtures / "embedders/xlm-roberta")
    folder = pull()
    expected = lockstep("embed", "-m", "owner/model", "a").stdout
    shutil.rmtree(folder / "2_Dense")
    assert lockstep("embed", "-m", "owner/model", "a").stdout == expected
    hub.front.requests.clear()
    lockstep("pull", "owner/model")
    assert hub.front.requests == []


def tiny_embedder(architectures):
    """The files of a tiny embedder that are not about its pooling."""
    folder = Path(__file__).parents[1] / "fixtures/embedders/bert"
    files = {name: (folder / name).read_bytes() for name in ("tokenizer.json", "model.safetensors")}
    config = json.loads((folder / "config.json").read_text()) | {"architectures": architectures}
    return files | {"config.json": json.dumps(config).encode()}


@pytest.mark.parametrize("architectures", [["BertForMaskedLM"], []])
def test_a_snapshot_of_unknown_pooling_embeds_only_with_a_chosen_one(lockstep, hub, architectures):
    hub.files = tiny_embedder(architectures)
    reference(f"[hf.hf_hub_download('owner/model', name) for name in {list(hub.files)}]")
    embed = ("embed", "-m", "owner/model", "a b")
    offline = {"HF_HUB_OFFLINE": "1"}
    assert "how the model pools" in lockstep(*embed, env=offline, status=1).stderr
    chosen = lockstep(*embed, "--pooling", "mean", env=offline).stdout
    assert lockstep(*embed).stdout == chosen


@pytest.mark.parametrize("architectures", [["BertModel"], ["BertForMaskedLM"]])
def test_a_snapshot_that_the_first_release_pulled_still_embeds_offline(
    lockstep, hub, pull, repository, architectures
):
    hub.files = tiny_embedder(architectures)
    pull()
    embed = ("embed", "-m", "owner/model", "a b")
    expected = lockstep(*embed).stdout
    shutil.rmtree(repository / ".no_exist")  # which that release did not write
    assert lockstep(*embed, env={"HF_HUB_OFFLINE": "1"}).stdout == expected


def test_says_so_when_it_cannot_ask_what_a_snapshot_lacks(hub, find):
    hub.files = FOLDER | OPTIONAL
    reference(f"[hf.hf_hub_download('owner/model', name) for name in {list(FOLDER)}]")
    assert "generation_config.json" in find(HF_HUB_OFFLINE="1").stderr
    hub.front.fault = lambda request: request.reply(401) or True
    assert "generation_config.json" in find().stderr


def test_completes_the_cached_revision_and_not_a_newer_one(hub, pull, find):
    hub.files = FOLDER | OPTIONAL
    folder = pull()
    (folder / "modules.json").unlink()
    old = {"sha": hub.commit, "siblings": [{"rfilename": name} for name in hub.files]}
    hub.front.fault = lambda r: (
        r.path.endswith(old["sha"]) and (r.reply(200, body=json.dumps(old).encode()) or True)
    )
    hub.files["special_tokens_map.json"] = b"{}"
    assert Path(find().stdout.strip()) == folder
    assert contents(folder) == FOLDER | OPTIONAL


def test_trusts_the_list_of_files_that_the_reference_keeps(hub, find, repository):
    reference(f"[hf.hf_hub_download('owner/model', name) for name in {list(FOLDER)}]")

    def record(names):
        entry = "hf._tree_cache.TreeCacheEntry(size=1, blob_id='0')"
        arguments = f"{str(repository)!r}, '{hub.commit}', dict.fromkeys({names}, {entry})"
        reference(f"import huggingface_hub._tree_cache as t; t.write_tree_cache({arguments})")

    record(list(FOLDER))
    assert find(HF_HUB_OFFLINE="1").stderr == ""
    record([*FOLDER, "generation_config.json"])
    assert "lacks generation_config.json," in find(status=1, HF_HUB_OFFLINE="1").stderr


def test_a_repository_with_an_adapter_is_refused(lockstep, hub, refusal):
    hub.files = FOLDER | {"adapter_config.json": b"{}", "adapter_model.safetensors": b"a"}
    assert "LoRA adapter" in refusal()
    assert hub.storage.requests == []
    reference(f"[hf.hf_hub_download('owner/model', name) for name in {list(FOLDER)}]")
    assert "LoRA adapter" in lockstep("run", "-m", "owner/model", "hi", status=1).stderr


@pytest.mark.parametrize("command", [["pull"], ["info", "-m"], ["embed", "a", "-m"]])
@pytest.mark.parametrize(
    "config, cause",
    [
        ({"model_type": "unheard_of"}, "owner/model: the architecture 'unheard_of'"),
        ({"model_type": "llama", "quantization_config": {"quant_method": "awq"}}, "awq"),
        ({"model_type": "llama", "logit_scale": 0.5}, "logit_scale"),
    ],
)
def test_an_unsupported_folder_is_refused_before_its_weights(lockstep, hub, command, config, cause):
    hub.files = FOLDER | {"config.json": json.dumps(config).encode()}
    message = lockstep(*command, "owner/model", status=1).stderr
    assert cause in message and "weights were not downloaded" in message
    assert hub.storage.requests == []
    assert "owner/model" not in lockstep("list").stdout


def test_so_is_one_whose_quantisation_has_a_file_of_its_own(hub, refusal):
    hub.files = FOLDER | {
        "config.json": b'{"model_type": "llama"}',
        "hf_quant_config.json": b'{"quantization": {"quant_algo": "W4A16_AWQ"}}',
    }
    assert "W4A16_AWQ" in refusal()
    assert hub.storage.requests == []


def test_so_is_one_in_shards_and_at_every_attempt(hub, refusal):
    index = json.dumps({"weight_map": {"a": "1.safetensors"}}).encode()
    hub.files = SETTINGS | {"model.safetensors.index.json": index, "1.safetensors": b"1"}
    hub.files["config.json"] = b'{"model_type": "unheard_of"}'
    assert "unheard_of" in refusal() and "unheard_of" in refusal()
    assert hub.storage.requests == []


@pytest.mark.parametrize(
    "model, file, setting",
    [
        ("models/llama", "config.json", {"hidden_act": "relu"}),
        ("models/llama", "config.json", {"rope_parameters": {"rope_type": "spiral"}}),
        ("embedders/bert", "config.json", {"position_embedding_type": "relative_key"}),
        ("embedders/xlm-roberta", "1_Pooling/config.json", {"pooling_mode": "weightedmean"}),
    ],
)
def test_a_familys_own_setting_is_refused_before_the_weights(
    hub, refusal, repository, fixtures, model, file, setting
):
    hub.files = contents(fixtures / model)
    hub.files[file] = json.dumps(json.loads(hub.files[file]) | setting).encode()
    message = refusal()
    assert next(iter(setting)) in message and "weights were not downloaded" in message
    assert not list(repository.glob("snapshots/*/model.safetensors"))


def test_no_supported_folder_is_refused_before_its_weights(lockstep, fixtures, tmp_path):
    """Each family sees its settings here without any tensors."""
    for config in [
        *fixtures.glob("models/*/config.json"),
        *fixtures.glob("embedders/*/config.json"),
        *fixtures.glob("audio/*/config.json"),
    ]:
        folder = tmp_path / config.parent.parent.name / config.parent.name
        shutil.copytree(config.parent, folder)
        for weights in folder.glob("model*.safetensors*"):
            weights.unlink()
        assert "has neither model.safetensors" in lockstep("info", "-m", folder, status=1).stderr


def test_an_unsupported_model_still_gives_its_tokenizer(lockstep, hub, tiny):
    hub.files = contents(tiny) | {"config.json": b'{"model_type": "unheard_of"}'}
    expected = lockstep("tokenize", "-m", tiny, "the cat").stdout
    assert lockstep("tokenize", "-m", "owner/model", "the cat").stdout == expected


LARGE_BYTES = 34 << 20  # a GGUF file is judged once 32 MiB of it have come


@pytest.fixture
def publish_gguf(lockstep, hub, tiny, tmp_path):
    """Puts a GGUF file on the hub: the tiny model with these keys, and zeros after it."""

    def publish(keys, name="m-Q8_0.gguf"):
        lockstep("convert", tiny, tmp_path / "tiny.gguf")
        path = rewrite_gguf(tmp_path / "tiny.gguf", tmp_path / "edited.gguf", keys)
        hub.files = {name: path.read_bytes().ljust(LARGE_BYTES, b"\0")}

    return publish


def largest_blob(repository):
    return max(path.stat().st_size for path in (repository / "blobs").iterdir())


@pytest.mark.parametrize(
    "keys, flags, cause",
    [
        ({"general.architecture": "unheard_of"}, [], "owner/model: the architecture 'unheard_of'"),
        ({"general.architecture": "mamba"}, ["--runner", "native"], "'mamba'"),
        ({"llama.rope.scaling.type": "spiral"}, ["--runner", "native"], "spiral"),
    ],
)
def test_an_unsupported_gguf_is_refused_by_its_header(
    lockstep, publish_gguf, repository, keys, flags, cause
):
    publish_gguf(keys)
    for _ in range(2):
        message = lockstep("info", "-m", "owner/model", *flags, status=1).stderr
        assert cause in message and "weights were not downloaded" in message
    assert largest_blob(repository) < LARGE_BYTES


def test_a_first_shard_is_judged_without_the_others(hub, publish_gguf, refusal):
    keys = {"general.architecture": "unheard_of", "split.no": 0, "split.count": 2}
    publish_gguf(keys, "m-00001-of-00002.gguf")
    hub.files["m-00002-of-00002.gguf"] = b"more"
    assert "unheard_of" in refusal()
    assert len(hub.storage.requests) == 1


def test_a_supported_gguf_is_downloaded_whole(lockstep, publish_gguf):
    publish_gguf({})
    assert lockstep.json("info", "-m", "owner/model")["file_bytes"] == LARGE_BYTES


def test_so_is_one_that_only_libllama_runs(libllama, publish_gguf, pull):
    publish_gguf({"general.architecture": "mamba"})
    assert pull().stat().st_size == LARGE_BYTES


def test_fetches_the_shards_that_the_index_names(hub, pull, refusal):
    index = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}).encode()
    shards = {"1.safetensors": b"1", "2.safetensors": b"2", "model.safetensors.index.json": index}
    hub.files = SETTINGS | shards | UNNEEDED
    assert contents(pull()) == SETTINGS | shards
    (pull() / "2.safetensors").resolve().unlink()
    assert "not in the cache" in refusal(HF_HUB_OFFLINE="1")
    assert contents(pull()) == SETTINGS | shards


def test_picks_a_gguf_and_lists_it(lockstep, hub, pull, refusal):
    hub.files = GGUFS | UNNEEDED
    assert list(contents(pull(":Q8_0").parent).values()) in (
        [b"eight", b"more"],
        [b"more", b"eight"],
    )
    assert "Q4_K_M" not in lockstep("list").stdout
    assert pull().name == "m-Q4_K_M.gguf"
    listing = lockstep("list").stdout
    assert "owner/model:Q4_K_M" in listing and "owner/model:Q8_0" in listing
    assert "choose from :Q8_0 :Q4_K_M" in refusal("owner/model:Q6_K")


@pytest.mark.parametrize("head", ["mtp-m", "MTP/mtp-m", "dflash-m", "EAGLE3-m", "dspark-m"])
def test_a_drafter_is_not_taken_for_the_model(hub, pull, refusal, head):
    hub.files = {"m-Q8_0.gguf": b"model", f"{head}-Q8_0.gguf": b"head", f"{head}-Q4_0.gguf": b"4"}
    assert "no GGUF file for Q4_0" in refusal("owner/model:Q4_0")
    assert pull(f":{head}-Q8_0").read_bytes() == b"head"
    assert pull(":Q8_0").read_bytes() == pull().read_bytes() == b"model"


def test_a_cached_model_needs_no_network(lockstep, hub, pull, fixtures):
    hub.files = {"m-F32.gguf": (fixtures / "formats/metadata.gguf").read_bytes()}
    path = pull()
    hub.front.requests.clear()
    assert str(path) in lockstep("run", "-m", "owner/model:f32", "hi", status=1).stderr
    assert pull(HF_HUB_OFFLINE="true") == path
    assert hub.front.requests == []
    hub.front.fault = lambda request: True
    assert pull() == path


def test_an_update_reuses_blobs_and_keeps_earlier_files(hub, pull):
    hub.files |= GGUFS
    old_folder, old_gguf = pull(), pull(":q4_k_m")
    hub.files["config.json"] = b'{"new": 1}'
    hub.storage.requests.clear()
    assert pull() != old_folder
    assert contents(pull(HF_HUB_OFFLINE="1"))["config.json"] == b'{"new": 1}'
    assert pull(":q4_k_m", HF_HUB_OFFLINE="1") == old_gguf
    assert hub.storage.requests == []


def test_a_cache_without_links_fetches_and_stores_each_file_once(
    lockstep, hub, pull, repository, monkeypatch
):
    monkeypatch.setenv("HF_HUB_DISABLE_SYMLINKS", "1")
    old = pull()
    hub.files["tokenizer.json"] = b"[ ]"
    hub.storage.requests.clear()
    new = pull()
    assert (contents(old), contents(new)) == (FOLDER, FOLDER | {"tokenizer.json": b"[ ]"})
    assert hub.storage.requests == []
    assert (new / "model.safetensors").samefile(old / "model.safetensors")
    assert not any(path.is_symlink() for path in repository.rglob("*"))
    assert contents(repository / "blobs") == {}
    printed = reference(
        "print(hf.hf_hub_download('owner/model', 'model.safetensors'))", HF_HUB_OFFLINE="1"
    )
    assert printed == f"{new}/model.safetensors\n"
    lockstep("rm", "owner/model")
    assert not repository.exists()


def test_a_cache_may_have_links_in_some_revisions(lockstep, hub, pull, repository):
    folders = []
    for revision, has_no_links in enumerate("0110"):
        hub.files["README.md"] = bytes([revision])
        folders.append(pull(HF_HUB_DISABLE_SYMLINKS=has_no_links))
    assert [contents(folder) for folder in folders] == [FOLDER] * 4
    assert len({(folder / "model.safetensors").stat().st_ino for folder in folders}) == 1
    lockstep("rm", "owner/model")
    assert not repository.exists()


def test_a_failed_update_keeps_the_old_model(hub, pull, refusal):
    old = pull()
    hub.files["model.safetensors"] = b"newer"
    hub.storage.fault = lambda request: request.reply(400) or True
    assert "HTTP 400" in refusal()
    assert pull(HF_HUB_OFFLINE="1") == old


def test_resumes_when_the_connection_keeps_dropping(hub, pull):
    def drop(request):
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        part = {"Content-Range": f"bytes {start}-299999/300000"} if start else {}
        request.reply(206 if start else 200, part, WEIGHTS[start:][:50_000], len(WEIGHTS) - start)
        return True

    hub.storage.fault = drop
    assert contents(pull()) == FOLDER
    assert ranges(hub.storage) == [None, *(f"bytes={n}-" for n in range(50_000, 300_000, 50_000))]


@pytest.mark.parametrize(
    "left, expected",
    [
        (WEIGHTS[:1000], ["bytes=1000-"]),
        (WEIGHTS, []),
        (b"x" * 1000, ["bytes=1000-", None]),
        (WEIGHTS + b"x", [None]),
    ],
    ids=["part", "whole", "damaged", "too long"],
)
def test_goes_on_from_an_earlier_run(hub, pull, repository, left, expected):
    partial_weights(repository).write_bytes(left)
    assert contents(pull()) == FOLDER
    assert ranges(hub.storage) == expected
    assert not partial_weights(repository).exists()


def test_a_server_may_ignore_the_range(hub, pull, repository):
    partial_weights(repository).write_bytes(WEIGHTS[:1000])
    hub.storage.fault = lambda request: request.reply(200, body=WEIGHTS) or True
    assert contents(pull()) == FOLDER


def test_retries_a_busy_or_silent_server(hub, pull):
    faults = [lambda r: r.reply(503), lambda r: r.reply(429), lambda r: time.sleep(8)]
    hub.storage.fault = lambda request: faults and (faults.pop(0)(request) or True)
    assert contents(pull(HF_HUB_DOWNLOAD_TIMEOUT=1)) == FOLDER


def limit_rate(server, is_limited, headers):
    """Answers the first such request with a 429, and gives the list of when each of them came."""
    times = []

    def fault(request):
        if is_limited(request):
            times.append(time.monotonic())
            return len(times) == 1 and (request.reply(429, headers) or True)

    server.fault = fault
    return times


def test_waits_as_long_as_a_rate_limit_asks(lockstep, hub):
    listing = limit_rate(hub.front, lambda r: "revision" in r.path, {"Retry-After": "1"})
    weights = limit_rate(hub.storage, lambda r: True, {"RateLimit": '"resolvers";r=0;t=1'})
    done = lockstep("pull", "owner/model")
    assert contents(Path(done.stdout.strip())) == FOLDER
    assert done.stderr.count("waiting 1 s") == 2
    assert all(second - first >= 1 for first, second in (listing, weights))


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "601"},
        {"Retry-After": "9" * 19},
        {"Retry-After": formatdate(2**32, usegmt=True)},
        {"RateLimit": '"api";r=5;t=1, "daily";r=0;t=8000'},
    ],
)
def test_too_long_a_wait_is_refused_at_once(hub, refusal, headers):
    times = limit_rate(hub.front, lambda request: request.command == "HEAD", headers)
    assert "the limit for one model is 600 s" in refusal()
    assert len(times) == 1


@pytest.mark.parametrize("server", ["front", "storage"])
def test_a_wait_can_be_interrupted(lockstep, hub, server):
    limit_rate(getattr(hub, server), lambda request: True, {"Retry-After": "500"})
    command = [lockstep.path, "pull", "owner/model"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as program:
        assert any("waiting 500 s" in line for line in program.stderr)
        program.send_signal(signal.SIGINT)
        assert "cancelled" in program.communicate(timeout=60)[1]


def test_a_cached_model_does_not_wait_for_the_hub(hub, pull, find):
    hub.files = FOLDER | OPTIONAL
    (pull() / "generation_config.json").unlink()
    hub.front.fault = lambda request: request.reply(429, {"Retry-After": "500"}) or True
    message = find(status=None).stderr
    assert "HTTP 429" in message and "waiting" not in message


@pytest.mark.parametrize(
    "body, reason",
    [(WEIGHTS[::-1], "checksum"), (WEIGHTS + b"x", "longer than"), (b"<html>", "6 of 300000")],
    ids=["changed", "long", "short"],
)
def test_wrong_bytes_never_become_a_model(lockstep, hub, pull, refusal, body, reason):
    hub.storage.fault = lambda request: request.reply(200, body=body) or True
    message = refusal()
    assert reason in message and "model.safetensors" in message
    assert "owner/model" not in lockstep("list").stdout
    hub.storage.fault = None
    assert contents(pull()) == FOLDER


def test_small_files_are_verified_too(hub, refusal):
    def change(request):
        if request.command == "GET" and request.path.endswith("/config.json"):
            return request.reply(200, body=b"[]") or True

    hub.front.fault = change
    assert "config.json of owner/model does not match its checksum" in refusal()


def test_waits_for_the_lock_of_another_download(hub, pull, repository):
    lock = repository.parent / ".locks" / repository.name / f"{etag('.gguf', WEIGHTS)}.lock"
    lock.parent.mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        with lock.open("w") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            pulls = [pool.submit(pull) for _ in range(3)]
            time.sleep(0.5)
            assert hub.storage.requests == []
        assert all(contents(done.result()) == FOLDER for done in pulls)
    assert len(hub.storage.requests) == 1


@pytest.mark.parametrize("source", ["HF_TOKEN", "HF_TOKEN_PATH", "file"])
def test_the_token_goes_to_the_endpoint_only(hub, pull, repository, tmp_path, source):
    file = repository.parents[1] / "token" if source == "file" else tmp_path / "token"
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(b"\xef\xbb\xbfhf_example\r\n")
    pull(**{"HF_TOKEN": {source: "hf_example\n"}, "HF_TOKEN_PATH": {source: file}}.get(source, {}))
    assert {h["Authorization"] for _, _, h in hub.front.requests} == {"Bearer hf_example"}
    assert {h["Authorization"] for _, _, h in hub.storage.requests} == {None}


def test_a_public_model_is_fetched_in_spite_of_a_stale_token(hub, pull, refusal):
    hub.front.fault = lambda r: r.headers["Authorization"] and (r.reply(401) or True)
    assert contents(pull(HF_TOKEN="hf_stale")) == FOLDER
    assert "check that the token is valid" in refusal("owner/private", HF_TOKEN="hf_stale")


def test_refusals_name_their_cause(hub, refusal):
    assert "set HF_TOKEN" in refusal("owner/absent")
    assert "HF_HUB_OFFLINE" in refusal(HF_HUB_OFFLINE="1")
    assert "HF_ENDPOINT" in refusal(HF_ENDPOINT="127.0.0.1")
    assert "HF_HUB_ETAG_TIMEOUT" in refusal(HF_HUB_ETAG_TIMEOUT="soon")
    assert "not one word" in refusal(HF_TOKEN="a\r\nX-Other: b")
    assert "not a quantisation" in refusal("owner/model:newest")
    assert "no file or folder" in refusal("models/typo.gguf")
    gated = {"X-Error-Code": "GatedRepo"}
    hub.front.fault = lambda r: "resolve" in r.path and (r.reply(403, gated) or True)
    message = refusal(HF_TOKEN="hf_example")
    assert "gated" in message and "hf_example" not in message
    hub.front.fault = lambda request: request.reply(200, body=b"<html>") or True
    assert "not valid JSON" in refusal()
    hub.front.fault = lambda request: True
    assert hub.front.url.removeprefix("http://") in refusal()


def test_the_server_cannot_name_a_path_outside_the_cache(hub, pull, refusal, tmp_path):
    hub.files = {"../../../../../out.gguf": b"x", f"{tmp_path}/out.gguf": b"x"}
    assert "no complete GGUF" in refusal()
    index = json.dumps({"weight_map": {"a": "../../../../../out.gguf"}}).encode()
    hub.files |= SETTINGS | {"model.safetensors.index.json": index}
    assert "a file in its folder" in refusal()

    hub.files = GGUFS
    facts = {"ETag": '"../../../../out.gguf"'}
    hub.front.fault = lambda r: r.command == "HEAD" and (r.reply(200, facts, b"four") or True)
    assert "ETag" in refusal()
    listing = json.dumps({"sha": "../../../..", "siblings": [{"rfilename": "out.gguf"}]}).encode()
    hub.front.fault = lambda request: request.reply(200, body=listing) or True
    assert "commit" in refusal()
    assert list(tmp_path.rglob("out.gguf*")) == []


def test_redirects_are_bounded_and_stay_on_the_web(hub, refusal, tmp_path):
    for location, reason in [("/again", "more than 10"), (tmp_path.as_uri(), "not HTTPS")]:
        hub.front.fault = lambda r, to=location: r.reply(302, {"Location": to}) or True
        assert reason in refusal()


def test_cache_variables_in_order_of_precedence(pull, monkeypatch, tmp_path):
    monkeypatch.delenv("HF_HOME")
    for name, value, cache in [
        ("HOME", tmp_path, ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", tmp_path / "xdg", "xdg/huggingface/hub"),
        ("HF_HOME", "~/hf", "hf/hub"),
        ("HUGGINGFACE_HUB_CACHE", tmp_path / "older", "older"),
        ("HF_HUB_CACHE", tmp_path / "newer", "newer"),
    ]:
        monkeypatch.setenv(name, str(value))
        if name == "HOME":
            monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
        assert pull().parents[2] == tmp_path / cache


def test_uses_a_proxy(hub, pull):
    hub.files = SETTINGS | {
        "model.safetensors.index.json": b'{"weight_map": {"a": "w"}}',
        "w": b"1",
    }
    hub.storage.answer = hub.answer
    assert contents(pull(http_proxy=hub.storage.url)) == hub.files
    assert hub.front.requests == []


def test_checks_certificates(hub, pull, refusal, monkeypatch, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    tls, certificate = self_signed(tmp_path)
    secure = Hub(FOLDER, tls)
    try:
        monkeypatch.setenv("HF_ENDPOINT", secure.front.url)
        assert "certificate" in refusal()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        real, secure.storage.url = secure.storage.url, hub.storage.url
        assert "not HTTPS" in refusal()
        secure.storage.url = real
        assert contents(pull()) == FOLDER
    finally:
        secure.close()
