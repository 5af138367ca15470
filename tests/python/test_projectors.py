"""Finding a model's projector: in its folder, beside its file, and on the hub."""

import json
import os
import shutil

import pytest
from gguf_edit import rewrite_gguf
from mock_hub import Hub
from tiny_media import encoded, gemma3, idefics3, pixels, png, qwen2vl_merger, wav

SMALL = ["-c", 512, "-t", 1]
BRIEF = [*SMALL, "-n", 4, "--temp", 0, "--ignore-eos"]
SEES, HEARS = {"vision": True, "audio": False}, {"vision": False, "audio": True}
NEITHER = {"vision": False, "audio": False}


@pytest.fixture
def pair(media_model, tmp_path):
    """Puts a model and a projector in a folder, and gives the model's path."""

    def place(kind=gemma3, projector="mmproj-F16.gguf", base="llama", **options):
        _, model, _, source, *_ = media_model(base, kind, **options)
        (tmp_path / "models").mkdir(exist_ok=True)
        shutil.copy(source, tmp_path / "models" / projector)
        return shutil.copy(model, tmp_path / "models/cat-F32.gguf")

    return place


@pytest.fixture
def picture(tmp_path):
    (tmp_path / "picture").write_bytes(png(pixels(1)))
    return ["--image", tmp_path / "picture", "what?"]


@pytest.fixture
def listener(fixtures, tmp_path):
    """A folder with a tower."""
    return shutil.copytree(fixtures / "audio/qwen3-asr", tmp_path / "listener")


@pytest.fixture
def senses(lockstep):
    return lambda model, *flags, **env: lockstep.json("info", model, *SMALL, *flags, env=env)[
        "modalities"
    ]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or "proxy" in name.lower():
            monkeypatch.delenv(name)
    hub = Hub({})
    monkeypatch.setenv("HF_ENDPOINT", hub.front.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    yield hub
    hub.close()


def test_a_file_beside_the_model_is_found_used_and_verified(lockstep, pair, picture, senses):
    model = pair()
    found = lockstep.json("run", "-m", model, *BRIEF, *picture)
    named = ["--mmproj", model.parent / "mmproj-F16.gguf"]
    assert found["tokens"] == lockstep.json("run", "-m", model, *named, *BRIEF, *picture)["tokens"]
    assert found["exact"] and lockstep.json("verify", "-", stdin=json.dumps(found))["match"]
    assert senses(model, "--no-mmproj") == NEITHER
    assert "--no-mmproj" in lockstep("run", "-m", model, "--no-mmproj", *picture, status=2).stderr

    shutil.copy(model, model.parent / "dog.gguf")
    assert senses(model) == NEITHER
    named[1].rename(model.parent / "mmproj-cat-f16.gguf")
    listed = lockstep.json("list", "--models-dir", model.parent)
    assert {each["name"]: each["modalities"] for each in listed} == {
        "cat-F32": SEES,
        "dog": NEITHER,
    }


def test_finding_a_projector_changes_no_text_and_no_saved_state(lockstep, pair, tmp_path):
    flags = ["run", "-m", pair(), *BRIEF, "--session", tmp_path / "state", "a <__media__> b"]
    without = lockstep.json(*flags, "--no-mmproj")
    found = lockstep.json(*flags)
    assert (found["tokens"], found["timings"]["prompt_n"]) == (without["tokens"], 1)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("type", "not supported"),
        ("width", "another model"),
        ("cut", "mmproj-F16"),
        ("room", "no room"),
    ],
)
def test_one_that_cannot_be_used_leaves_the_text(lockstep, serve, pair, picture, fault, cause):
    model = pair(
        qwen2vl_merger if fault == "type" else gemma3, width=32 if fault == "width" else 64
    )
    projector = model.parent / "mmproj-F16.gguf"
    if fault == "cut":
        projector.write_bytes(projector.read_bytes()[:-100])
    flags = ["--media-cache", 1 << 30] if fault == "room" else []
    server = serve("-m", model, *BRIEF, *flags)
    assert "reads text alone" in server.log() and cause in server.log()
    assert server.get("/props")["modalities"] == NEITHER
    assert server.post("/completion", prompt="a")["exact"]
    prompt = {"prompt_string": "a", "multimodal_data": ["AAAA"]}
    assert cause in server.refusal("/completion", prompt=prompt)


def test_libllama_finds_it_too_and_serves_one_that_only_it_knows(
    lockstep, libllama, serve, pair, picture
):
    model = pair(qwen2vl_merger, base="qwen35")
    found = lockstep.json("run", "-m", model, "--runner", "llama", *BRIEF, *picture)
    assert min(found["replay"]["prompt_tokens"]) < 0 and not found["exact"]
    assert "--runner llama" in lockstep("run", "-m", model, *BRIEF, *picture, status=2).stderr
    server = serve("--models-dir", model.parent, *SMALL)
    assert "vision" in server.post("/api/show", model="cat-F32")["capabilities"]


