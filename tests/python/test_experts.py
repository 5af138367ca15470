"""Experts that are read from the model's file give the bits of experts in memory, or an error."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest
from test_cli_model_files import split_in_three

import lockstep as package

MIB = 1 << 20
PROMPT = "Once upon a time there was a kite. " * 3
REQUEST = {"prompt": PROMPT, "seed": 1, "n_predict": 8, "ignore_eos": True, "n_probs": 2}
MIXTURES = [
    "deepseek-v3",
    "gemma4-moe",
    "glm-flash",
    "gpt-oss",
    "granite-mamba-moe",
    "inkling2-loop",
    "nemotron-latent",
    "qwen35-moe",
]


def answer(server, **fields):
    result = server.post("/completion", **REQUEST | fields)
    return result["completion_probabilities"]


@pytest.mark.parametrize("name", MIXTURES)
def test_a_folder_gives_the_same_logits_and_takes_the_same_state(fixtures, tmp_path, name):
    model = fixtures / "models" / name
    with (
        package.Engine(model, threads=1) as whole,
        package.Engine(model, threads=1, expert_cache_bytes=0) as stored,
    ):
        tokens = whole.tokenizer.encode(PROMPT)[:40]
        assert whole.logits(tokens).tobytes() == stored.logits(tokens).tobytes()
        assert stored.verify(whole.generate(tokens, n_predict=4, seed=1).result())
        assert stored.status()["expert_misses"] > whole.status()["expert_misses"] == 0
        whole.save_session(tmp_path / "session", tokens)
        assert stored.load_session(tmp_path / "session") == tokens


def test_granite_gives_the_same_bits_with_a_quarter_of_its_experts(real_model):
    def run(**options):
        with package.Engine(model, context_length=256, **options) as engine:
            result = engine.generate("The old keeper climbed", n_predict=4, seed=1, draft="off")
            tokens = result.result().tokens
            return tokens, engine.logits("The sea").tobytes(), engine.info, engine.status()

    model = real_model("ibm-granite/granite-3.1-1b-a400m-instruct")
    tokens, logits, plan, status = run(expert_cache_bytes=306 * MIB)
    assert plan["expert_bytes"] == 4 * plan["expert_cache_bytes"]
    assert status["expert_hits"] > 0 and status["expert_read_bytes"] > plan["expert_cache_bytes"]
    assert (tokens, logits) == run()[:2]


@pytest.fixture(scope="module")
def mixture(lockstep, fixtures, tmp_path_factory):
    """A GGUF file of a recurrent model with experts."""
    path = tmp_path_factory.mktemp("experts") / "mixture.gguf"
    lockstep("convert", fixtures / "models/qwen35-moe", path, "--quant", "F32")
    return path


def change_the_experts_and_keep_the_time(model):
    before = model.stat()
    for tensor in gguf.GGUFReader(model, "r+").tensors:
        if tensor.name.endswith("down_exps.weight"):
            tensor.data[:] *= 2
            tensor.data.flush()
    os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))


def cut_off_the_last_experts(model):
    tensors = gguf.GGUFReader(model).tensors
    os.truncate(model, min(each.data_offset for each in tensors if "1.ffn_up_exps" in each.name))


def cut_off_all_experts(model):
    tensors = gguf.GGUFReader(model).tensors
    os.truncate(model, min(each.data_offset for each in tensors if "_exps" in each.name))


@pytest.mark.parametrize("change", [change_the_experts_and_keep_the_time, cut_off_the_last_experts])
def test_changed_experts_fail_requests_until_they_are_back(serve, mixture, tmp_path, change):
    model = shutil.copy(mixture, tmp_path / "model.gguf")
    server = serve("-m", model, "-t", 1, "--expert-cache", 0)
    expected = answer(server)
    change(model)
    assert "has changed" in server.refusal("/completion", status=500, **REQUEST)
    assert server.request("/health").status == 503
    shutil.copyfile(mixture, model)
    server.get("/health")
    assert answer(server) == expected


@pytest.mark.parametrize("change", [change_the_experts_and_keep_the_time, cut_off_all_experts])
def test_shards_give_the_same_bits_and_each_is_guarded(serve, mixture, tmp_path, change):
    shards = split_in_three(shutil.copy(mixture, tmp_path / "model.gguf"))
    whole = serve("-m", mixture, "-t", 1)
    server = serve("-m", shards[0], "-t", 1, "--expert-cache", 0)
    expected = answer(whole)
    assert answer(server) == expected
    assert server.metrics()["lockstep:expert_misses_total"] > 0
    with_experts = [shard for shard in shards if b"down_exps.weight" in shard.read_bytes()]
    assert len(with_experts) > 1
    for shard in with_experts:
        original = shard.read_bytes()
        change(shard)
        assert "has changed" in server.refusal("/completion", status=500, **REQUEST)
        assert server.request("/health").status == 503
        shard.write_bytes(original)
        server.get("/health")
        assert answer(server) == expected


def test_a_folder_with_a_tensor_for_each_expert_has_a_hash_for_a_run_of_rows(fixtures, tmp_path):
    model = shutil.copytree(fixtures / "models/qwen3-moe", tmp_path / "model")
    weights = model / "model.safetensors"
    with package.Engine(model, threads=1, expert_cache_bytes=0) as engine:
        with weights.open("r+b") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start, end = header["model.layers.0.mlp.experts.1.up_proj.weight"]["data_offsets"]
            file.seek(start, os.SEEK_CUR)
            file.write(bytes(end - start))
        with pytest.raises(package.Error, match=r"rows \d+ to \d+ of tensor blk.0.ffn_up_exps"):
            engine.logits(PROMPT)


def test_requests_at_once_share_a_tiny_cache(serve, mixture):
    whole, stored = serve("-m", mixture, "-t", 1), serve("-m", mixture, "--expert-cache", 0)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda seed: answer(stored, seed=seed), range(4)))
    assert found == [answer(whole, seed=seed) for seed in range(4)]
    metrics = stored.metrics()
    assert metrics["lockstep:expert_read_bytes_total"] > metrics["lockstep:expert_misses_total"] > 0


@pytest.fixture(scope="module")
def large(mixture, tmp_path_factory):
    """The same model with each expert's rows repeated, so that experts are nearly all of it."""
    path = tmp_path_factory.mktemp("experts") / "large.gguf"
    reader = gguf.GGUFReader(mixture)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(path, architecture)
    size = sum(tensor.n_bytes for tensor in reader.tensors if "_exps" in tensor.name)
    times = 48 * MIB // size
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            factor = times if key.endswith(".expert_feed_forward_length") else 1
            value = field.contents() * factor if factor > 1 else field.contents()
            writer.add_key_value(key, value, field.types[0], field.types[-1])
    for tensor in reader.tensors:
        data = np.array(tensor.data)
        if "_exps" in tensor.name:
            is_down = "down" in tensor.name
            data = np.tile(data, (1, 1, times)) / times if is_down else np.tile(data, (1, times, 1))
        writer.add_tensor(tensor.name, data.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    yield path
    path.unlink()


def test_info_gives_the_plan(lockstep, large):
    whole = lockstep.json("info", "-m", large)
    assert whole["expert_bytes"] == whole["expert_cache_bytes"] == 0
    assert lockstep.json("info", "-m", large, "--expert-cache", 100)["expert_bytes"] == 0
    plans = [lockstep.json("info", "-m", large, "--expert-cache", size) for size in (8, 24)]
    for plan in plans:
        left_out = plan["expert_bytes"] - plan["expert_cache_bytes"]
        assert plan["memory"]["model_bytes"] == whole["memory"]["model_bytes"] - left_out
    assert plans[0]["expert_cache_bytes"] == 8 * MIB
    assert plans[0]["expert_read_bytes_per_token"] > plans[1]["expert_read_bytes_per_token"] > 0
    assert "read a token" in lockstep("info", "-m", large, "--expert-cache", 8).stdout


def test_the_cache_takes_its_memory_at_load_so_that_later_models_see_it(serve, large):
    def resident_bytes(cache):
        server = serve("-m", large, "-c", 128, "-b", 8, "-t", 1, "--expert-cache", cache)
        server.get("/health")
        pages = Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    assert resident_bytes(40) - resident_bytes(0) > 20 * MIB


def test_a_model_over_the_budget_reads_its_experts_by_itself(serve, large):
    flags = ["-c", 128, "-b", 8, "-t", 1]
    request = {"prompt": "Once", "n_predict": 3}
    server = serve("--models-dir", large.parent, "--models-memory", 56, *flags)
    assert answer(server, **request) == answer(serve("-m", large, *flags), **request)
    metrics = server.metrics()
    assert metrics["lockstep:expert_misses_total"] > 0
    assert 55 * MIB < metrics["lockstep:models_planned_bytes"] <= 56 * MIB
    assert "are read from disk" in server.log()
