"""Weights in 4-bit and 8-bit floats whose scales lie in tensors of their own."""

import json
import shutil

import gguf
import numpy as np
import pytest
from gguf_edit import rewrite_gguf
from safetensors.numpy import save_file
from scripted_model import edit_json
from test_weight_types import e4m3, values_of

# As the OCP microscaling specification defines it.
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
FP8_CODES = [code for code in range(256) if code & 127 != 127]


def load_bf16(folder):
    data = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    del header["__metadata__"]
    tensors = {}
    for name, entry in header.items():
        assert entry["dtype"] == "BF16"
        halves = np.frombuffer(data[start:][slice(*entry["data_offsets"])], np.uint16)
        tensors[name] = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    return tensors


def write_folder(source, folder, tensors):
    """NumPy has no FP8, so the header calls signed bytes that."""
    shutil.copytree(source, folder)
    path = folder / "model.safetensors"
    save_file({name: np.ascontiguousarray(values) for name, values in tensors.items()}, path)
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:end].replace(b'"I8"', b'"F8_E4M3"')
    path.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
    return folder


def fp4_values(packed):
    return np.stack([E2M1[packed & 15], E2M1[packed >> 4]], -1).reshape(*packed.shape[:-1], -1)


def types_of(path):
    tensors = gguf.GGUFReader(path).tensors
    return {t.tensor_type.name for t in tensors if t.name.endswith("_exps.weight")}


def scores(lockstep, model, *flags):
    request = json.dumps({"prompt": "Hello, there", "n_predict": 0, "prompt_logprobs": 1})
    command = ["run", "-m", model, "--runner", "native", *flags, "--request", "-"]
    positions = lockstep.json(*command, stdin=request)["prompt_probabilities"]
    return [position["logprob"] for position in positions[1:]]


@pytest.fixture
def mxfp4(fixtures):
    """The tensors of a gpt-oss as it is published, and those that they stand for."""
    rng = np.random.default_rng(1)
    plain = load_bf16(fixtures / "models/gpt-oss")
    stored = dict(plain)
    for name in [name for name in plain if name.endswith("_proj")]:
        experts, inputs, outputs = stored.pop(name).shape
        blocks = rng.integers(0, 256, (experts, outputs, inputs // 32, 16), np.uint8)
        scales = rng.integers(119, 124, blocks.shape[:-1], np.uint8)
        stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        values = np.ldexp(fp4_values(blocks), scales[..., None].astype(int) - 127)
        plain[name] = values.reshape(experts, outputs, inputs).transpose(0, 2, 1)
    return stored, plain


def write_mxfp4_folder(fixtures, folder, tensors):
    write_folder(fixtures / "models/gpt-oss", folder, tensors)
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    return folder


def test_mxfp4_experts_are_never_rounded_again(lockstep, fixtures, tmp_path, mxfp4):
    folder = write_mxfp4_folder(fixtures, tmp_path / "mxfp4", mxfp4[0])
    plain = write_folder(fixtures / "models/gpt-oss", tmp_path / "plain", mxfp4[1])
    lockstep("convert", plain, tmp_path / "plain.gguf", "--quant", "F32")
    expected = values_of(tmp_path / "plain.gguf")
    for quant in ("Q4_K_M", "none", "Q8_0"):
        model = tmp_path / f"{quant}.gguf"
        lockstep("convert", folder, model, "--quant", quant)
        assert types_of(model) == {"MXFP4"}
        for name, values in values_of(model).items():
            if "_exps" in name:
                np.testing.assert_equal(values, expected[name])
    assert scores(lockstep, folder) == scores(lockstep, model)
    lockstep("convert", model, tmp_path / "again.gguf", "--quant", "Q4_0")
    assert types_of(tmp_path / "again.gguf") == {"MXFP4"}


DOWN = "model.layers.0.mlp.experts.down_proj_"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"scales": None}, "has no scales"),
        ({"scales": np.zeros((4, 64, 2), np.uint8)}, "has shape [4, 64, 2]"),
        ({"scales": np.full((4, 64, 1), 255, np.uint8)}, "not finite"),
        ({"blocks": np.zeros((4, 64, 2, 8), np.uint8)}, "blocks of 16 bytes"),
    ],
)
def test_a_damaged_mxfp4_folder_is_refused(lockstep, fixtures, tmp_path, mxfp4, changes, words):
    stored = mxfp4[0] | {DOWN + name: values for name, values in changes.items()}
    kept = {name: values for name, values in stored.items() if values is not None}
    folder = write_mxfp4_folder(fixtures, tmp_path / "mxfp4", kept)
    done = lockstep("convert", folder, tmp_path / "out.gguf", status=None)
    assert done.returncode > 0
    assert words in done.stderr