def test_libllamas_state_of_text_loads_beside_a_found_projector(lockstep, libllama, pair, tmp_path):
    flags = [
        "run",
        "-m",
        pair(),
        "--runner",
        "llama",
        *BRIEF,
        "--session",
        tmp_path / "state",
        "a b",
    ]
    assert lockstep.json(*flags, "--no-mmproj")["timings"]["prompt_n"] > 1
    assert lockstep.json(*flags)["timings"]["prompt_n"] == 1


def test_one_for_another_model_moves_no_model_to_libllama(lockstep, libllama, serve, pair):
    model = pair(width=32)
    server = serve("--models-dir", model.parent, *SMALL)
    assert server.post("/completion", model="cat-F32", prompt="a", n_predict=1)["exact"]
    named = ["--mmproj", model.parent / "mmproj-F16.gguf"]
    said = lockstep("run", "-m", model, *named, *BRIEF, "a", status=1).stderr
    assert "another model" in said and "libllama" not in said


def test_libllama_reads_a_folders_own_towers(lockstep, libllama, fixtures, picture):
    flags = ["run", "-m", fixtures / "vision/smolvlm", *BRIEF, *picture]
    native, other = lockstep.json(*flags), lockstep.json(*flags, "--runner", "llama")
    assert not other["exact"] and other["tokens_evaluated"] == native["tokens_evaluated"]


def test_a_folder_that_was_saved_for_text_alone_loads_quietly(lockstep, fixtures, picture):
    flags = ["run", "-m", fixtures / "models/qwen35", *BRIEF]
    assert "projector" not in lockstep(*flags, "a").stderr
    assert "no preprocessor_config.json" in lockstep(*flags, *picture, status=2).stderr


def test_a_batch_resumes_only_with_the_same_towers(lockstep, fixtures, tmp_path):
    folder = shutil.copytree(fixtures / "vision/gemma3", tmp_path / "model")
    line = {"custom_id": "a", "url": "/completion", "body": {"prompt": "a", "n_predict": 1}}
    (tmp_path / "in").write_text(json.dumps(line))
    flags = ["batch", "-m", folder, *SMALL, "-i", tmp_path / "in", "-o", tmp_path / "out"]
    lockstep(*flags)
    settings = folder / "preprocessor_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text())))
    lockstep(*flags)

    weights = folder / "model.safetensors"
    whole = weights.read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    tower = next(value for name, value in json.loads(whole[8:start]).items() if "vision" in name)
    changed = bytearray(whole)
    changed[start + tower["data_offsets"][0]] ^= 1
    weights.write_bytes(changed)
    assert "cannot resume" in lockstep(*flags, status=1).stderr
    weights.write_bytes(whole)
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"image_mean": 0.25}))
    assert "cannot resume" in lockstep(*flags, status=1).stderr


def test_a_broken_file_in_a_history_is_a_note_at_every_turn(serve, pair):
    server = serve("-m", pair(), *BRIEF)
    whole = png(pixels(1))
    parts = [{"type": "image_url", "image_url": {"url": encoded(x)}} for x in (whole, whole[:-30])]
    turns = [("user", parts), ("assistant", "a"), ("user", "b")]
    messages = [{"role": role, "content": content} for role, content in turns]
    for _ in range(2):
        (warning,) = server.post("/v1/chat/completions", messages=messages)["warnings"]
        assert "a note in place of" in warning


def test_models_on_demand_tell_their_senses(serve, pair, listener, tiny):
    folder = pair(projector="mmproj-cat.gguf").parent
    shutil.move(listener, folder)
    shutil.copytree(tiny, folder / "plain")
    server = serve("--models-dir", folder, *SMALL, "--image-max-tokens", 64)
    for name, expected in [("cat-F32", SEES), ("listener", HEARS), ("plain", NEITHER)]:
        assert server.get(f"/props?model={name}")["modalities"] == expected
        capabilities = server.post("/api/show", model=name)["capabilities"]
        assert {sense: sense in capabilities for sense in expected} == expected
        assert server.post("/completion", model=name, prompt="a", n_predict=1)["exact"]


def test_an_embedder_opens_no_projector(lockstep, pair):
    model = pair()
    (model.parent / "mmproj-F16.gguf").write_bytes(b"broken")
    assert "projector" not in lockstep("embed", "-m", model, "--pooling", "mean", "a").stderr


