"""Trained drafters through the program: naming one, and finding the one that comes with a model."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf_edit import rewrite_gguf
from mock_hub import Hub
from seeded_adapter import write_seeded_adapter

FIXTURES = Path(__file__).parents[1] / "fixtures"
KINDS = {
    "smollm3.eagle3-authors": "EAGLE-3",
    "gemma3.dflash-authors": "DFlash",
    "gemma4.assistant": "Gemma 4 assistant",
}
TARGET = FIXTURES / "models/smollm3"
EAGLE3 = FIXTURES / "drafters/smollm3.eagle3-authors"
DFLASH = FIXTURES / "drafters/smollm3.dflash-specforge"
PROMPT = "one two three one two three one"
REQUEST = ["--raw", PROMPT, "--ignore-eos", "--seed", 3, "-n", 24, "--n-probs", 2, "-t", 1]
DRAFTING = ["--draft", "model", "--draft-min", 2, "--draft-max", 2]
PLANNED = ["-t", 1, "--parallel", 1, "--fit-target", 0]


def pair(case):
    return FIXTURES / "models" / case.split(".")[0], FIXTURES / "drafters" / case


def answer(result):
    return result["tokens"], result["completion_probabilities"]


def drafted(result):
    """The answer of a run that really drafted."""
    assert result["timings"]["draft_n"] >= 10
    return answer(result)


def published(folder, prefix=""):
    """The files that a fixture's repository would have."""
    others = ("llama-cpp.gguf", "reference.safetensors")
    files = (path for path in folder.iterdir() if path.name not in others)
    return {prefix + path.name: path.read_bytes() for path in files}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture
def run(lockstep):
    return lambda model, *flags, **options: lockstep.json(
        "run", "-m", model, *REQUEST, *flags, **options
    )


@pytest.fixture
def drafter_of(lockstep):
    return lambda model, *flags: lockstep.json("info", "-m", model, *flags).get("drafter")


@pytest.fixture
def gives_way(lockstep):
    """Runs a model whose drafter cannot be used, and returns the warning."""

    def check(model, *flags, **options):
        done = lockstep("run", "-m", model, *REQUEST, "--json", *flags, **options)
        assert len(json.loads(done.stdout)["tokens"]) == 24
        assert done.stderr.count("drafter is not used") == 1
        return done.stderr

    return check


