"""Whole models in the weight types that Lockstep reads but does not write."""

# A test's parameter has the name of the imported fixture.
# ruff: noqa: F811

import json
import shutil
import subprocess

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file
from scripted_model import edit_json
from test_architectures import differences  # noqa: F401

WIDTH = 256
EXPERTS = 2
TOKENS = 280
# The llama.cpp that the tests install has no Q2_0.
TYPES = ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"]
TYPES += ["MXFP4", "NVFP4", "TQ2_0", "TQ1_0", "Q1_0"]


def write_folder(fixtures, folder, tensors):
    """A mixture of experts with one layer. It uses every expert, so no rounding can reroute it."""
    shutil.copytree(fixtures / "models/qwen3-moe", folder)
    sizes = {"hidden_size": WIDTH, "moe_intermediate_size": WIDTH, "num_local_experts": EXPERTS}
    edit_json(folder / "config.json", num_hidden_layers=1, tie_word_embeddings=False, **sizes)
    save_file(tensors, folder / "model.safetensors")
    return folder


def random_tensors():
    rng = np.random.default_rng(1)
    layer, head = "model.layers.0.", WIDTH // 2
    rows = {"model.embed_tokens": TOKENS, "lm_head": TOKENS, layer + "mlp.gate": EXPERTS}
    for name, count in {"q": WIDTH, "k": head, "v": head, "o": WIDTH}.items():
        rows[f"{layer}self_attn.{name}_proj"] = count
    for expert in range(EXPERTS):
        for name in ("gate", "up", "down"):
            rows[f"{layer}mlp.experts.{expert}.{name}_proj"] = WIDTH
    tensors = {name: rng.normal(0, 0.06, (count, WIDTH)) for name, count in rows.items()}
    for name in ("model.norm", layer + "input_layernorm", layer + "post_attention_layernorm"):
        tensors[name] = np.ones(WIDTH)
    for name in ("q_norm", "k_norm"):
        tensors[f"{layer}self_attn.{name}"] = np.ones(head)
    return {f"{name}.weight": values.astype(np.float32) for name, values in tensors.items()}


def matrices(path):
    return [t for t in gguf.GGUFReader(path).tensors if len(t.shape) > 1 and "_inp" not in t.name]


def values_of(path):
    return {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}