def test_inklings_experts_may_be_nvfp4_and_mxfp8(lockstep, fixtures, tmp_path):
    """NVFP4 needs rows of 64 values, so the experts here are wider than the tiny model's."""
    source = fixtures / "models/inkling2"
    rng = np.random.default_rng(2)
    plain = load_bf16(source)
    stored = dict(plain)
    for name in [name for name in plain if name.endswith("w13_weight")]:
        codes = rng.choice(FP8_CODES, (4, 128, 32)).astype(np.uint8)
        scales = rng.integers(116, 119, (4, 128, 1), np.uint8)
        stored |= {name: codes.view(np.int8), f"{name}_scale": scales}
        plain[name] = np.ldexp(e4m3(codes.astype(int)), scales.astype(int) - 127).astype("f4")
    for name in [name for name in plain if name.endswith("w2_weight")]:
        packed = rng.integers(0, 256, (4, 32, 32), np.uint8)
        scales = rng.integers(100, 127, (4, 32, 4), np.int8)
        largest = rng.uniform(0.3, 0.9, 4).astype("f4")
        stored |= {name: packed, f"{name}_scale": scales, f"{name}_amax": largest}
        stored[f"{name}_outer_scale_denominator"] = np.array([6 * 448], "f4")
        values = fp4_values(packed) * e4m3(scales.astype(int)).repeat(16, -1)
        plain[name] = (values * largest[:, None, None] / (6 * 448)).astype("f4")
    for name, tensors in {"stored": stored, "plain": plain}.items():
        write_folder(source, tmp_path / name, tensors)
        edit_json(tmp_path / name / "config.json", moe_intermediate_size=64)
    (tmp_path / "stored/hf_quant_config.json").write_text("{}")

    exact = [scores(lockstep, tmp_path / name, "--quant", "F32") for name in ("stored", "plain")]
    assert exact[0] == pytest.approx(exact[1], abs=0.002)
    lockstep("convert", tmp_path / "stored", tmp_path / "out.gguf")
    assert types_of(tmp_path / "out.gguf") == {"Q8_0", "NVFP4"}
    assert scores(lockstep, tmp_path / "out.gguf") == scores(lockstep, tmp_path / "stored")