@pytest.fixture(scope="module")
def target_gguf(lockstep, tmp_path_factory):
    path = tmp_path_factory.mktemp("target") / "m.gguf"
    lockstep("convert", TARGET, path)
    return path.read_bytes()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A repository with a model, and its drafter in a subfolder."""
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or "proxy" in name.lower():
            monkeypatch.delenv(name)
    hub = Hub(published(TARGET) | published(DFLASH, "DFlash/"))
    monkeypatch.setenv("HF_ENDPOINT", hub.front.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    yield hub
    hub.close()


def weights_fetched(hub):
    return [path[1:] for method, path, _ in hub.storage.requests if method == "GET"]


@pytest.mark.parametrize("case", KINDS)
@pytest.mark.parametrize("temperature", [0, 0.8])
def test_a_trained_drafter_changes_no_token_or_probability(run, case, temperature):
    model, drafter = pair(case)
    plain = answer(run(model, "--temp", temperature, "--draft", "off"))
    assert answer(run(model, "--temp", temperature, "-md", drafter)) == plain
    for form in drafter, drafter / "llama-cpp.gguf":
        assert drafted(run(model, "--temp", temperature, "-md", form, *DRAFTING)) == plain


def test_a_drafter_drafts_beside_an_adapter(run, tmp_path):
    lora = ["--lora", write_seeded_adapter(tmp_path / "adapter", TARGET)]
    adapted = answer(run(TARGET, *lora, "--draft", "off"))
    assert adapted != answer(run(TARGET))
    assert drafted(run(TARGET, *lora, "-md", EAGLE3, *DRAFTING)) == adapted
    folder = write_files(tmp_path / "model", published(TARGET) | published(DFLASH, "dflash/"))
    assert drafted(run(folder, *lora, *DRAFTING)) == adapted


@pytest.mark.parametrize("case", KINDS)
def test_results_and_sessions_do_not_depend_on_the_drafter(lockstep, run, tmp_path, case):
    model, drafter = pair(case)
    named = ["-md", drafter, *DRAFTING]
    result = run(model, *named)
    assert lockstep("verify", "-", stdin=json.dumps(result)).stdout == "match: 24 tokens\n"
    for name, first, second in ("with", named, []), ("without", [], named):
        run(model, *first, "--session", tmp_path / name)
        resumed = run(model, *second, "--session", tmp_path / name)
        assert resumed["timings"]["cache_n"] > 0
        assert answer(resumed) == answer(result)


@pytest.mark.parametrize(("case", "kind"), KINDS.items())
def test_info_names_the_drafter_and_counts_its_memory(lockstep, case, kind):
    model, drafter = pair(case)
    alone = lockstep.json("info", "-m", model)
    info = lockstep.json("info", "-m", model, "-md", drafter)
    assert "drafter" not in alone
    assert info["drafter"] == {"kind": kind, "path": str(drafter), "quant": "Q4_0"}
    assert info["memory"]["model_bytes"] > alone["memory"]["model_bytes"]
    assert f"{kind} at Q4_0" in lockstep("info", "-m", model, "-md", drafter).stdout
    error = lockstep("info", "-m", drafter, status=1).stderr
    assert kind in error and "-md" in error


def test_a_drafter_becomes_four_bit_unless_it_is_quantised(lockstep, run, drafter_of, tmp_path):
    def quant(drafter, *flags):
        return drafter_of(TARGET, "-md", drafter, *flags)["quant"]

    assert quant(EAGLE3 / "llama-cpp.gguf") == "Q4_0"
    assert quant(EAGLE3, "--draft-quant", "F16") == "F16"
    assert quant(TARGET) == "Q8_0"
    eight, four = tmp_path / "eight.gguf", tmp_path / "four.gguf"
    lockstep("convert", EAGLE3, eight, "--quant", "Q8_0")
    lockstep("convert", EAGLE3, four)
    assert quant(eight) == "Q8_0"
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(four).tensors}
    assert types["output.weight"] == "Q4_0"
    assert drafted(run(TARGET, "-md", four, *DRAFTING)) == answer(run(TARGET))


def test_a_drafter_of_another_model_is_refused_by_name(lockstep, tiny):
    error = lockstep("run", "-m", tiny, "-md", EAGLE3, "hi", status=1).stderr
    assert f"{EAGLE3} was not made for {tiny}" in error


def test_libllama_refuses_a_trained_drafter(lockstep, libllama):
    for drafter in EAGLE3, EAGLE3 / "llama-cpp.gguf":
        done = lockstep("info", "-m", TARGET, "--runner", "llama", "-md", drafter, status=1)
        assert "is a trained drafter, which only the native runner runs" in done.stderr


def test_a_changed_drafter_file_is_logged_and_fails_no_request(serve, tmp_path):
    config = json.loads((TARGET / "config.json").read_text())
    shape = config["vocab_size"], config["hidden_size"]
    table = {"token_embd.weight": np.random.default_rng(0).standard_normal(shape, np.float32)}
    drafter = rewrite_gguf(EAGLE3 / "llama-cpp.gguf", tmp_path / "d.gguf", tensors=table)
    original = drafter.read_bytes()
    server = serve("-m", TARGET, "-md", drafter, "-t", 1, "--cache-ram", 0, *DRAFTING)
    assert server.get("/props")["drafter"]["kind"] == "EAGLE-3"
    request = {"prompt": PROMPT, "seed": 1, "n_predict": 8, "return_tokens": True}
    expected = server.post("/completion", **request)["tokens"]

    for content in original[:-70000] + bytes(70000), b"":
        drafter.write_bytes(content)
        result = server.post("/completion", **request)
        assert result["tokens"] == expected and "draft_n" not in result["timings"]
        server.get("/health")
    assert "d.gguf has changed" in server.log()
    drafter.write_bytes(original)
    result = server.post("/completion", **request)
    assert result["tokens"] == expected and result["timings"]["draft_n"] > 0


@pytest.mark.parametrize("drafter", [EAGLE3, DFLASH])
def test_a_repository_without_a_tokenizer_is_pulled_listed_and_removed(lockstep, run, hub, drafter):
    hub.files = published(drafter) | {"README.md": b"hello"}
    assert drafted(run(TARGET, "-md", "owner/model", *DRAFTING)) == answer(run(TARGET))
    hub.front.requests.clear()
    assert published(Path(lockstep("pull", "owner/model").stdout.strip())) == published(drafter)
    drafted(run(TARGET, "-md", "model:Q8_0", *DRAFTING))
    assert hub.front.requests == []
    assert [(m["name"], m["role"]) for m in lockstep.json("list")] == [("owner/model", "drafter")]
    lockstep("rm", "owner/model")
    assert not (Path(os.environ["HF_HOME"]) / "hub/models--owner--model").exists()


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"architectures": ["ShoppingAssistantForCausalLM"]}, None),
        ({"draft_vocab_size": None}, None),
        ({"architectures": ["MedusaModel"]}, "is a Medusa drafter"),
        ({"architectures": ["EagleLlamaForCausalLM"]}, "is an EAGLE-1 or EAGLE-2 drafter"),
        ({"speculators_model_type": "oracle"}, 'speculators_model_type is "oracle"'),
        ({"model_type": "oracle_assistant"}, "model_type is oracle_assistant"),
    ],
)
def test_the_hub_and_the_loader_agree_on_what_is_a_drafter(lockstep, hub, settings, refusal):
    hub.files = published(TARGET)
    hub.files["config.json"] = json.dumps(json.loads(hub.files["config.json"]) | settings).encode()
    if refusal is None:
        assert Path(lockstep("pull", "owner/model").stdout.strip(), "tokenizer.json").exists()
        assert [model["role"] for model in lockstep.json("list")] == ["model"]
    else:
        said = lockstep("pull", "owner/model", status=1).stderr
        assert refusal in said and "libllama" not in said
        assert weights_fetched(hub) == []


def test_a_model_without_a_tokenizer_is_still_refused_before_its_weights(lockstep, hub):
    hub.files = {name: published(TARGET)[name] for name in ("config.json", "model.safetensors")}
    assert "tokenizer.json" in lockstep("pull", "owner/model", status=1).stderr
    assert weights_fetched(hub) == []


def test_a_repository_of_drafters_alone_gives_one_by_its_type(drafter_of, hub):
    content = (EAGLE3 / "llama-cpp.gguf").read_bytes()
    hub.files = {"eagle3-m-F16.gguf": content, "eagle3-m-F32.gguf": content}
    for _ in range(2):
        hub.front.requests.clear()
        assert drafter_of(TARGET, "-md", "owner/model:F32")["path"].endswith("eagle3-m-F32.gguf")
    assert hub.front.requests == []


def test_a_named_drafter_of_another_model_is_refused_before_its_weights(lockstep, hub, tiny):
    hub.files = published(DFLASH)
    error = lockstep("run", "-m", tiny, "-md", "owner/model", "hi", status=1).stderr
    assert f"owner/model was not made for {tiny}" in error
    assert weights_fetched(hub) == []


def test_a_large_gguf_drafter_is_judged_by_its_start(lockstep, hub):
    hub.files = {"d.gguf": (EAGLE3 / "llama-cpp.gguf").read_bytes() + bytes(34 << 20)}
    narrow = FIXTURES / "models/inkling2"
    error = lockstep("run", "-m", narrow, "-md", "owner/model", "hi", status=1).stderr
    assert "was not made for" in error and "weights were not downloaded" in error
    assert lockstep.json("info", "-m", TARGET, "-md", "owner/model")["drafter"]["kind"] == "EAGLE-3"


def test_a_published_drafter_is_fetched_once_and_removed_with_its_model(lockstep, run, hub):
    plain = answer(run(TARGET))
    assert answer(run("owner/model")) == plain
    assert weights_fetched(hub) == ["model.safetensors", "DFlash/model.safetensors"]
    hub.front.requests.clear()
    assert drafted(run("owner/model", *DRAFTING)) == plain
    assert drafted(run("model", *DRAFTING, env={"HF_HUB_OFFLINE": 1})) == plain
    assert hub.front.requests == []
    assert "with a drafter" in lockstep("list").stdout
    lockstep("rm", "owner/model")
    assert not (Path(os.environ["HF_HOME"]) / "hub/models--owner--model").exists()


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["eagle3-m-F16", "eagle3-m-Q4_0", "eagle3-m-Q4_K_M", "eagle3-m-Q8_0"], "eagle3-m-Q4_0"),
        (["MTP/mtp-m-BF16", "MTP/mtp-m-Q8_0", "mtp-m"], "mtp-m"),
        (["MTP/m-BF16-MTP", "MTP/m-Q8_0-MTP", "dspark-m-Q4_0"], "MTP/m-Q8_0-MTP"),
        (["dflash-kquant"], "dflash-kquant"),
    ],
)
def test_the_small_sidecar_comes_with_a_gguf_model(
    lockstep, drafter_of, hub, target_gguf, names, chosen
):
    sidecars = {f"{name}.gguf": (EAGLE3 / "llama-cpp.gguf").read_bytes() for name in names}
    hub.files = {"m-Q8_0.gguf": target_gguf} | sidecars
    assert lockstep("pull", "owner/model").stdout.strip().endswith("/m-Q8_0.gguf")
    assert weights_fetched(hub) == ["m-Q8_0.gguf", f"{chosen}.gguf"]
    assert drafter_of("owner/model")["path"].endswith(f"/{chosen}.gguf")
    lockstep("rm", "owner/model")
    assert lockstep.json("list") == []


def test_a_drafter_is_downloaded_only_by_a_run_that_wants_it(lockstep, run, drafter_of, hub):
    lockstep("pull", "owner/model", "--no-drafter")
    hub.front.requests.clear()
    for flags in ["--no-drafter"], ["--draft", "off"], ["--draft", "history"], ["-md", EAGLE3]:
        result = run("owner/model", *flags)
    lockstep("verify", "-", stdin=json.dumps(result))
    lockstep("embed", "-m", "owner/model", "--pooling", "mean", "a")
    lockstep("show", "owner/model")
    assert hub.front.requests == []
    assert drafter_of("owner/model")["kind"] == "DFlash"
    assert drafter_of("owner/model", "--no-drafter") is None


def test_a_drafter_that_cannot_be_downloaded_gives_way(lockstep, drafter_of, gives_way, hub):
    lockstep("pull", "owner/model", "--no-drafter")
    assert "HF_HUB_OFFLINE" in gives_way("owner/model", env={"HF_HUB_OFFLINE": 1})
    hub.front.fault = lambda request: "DFlash" in request.path and (request.reply(403) or True)
    assert "pull --update" in gives_way("owner/model")
    hub.front.requests.clear()
    assert drafter_of("owner/model") is None
    assert hub.front.requests == []
    hub.front.fault = None
    lockstep("pull", "--update", "owner/model")
    assert drafter_of("owner/model", "--draft-quant", "Q8_0")["quant"] == "Q8_0"


def test_a_published_drafter_of_another_model_is_not_downloaded(gives_way, hub, tiny):
    hub.files = published(tiny) | published(DFLASH, "dflash/")
    assert "was not made for owner/model" in gives_way("owner/model")
    assert weights_fetched(hub) == ["model.safetensors"]


def test_a_drafter_without_room_is_neither_downloaded_nor_used(drafter_of, gives_way, hub):
    no_room = ["--fit-target", 1 << 30]
    assert "not downloaded" in gives_way("owner/model", *no_room)
    assert weights_fetched(hub) == ["model.safetensors"]
    assert drafter_of("owner/model")["kind"] == "DFlash"
    assert "no room" in gives_way("owner/model", *no_room)


@pytest.fixture
def props_within(serve):
    """What a server says of a model that it loads with just this many MiB to plan for."""

    def props(mib, model, *flags):
        server = serve("-m", model, "--models-memory", mib, *PLANNED, *flags)
        found = server.get("/props")
        return found | {"n_ctx": found["default_generation_settings"]["n_ctx"]}

    return props


def mib_needed(lockstep, model, *flags):
    memory = lockstep.json("info", "-m", model, *PLANNED, *flags)["memory"]
    return math.ceil(memory["total_bytes"] / 2**20)


def test_a_drafter_takes_at_most_a_quarter_of_a_fitted_context(props_within, hub):
    config = json.loads(hub.files["config.json"]) | {"max_position_embeddings": 1 << 24}
    hub.files["config.json"] = json.dumps(config).encode()
    alone = props_within(100, "owner/model", "--no-drafter")["n_ctx"]
    assert alone < 1 << 24
    at_least = props_within(100, "owner/model", "--fit-ctx", alone - 4096)
    assert "no room" in at_least["why_no_drafter"] and at_least["n_ctx"] == alone
    roomy = props_within(100, "owner/model")
    assert roomy["drafter"]["kind"] == "DFlash" and 0.75 * alone <= roomy["n_ctx"] < alone

    tight = props_within(24, "owner/model")
    assert "drafter" not in tight
    assert f"shorten the context from {tight['n_ctx']} tokens" in tight["why_no_drafter"]
    advised = re.search(r"-c (\d+)", tight["why_no_drafter"])[1]
    assert "drafter" in props_within(24, "owner/model", "-c", advised)


def test_a_drafter_sends_no_experts_to_the_disk(lockstep, props_within, tmp_path):
    head = (FIXTURES / "separate-heads/qwen35-moe.safetensors").read_bytes()
    files = published(FIXTURES / "models/qwen35-moe") | {"model_mtp.safetensors": head}
    model, context = write_files(tmp_path, files), ["-c", 65536, "--fit-ctx", 65536]
    alone = mib_needed(lockstep, model, *context, "--no-drafter")
    assert "experts to the disk" in props_within(alone, model, *context)["why_no_drafter"]
    assert "drafter" in props_within(mib_needed(lockstep, model, *context), model, *context)


def test_a_drafter_far_larger_than_the_room_is_not_downloaded(
    lockstep, props_within, hub, target_gguf
):
    hub.files = {"m.gguf": target_gguf, "eagle3-m.gguf": bytes(9 << 20)}
    mib = mib_needed(lockstep, "owner/model", "-c", 256, "--no-drafter")
    reason = props_within(mib, "owner/model", "-c", 256)["why_no_drafter"]
    assert "eagle3-m.gguf is too large for the memory" in reason
    assert weights_fetched(hub) == ["m.gguf"]


def test_a_model_that_lies_where_a_drafter_would_is_not_downloaded(gives_way, hub):
    hub.files = published(TARGET) | published(TARGET, "assistant/")
    assert "no kind of drafter" in gives_way("owner/model")
    assert weights_fetched(hub) == ["model.safetensors"]


def test_a_large_model_that_is_named_like_a_sidecar_is_judged_by_its_start(
    gives_way, hub, target_gguf
):
    hub.files = {"m.gguf": target_gguf, "MTP/m-MTP.gguf": target_gguf + bytes(34 << 20)}
    assert "knows. Its weights were not downloaded" in gives_way("owner/model")


@pytest.mark.parametrize("name", ["mtp-7b-Q8_0.gguf", "MTP/m-Q8_0-MTP.gguf"])
def test_a_model_that_is_named_like_a_drafter_is_a_model(lockstep, serve, hub, target_gguf, name):
    hub.files = {name: target_gguf}
    path = lockstep("pull", "owner/model:Q8_0").stdout
    assert lockstep("pull", "owner/model:Q8_0", env={"HF_HUB_OFFLINE": 1}).stdout == path
    assert [model["role"] for model in lockstep.json("list")] == ["model"]
    server = serve("-t", 1)
    assert server.post("/completion", model="owner/model", prompt=PROMPT, n_predict=1)["stop"]


def test_a_sidecar_that_links_to_itself_hides_no_model(lockstep, target_gguf, tmp_path):
    write_files(tmp_path, {"m.gguf": target_gguf})
    (tmp_path / "eagle3-m.gguf").symlink_to("eagle3-m.gguf")
    assert lockstep("list", "-q", "--models-dir", tmp_path).stdout == "m\n"


def test_a_cache_that_cannot_take_the_drafter_asks_the_hub_once(
    lockstep, drafter_of, gives_way, hub
):
    lockstep("pull", "owner/model", "--no-drafter")
    locks = Path(os.environ["HF_HOME"]) / "hub/.locks"
    shutil.rmtree(locks)
    locks.touch()
    assert "pull --update" in gives_way("owner/model")
    hub.front.requests.clear()
    assert drafter_of("owner/model") is None
    assert hub.front.requests == []


def test_a_read_only_cache_never_asks_the_hub_for_the_drafter(lockstep, hub):
    # Root obeys permissions only without this capability.
    obeying = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if obeying and not (shutil.which("setpriv") and subprocess.call([*obeying, "true"]) == 0):
        pytest.skip("this root user cannot be made to obey permissions")
    lockstep("pull", "owner/model", "--no-drafter")
    hub.front.requests.clear()
    subprocess.check_call(["chmod", "-R", "a-w", os.environ["HF_HOME"]])
    command = [*obeying, lockstep.path, "info", "-m", "owner/model", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    subprocess.check_call(["chmod", "-R", "u+w", os.environ["HF_HOME"]])
    assert "Permission denied" in json.loads(done.stdout)["why_no_drafter"]
    assert hub.front.requests == []


def test_an_interrupted_drafter_comes_with_the_next_loads(lockstep, drafter_of, hub):
    lockstep("pull", "owner/model", "--no-drafter")
    asked, released = threading.Event(), threading.Event()

    def stall(request):
        asked.set()
        released.wait(60)

    hub.storage.fault = stall
    command = [lockstep.path, "pull", "owner/model"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as program:
        assert asked.wait(60)
        program.send_signal(signal.SIGINT)
        assert "cancelled" in program.communicate(timeout=60)[1]
    released.set()
    hub.storage.requests.clear()
    with ThreadPoolExecutor(3) as pool:
        assert [one["kind"] for one in pool.map(drafter_of, ["owner/model"] * 3)] == ["DFlash"] * 3
    assert weights_fetched(hub) == ["DFlash/model.safetensors"]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda content: content[:-100], "dflash"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_a_damaged_drafter_gives_way_unless_it_is_named(
    lockstep, gives_way, tmp_path, damage, reason
):
    folder = write_files(tmp_path, published(TARGET) | published(DFLASH, "dflash/"))
    weights = folder / "dflash/model.safetensors"
    weights.write_bytes(damage(weights.read_bytes()))
    assert reason in gives_way(folder)
    assert reason in lockstep("run", "-m", folder, "-md", weights.parent, "hi", status=1).stderr


def test_a_drafter_whose_folder_cannot_be_examined_gives_way(gives_way, tmp_path):
    folder = write_files(tmp_path, published(TARGET) | published(DFLASH, "dflash/"))
    (folder / "dflash/mask_embedding.pt").symlink_to("mask_embedding.pt")
    assert "mask_embedding.pt" in gives_way(folder)


def test_a_drafter_whose_weights_do_not_load_gives_way(gives_way, target_gguf, tmp_path):
    model = write_files(tmp_path, {"m.gguf": target_gguf}) / "m.gguf"
    sidecar = shutil.copy(EAGLE3 / "llama-cpp.gguf", tmp_path / "eagle3-m.gguf")
    matrix = next(t for t in gguf.GGUFReader(sidecar, "r+").tensors if t.name == "fc.weight")
    matrix.data.view(np.uint8)[:] = 0xFF  # NaN in every type of float
    matrix.data.flush()
    assert "fc.weight" in gives_way(model)


def test_a_head_beside_a_folders_weights_comes_with_it(run, drafter_of, hub):
    model = FIXTURES / "models/qwen35-moe"
    head = (FIXTURES / "separate-heads/qwen35-moe.safetensors").read_bytes()
    hub.files = published(model) | {"model_mtp.safetensors": head}
    assert drafted(run("owner/model", *DRAFTING)) == answer(run(model))
    assert drafter_of("owner/model")["kind"] == "MTP head"


def test_an_unsupported_drafter_gives_way(gives_way, target_gguf, tmp_path):
    model = write_files(tmp_path, {"m.gguf": target_gguf}) / "m.gguf"
    sidecar = tmp_path / "eagle3-m.gguf"
    rewrite_gguf(EAGLE3 / "llama-cpp.gguf", sidecar, {"eagle3.novelty": 3})
    assert "novelty" in gives_way(model)
    shutil.copy(model, sidecar)
    assert "no kind of drafter" in gives_way(model)


def test_a_local_file_takes_only_the_sidecar_that_is_named_for_it(
    drafter_of, target_gguf, tmp_path
):
    sidecar = (EAGLE3 / "llama-cpp.gguf").read_bytes()
    files = {"a-Q8_0.gguf": target_gguf, "b.gguf": target_gguf, "eagle3-a-F32.gguf": sidecar}
    write_files(tmp_path, files | {"dflash-F32.gguf": sidecar} | published(DFLASH, "dflash/"))
    assert drafter_of(tmp_path / "a-Q8_0.gguf")["path"] == str(tmp_path / "eagle3-a-F32.gguf")
    assert drafter_of(tmp_path / "b.gguf") is None


def test_a_lone_head_that_is_found_leaves_sessions_as_they_are(
    lockstep, run, serve, drafter_of, tmp_path
):
    whole = tmp_path / "whole.gguf"
    lockstep("convert", FIXTURES / "models/qwen35", whole)
    last = gguf.GGUFReader(whole).fields["qwen35.block_count"].contents() - 1
    model, head = tmp_path / "m.gguf", tmp_path / "mtp-m.gguf"
    rewrite_gguf(whole, model, keeps=lambda name: not name.startswith(f"blk.{last}."))
    session = ["--session", tmp_path / "state"]
    plain = answer(run(model, *session))

    rewrite_gguf(whole, head, keeps=lambda name: name.startswith(f"blk.{last}."))
    assert drafter_of(model)["kind"] == "MTP head"
    assert drafted(run(model, *DRAFTING)) == plain
    assert drafted(run(model, *DRAFTING[2:], "--draft", "mtp")) == plain
    server = serve("-m", model, "-t", 1)
    request = {"prompt": PROMPT, "n_predict": 8, "ignore_eos": True, "speculative.n_min": 2}
    for name in "mtp", "model":
        assert server.post("/completion", draft=name, **request)["timings"]["draft_n"] > 0
    assert answer(run(model, *session)) == plain
    shutil.copy(whole, model)
    assert drafter_of(model) is None


def test_a_server_of_many_models_uses_drafters_and_offers_none(serve, target_gguf, tmp_path):
    sidecar = (EAGLE3 / "llama-cpp.gguf").read_bytes()
    files = {"m.gguf": target_gguf, "eagle3-m.gguf": sidecar, "loose.gguf": sidecar}
    folder = write_files(tmp_path, files | published(DFLASH, "alone/"))
    server = serve("--models-dir", folder, "-t", 1)
    assert [model["name"] for model in server.get("/api/tags")["models"]] == ["m"]
    request = {"prompt": PROMPT, "n_predict": 8, "ignore_eos": True, "speculative.n_min": 2}
    assert server.post("/completion", model="m", draft="model", **request)["timings"]["draft_n"] > 0
    assert server.get("/props?model=m")["drafter"]["kind"] == "EAGLE-3"


def test_the_pull_route_brings_the_drafter(serve, hub):
    server = serve("-t", 1)
    server.post("/api/pull", model="owner/model", stream=False)
    assert "DFlash/model.safetensors" in weights_fetched(hub)
    server.post("/completion", model="owner/model", prompt=PROMPT, n_predict=2, draft="model")