@pytest.fixture(scope="module")
def source(lockstep, fixtures, tmp_path_factory):
    """An F32 model, and the importance matrix without which llama.cpp writes no IQ1 or IQ2."""
    folder = tmp_path_factory.mktemp("types")
    model, importance = folder / "f32.gguf", folder / "importance.gguf"
    weights = write_folder(fixtures, folder / "model", random_tensors())
    lockstep("convert", weights, model, "--quant", "F32")
    writer = gguf.GGUFWriter(importance, "imatrix")
    writer.add_array("imatrix.datasets", ["even"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    for tensor in matrices(model):
        count = EXPERTS if len(tensor.shape) == 3 else 1
        writer.add_tensor(f"{tensor.name}.in_sum2", np.ones((count, WIDTH), np.float32))
        writer.add_tensor(f"{tensor.name}.counts", np.ones((count, 1), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return model, importance


@pytest.mark.parametrize("kind", TYPES)
def test_a_model_that_llama_cpp_quantised(
    lockstep, llama_tool, differences, source, tmp_path, kind
):
    model = tmp_path / "quantised.gguf"
    flags = ["--imatrix", source[1], "--tensor-type", f"blk={kind}"]
    flags += ["--token-embedding-type", kind, "--output-tensor-type", kind]
    command = [llama_tool("llama-quantize"), *flags, source[0], model, "Q8_0", "1"]
    subprocess.run(command, capture_output=True, check=True)
    assert {tensor.tensor_type.name for tensor in matrices(model)} == {kind}

    info = lockstep.json("info", "-m", model)
    assert info["runner"] == "native"
    # The embedding table stays in the file, and the router's rows are padded to a panel of 32.
    stored = sum(t.n_bytes for t in gguf.GGUFReader(model).tensors if "token_embd" not in t.name)
    padding = (32 - EXPERTS) * WIDTH * 4
    assert stored <= info["memory"]["model_bytes"] - padding <= 1.1 * stored

    # Both engines round activations to 8 bits, and not at the same points.
    apart = np.abs(differences(model))
    assert apart.mean() < 0.04
    assert apart.max() < 0.2

    lockstep("convert", model, tmp_path / "copy.gguf")
    for ours, theirs in zip(matrices(tmp_path / "copy.gguf"), matrices(model), strict=True):
        assert (ours.tensor_type, ours.data.tobytes()) == (
            theirs.tensor_type,
            theirs.data.tobytes(),
        )
    lockstep("convert", model, tmp_path / "wide.gguf", "--quant", "F32")
    if kind != "Q1_0":  # which the gguf package cannot decode
        np.testing.assert_equal(values_of(tmp_path / "wide.gguf"), values_of(model))


def test_a_mix_is_named_only_if_the_file_has_its_type(lockstep, llama_tool, source, tmp_path):
    flags = {"MXFP4_MOE": [], "Q8_0": ["--tensor-type", "blk=q8_0"]}
    for name in flags:
        model = tmp_path / f"{name}.gguf"
        command = [llama_tool("llama-quantize"), *flags[name], source[0], model, "MXFP4_MOE", "1"]
        subprocess.run(command, capture_output=True, check=True)
        assert lockstep.json("info", "-m", model)["quant"] == name


def e4m3(code):
    """As the OCP 8-bit floating point specification defines it, but for its NaN."""
    exponent, mantissa = code >> 3 & 15, code & 7
    magnitude = (exponent > 0) + mantissa / 8
    return (-1.0) ** (code >> 7) * magnitude * 2.0 ** (np.maximum(exponent, 1) - 7)


def save_fp8(path, tensors):
    """NumPy has no FP8, so arrays of bytes are saved and then given that type in the header."""
    save_file(tensors, path)
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:end].replace(b'"U8"', b'"F8_E4M3"')
    path.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])


def compressed(**weights):
    group = {"targets": ["Linear"], "weights": {"type": "float", "num_bits": 8, **weights}}
    method = {"quant_method": "compressed-tensors", "format": "float-quantized"}
    return {**method, "config_groups": {"group_0": group}, "transform_config": {}}


# A quantization_config, the name of the scales, and the rows and columns that share one.
FP8 = {
    "tensor": ({"quant_method": "fp8", "activation_scheme": "static"}, "weight_scale", None),
    "channel": (compressed(strategy="channel"), "weight_scale", (1, WIDTH)),
    "fbgemm": ({"quant_method": "fbgemm_fp8"}, "weight_scale", (1, WIDTH)),
    "block": (
        {"quant_method": "fp8", "weight_block_size": [96, 100]},
        "weight_scale_inv",
        (96, 100),
    ),
    "compressed": (
        compressed(strategy="block", block_structure=[128, 64]),
        "weight_scale",
        (128, 64),
    ),
}


def write_fp8_folder(fixtures, folder, scheme):
    """Gives the tensors that it stores, and those that they stand for."""
    config, scale_name, block = FP8[scheme]
    rng = np.random.default_rng(2)
    plain = random_tensors()
    stored = dict(plain)
    for name in [name for name in plain if "_proj" in name]:
        shape = plain[name].shape
        codes = rng.choice([code for code in range(256) if code & 127 != 127], shape)
        grid = tuple(-(-np.array(shape) // block)) if block else ()
        scales = np.asarray(rng.uniform(1e-4, 1e-3, grid), np.float32)
        spread = np.kron(scales, np.ones(block or shape, np.float32))[: shape[0], : shape[1]]
        plain[name] = e4m3(codes).astype(np.float32) * spread
        stored |= {name: codes.astype(np.uint8), name.replace("weight", scale_name): scales}
        if block is None:
            stored[name.replace("weight", "input_scale")] = np.ones(1, np.float32)
    write_folder(fixtures, folder, {})
    save_fp8(folder / "model.safetensors", stored)
    edit_json(folder / "config.json", quantization_config=config)
    return stored, plain


@pytest.mark.parametrize("scheme", FP8)
def test_an_fp8_folder_is_the_model_of_its_scaled_values(lockstep, fixtures, tmp_path, scheme):
    _, plain = write_fp8_folder(fixtures, tmp_path / "fp8", scheme)
    write_folder(fixtures, tmp_path / "plain", plain)
    answers = []
    for name in ("fp8", "plain"):
        lockstep("convert", tmp_path / name, tmp_path / f"{name}.gguf", "--quant", "F32")
        request = json.dumps({"prompt": "Hello", "n_predict": 0, "prompt_logprobs": 3})
        result = lockstep.json("run", "-m", tmp_path / name, "--request", "-", stdin=request)
        answers.append(result["prompt_probabilities"])
    np.testing.assert_equal(values_of(tmp_path / "fp8.gguf"), values_of(tmp_path / "plain.gguf"))
    assert answers[0] == answers[1]


QUERY = "model.layers.0.self_attn.q_proj."


@pytest.mark.parametrize(
    ("config", "tensors", "words"),
    [
        (None, {}, "weight_scale_inv"),
        ({"quant_method": "fp8"}, {}, "has shape [3, 3]"),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, {}, "has shape [3, 3]"),
        ({"quant_method": "fp8", "weight_block_size": [0, 128]}, {}, "weight_block_size"),
        (compressed() | {"format": "pack-quantized"}, {}, "pack-quantized"),
        (compressed() | {"transform_config": {"config_groups": {"u": {}}}}, {}, "transform_config"),
        (FP8["block"][0], {"weight_scale_inv": None}, "has no scales"),
        (FP8["block"][0], {"weight_zero_point": np.ones(1, np.float32)}, "weight_zero_point"),
        (FP8["block"][0], {"weight": np.full((WIDTH, WIDTH), 0xFF, np.uint8)}, "not finite"),
        (FP8["block"][0], {"weight_scale_inv": np.full((3, 3), 1e38, np.float32)}, "not finite"),
    ],
)
def test_an_fp8_folder_is_refused(lockstep, fixtures, tmp_path, config, tensors, words):
    folder = tmp_path / "fp8"
    stored, _ = write_fp8_folder(fixtures, folder, "block")
    stored |= {QUERY + name: values for name, values in tensors.items()}
    save_fp8(folder / "model.safetensors", {k: v for k, v in stored.items() if v is not None})
    edit_json(folder / "config.json", quantization_config=config)
    done = lockstep("convert", folder, tmp_path / "out.gguf", status=None)
    assert done.returncode > 0
    assert words in done.stderr