@pytest.mark.parametrize("in_config", [False, True])
def test_a_modelopt_folder_may_mix_nvfp4_and_fp8(lockstep, fixtures, tmp_path, in_config):
    source = fixtures / "models/llama"
    rng = np.random.default_rng(3)
    plain = load_bf16(source)
    stored = dict(plain)
    for name in [name for name in plain if name.endswith("_proj.weight")]:
        rows, columns = plain[name].shape
        whole = np.asarray(rng.uniform(2e-4, 4e-4), "f4")
        if name.endswith(("q_proj.weight", "up_proj.weight")):
            packed = rng.integers(0, 256, (rows, columns // 2), np.uint8)
            scales = rng.integers(90, 110, (rows, columns // 16), np.int8)
            stored |= {name: packed, f"{name}_scale": scales, f"{name}_scale_2": whole}
            values = fp4_values(packed) * e4m3(scales.astype(int)).repeat(16, -1)
        else:
            codes = rng.choice(FP8_CODES, (rows, columns)).astype(np.uint8)
            stored |= {name: codes.view(np.int8), f"{name}_scale": whole}
            values = e4m3(codes.astype(int))
        stored[name.replace("weight", "input_scale")] = whole
        plain[name] = values.astype("f4") * whole
    stored["model.layers.0.self_attn.k_proj.k_scale"] = np.ones(1, "f4")
    folder = write_folder(source, tmp_path / "stored", stored)

    def declare(algorithm):
        settings = {"quant_algo": algorithm}
        if in_config:
            settings["quant_method"] = "modelopt"
            edit_json(folder / "config.json", quantization_config=settings)
        else:
            (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))

    declare("MIXED_PRECISION")
    assert scores(lockstep, folder) == scores(lockstep, write_folder(source, tmp_path / "f", plain))
    declare("W4A16_AWQ")
    assert "W4A16_AWQ" in lockstep("info", "-m", folder, status=1).stderr


def test_gemma4s_experts_may_be_saved_one_by_one(lockstep, fixtures, tmp_path):
    source = fixtures / "models/gemma4-moe"
    tensors = load_bf16(source)
    for name in [name for name in tensors if name.endswith("experts.gate_up_proj")]:
        stem = name.removesuffix("gate_up_proj")
        pairs = zip(tensors.pop(name), tensors.pop(stem + "down_proj"), strict=True)
        for index, (both, down) in enumerate(pairs):
            matrices = zip(("gate", "up", "down"), (*np.split(both, 2), down), strict=True)
            tensors |= {f"{stem}{index}.{part}_proj.weight": values for part, values in matrices}
    assert any(".experts.1." in name for name in tensors)
    folder = write_folder(source, tmp_path / "split", tensors)
    assert scores(lockstep, folder, "--quant", "F32") == scores(lockstep, source, "--quant", "F32")


@pytest.mark.parametrize("name", ["llama", "phi", "gemma4", "deepseek-v3"])
def test_the_scales_of_an_fp8_cache_are_passed_over(lockstep, fixtures, tmp_path, name):
    plain = tmp_path / "plain.gguf"
    lockstep("convert", fixtures / "models" / name, plain, "--quant", "F32")
    scales = {f"blk.0.attn_{part}.{part}_scale": np.full(1, 0.03, "f4") for part in "kv"}
    scaled = rewrite_gguf(plain, tmp_path / "scaled.gguf", tensors=scales)
    assert scores(lockstep, scaled) == scores(lockstep, plain)


def test_gpt_oss_does_not_round_yarns_range_in_a_file_without_the_key(lockstep, fixtures, tmp_path):
    folder = shutil.copytree(fixtures / "models/gpt-oss", tmp_path / "model")
    published = {"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096}
    for name, more in {"rounded": {}, "published": {"truncate": False}}.items():
        edit_json(folder / "config.json", rope_parameters=published | more)
        lockstep("convert", folder, tmp_path / f"{name}.gguf", "--quant", "F32")
    key = "gpt-oss.rope.scaling.yarn_truncate"
    old = rewrite_gguf(tmp_path / "published.gguf", tmp_path / "old.gguf", without=[key])
    expected = scores(lockstep, tmp_path / "published.gguf")
    assert scores(lockstep, old) == expected != scores(lockstep, tmp_path / "rounded.gguf")


def rewrite(source, destination, architecture, key_of, tensors_of):
    """Copies a GGUF file, with `key_of(key)` or no key, and `tensors_of(name, data)`."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(destination, architecture)
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")) and key_of(key):
            inner = field.types[-1] if len(field.types) > 1 else None
            writer.add_key_value(key_of(key), field.contents(), field.types[0], inner)
    for tensor in reader.tensors:
        for name, data in tensors_of(tensor.name, tensor.data).items():
            writer.add_tensor(name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("name", ["gpt-oss", "qwen35-moe", "phi", "glm-flash"])
def test_a_scale_tensor_multiplies_its_matrix(lockstep, fixtures, tmp_path, name):
    def with_scales(name, data):
        """Powers of two, which change no bit of a product."""
        parts = ("attn_", "_exps", "_shexp", "ffn_up", "ffn_down", "shared_head_head")
        if not any(part in name for part in parts) or name.endswith(("k_b.weight", "v_b.weight")):
            return {name: data}
        if data.ndim < 2 or not name.endswith(".weight") or "gate_inp" in name:
            return {name: data}
        scales = 2 ** np.arange(1, 1 + (len(data) if data.ndim == 3 else 1), dtype="f4")
        stem = name.removesuffix("weight")
        smaller = data / scales.reshape(-1, *[1] * (data.ndim - 1))
        return {name: smaller, stem + "scale": scales, stem + "input_scale": scales * 3}

    plain, scaled = tmp_path / "plain.gguf", tmp_path / "scaled.gguf"
    lockstep("convert", fixtures / "models" / name, plain, "--quant", "F32")
    architecture = gguf.GGUFReader(plain).fields["general.architecture"].contents()
    rewrite(plain, scaled, architecture, str, with_scales)
    assert scores(lockstep, scaled) == scores(lockstep, plain)


def test_ollamas_gpt_oss_is_the_same_model(lockstep, fixtures, tmp_path):
    def their_key(key):
        left_out = ("expert_feed_forward_length", "scaling.type", "chat_template")
        return None if key.endswith(left_out) else key.replace("gpt-oss.", "gptoss.")

    def their_tensors(name, data):
        name = name.replace("attn_output", "attn_out").replace("sinks.weight", "sinks")
        return {name.replace("post_attention_norm", "ffn_norm"): data}

    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    lockstep("convert", fixtures / "models/gpt-oss", ours, "--quant", "F32")
    rewrite(ours, theirs, "gptoss", their_key, their_tensors)
    assert scores(lockstep, theirs) == scores(lockstep, ours)
    prompt = lockstep.json("run", "-m", theirs, "-n", 1, "Hi")["prompt"]
    assert prompt.endswith("<|start|>user<|message|>Hi<|end|><|start|>assistant")