def test_convert_takes_the_same_care_of_the_projector(lockstep, listener, tiny, senses, tmp_path):
    model, projector = tmp_path / "m.gguf", tmp_path / "mmproj-m.gguf"
    projector.write_text("notes")
    assert "mmproj-m.gguf exists" in lockstep("convert", listener, model, status=1).stderr
    assert (model.exists(), projector.read_text()) == (False, "notes")
    assert str(projector) in lockstep("convert", listener, model, "--force").stderr
    lockstep("convert", listener, tmp_path / "text.gguf", "--no-mmproj")
    assert (senses(model), senses(tmp_path / "text.gguf")) == (HEARS, NEITHER)
    assert "will be taken for" in lockstep("convert", tiny, model).stderr


def test_convert_says_when_it_parts_a_model_from_its_projector(lockstep, pair, listener, tmp_path):
    model = pair()
    assert "mmproj" not in lockstep("convert", model, model.parent / "cat-Q8_0.gguf").stderr
    said = lockstep("convert", model, tmp_path / "small.gguf").stderr
    assert "mmproj-F16.gguf to" in said and "mmproj-small.gguf" in said

    weights = bytearray((listener / "model.safetensors").read_bytes())
    start = 8 + int.from_bytes(weights[:8], "little")
    tower = next(value for name, value in json.loads(weights[8:start]).items() if "fc1.w" in name)
    start += tower["data_offsets"][0]
    weights[start : start + 4] = b"\xff" * 4
    (listener / "model.safetensors").write_bytes(weights)
    said = lockstep("convert", listener, tmp_path / "m.gguf", status=1).stderr
    assert "the model was written, but" in said and not (tmp_path / "mmproj-m.gguf").exists()


def test_the_processors_template_serves_a_chat_with_media(lockstep, listener, tmp_path):
    own = listener / "chat_template.jinja"
    settings = json.loads((listener / "tokenizer_config.json").read_text())
    settings["chat_template"] = "Text: {{ messages[0].content }}"
    (listener / "tokenizer_config.json").write_text(json.dumps(settings))
    (listener / "chat_template.json").write_text(json.dumps({"chat_template": own.read_text()}))
    own.unlink()
    (tmp_path / "sound").write_bytes(wav(300, 0.2))
    lockstep("convert", listener, tmp_path / "m.gguf")
    for model in [listener, tmp_path / "m.gguf"]:
        flags = ["run", "-m", model, *BRIEF, "what?"]
        assert lockstep.json(*flags)["prompt"] == "Text: what?"
        prompt = lockstep.json(*flags, "--audio", tmp_path / "sound")["prompt"]
        assert prompt.startswith("<|im_start|>user\n<|audio_start|><|audio_end|>what?")


def test_a_gguf_model_is_downloaded_with_the_nearest_projector(
    lockstep, hub, pair, senses, picture
):
    model = pair(idefics3)
    projector = model.parent / "mmproj-F16.gguf"
    rewrite_gguf(projector, model.parent / "other", {"general.name": "other"})
    hub.files = {"m-Q4_K_M.gguf": model.read_bytes(), "mmproj-m-Q8_0.gguf": projector.read_bytes()}
    hub.files["mmproj-m-F32.gguf"] = (model.parent / "other").read_bytes()
    lockstep("pull", "owner/model", "--no-mmproj")
    assert senses("owner/model") == NEITHER
    assert "pull --update" in lockstep("run", "-m", "owner/model", *picture, status=2).stderr

    hub.storage.fault = lambda request: request.reply(403) or True
    assert "projector was not downloaded" in lockstep("pull", "--update", "owner/model").stderr
    hub.storage.fault = None
    path = lockstep("pull", "--update", "owner/model").stdout.strip()
    assert sorted(os.listdir(os.path.dirname(path))) == ["m-Q4_K_M.gguf", "mmproj-m-Q8_0.gguf"]
    assert senses("owner/model", HF_HUB_OFFLINE=1) == SEES
    assert lockstep("list").stdout.endswith(" images\n")


def test_a_snapshot_without_its_processor_runs_text_and_mends_itself(
    lockstep, hub, listener, senses
):
    hub.files = {file.name: file.read_bytes() for file in listener.iterdir()}
    snapshot = lockstep("pull", "owner/model").stdout.strip()
    os.remove(f"{snapshot}/processor_config.json")
    offline = lockstep("run", "-m", "owner/model", *BRIEF, "a", env={"HF_HUB_OFFLINE": 1})
    assert "reads text alone" in offline.stderr and "processor_config.json" in offline.stderr
    assert senses("owner/model") == HEARS
    hub.front.requests.clear()
    assert senses("owner/model") == HEARS and not hub.front.requests


def test_a_tower_that_is_published_alone_is_named_like_a_model(hub, listener, senses):
    hub.files = {file.name: file.read_bytes() for file in listener.iterdir()}
    (listener / "processor_config.json").write_text("broken")
    assert senses(listener) == NEITHER
    assert senses(listener, "--mmproj", "owner/model") == HEARS
