"""Writes LoRA adapters as PEFT saves them, with values that follow from a seed and the names."""

import json
import zlib

import numpy as np
from safetensors.numpy import save_file

PREFIX = "base_model.model."
EMBEDDINGS = ("embed_tokens", "wte", "embeddings", "embed")


def read_header(path):
    """A safetensors file's entries, and where their data starts."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        entries = json.loads(file.read(size))
    entries.pop("__metadata__", None)
    return entries, 8 + size


def read_weights(folder):
    """A tiny model's tensors as F32. NumPy cannot read BF16 by itself."""
    entries, start = read_header(folder / "model.safetensors")
    data = (folder / "model.safetensors").read_bytes()[start:]
    weights = {}
    for name, entry in entries.items():
        stored = data[slice(*entry["data_offsets"])]
        if entry["dtype"] == "BF16":
            stored = (np.frombuffer(stored, np.uint16).astype(np.uint32) << 16).tobytes()
        weights[name] = np.frombuffer(stored, np.float32).reshape(entry["shape"])
    return weights


def layer_matrices(folder):
    """The shape of each matrix in a model's layers, by the name of its module."""
    entries, _ = read_header(folder / "model.safetensors")
    return {
        name.removesuffix(".weight"): entry["shape"]
        for name, entry in entries.items()
        if ".layers." in name and len(entry["shape"]) == 2
    }


def draw(name, shape, seed, gain=1.0):
    """Uniform values with a spread of `gain` over the root of the width. NumPy promises that
    RandomState's stream never changes."""
    stream = np.random.RandomState(zlib.crc32(name.encode(), seed))
    bound = gain * (3 / shape[-1]) ** 0.5
    return stream.uniform(-bound, bound, shape).astype(np.float32)


def draw_factors(shapes, rank, seed=0, gain=0.3):
    """PEFT's tensors for the modules with these (outputs, inputs)."""
    tensors = {}
    for module, (outputs, inputs) in shapes.items():
        is_embedding = module.rsplit(".")[-1] in EMBEDDINGS
        for factor, shape, own_gain in ("A", (rank, inputs), 1), ("B", (outputs, rank), gain):
            ending = f"lora_embedding_{factor}" if is_embedding else f"lora_{factor}.weight"
            name = f"{PREFIX}{module}.{ending}"
            tensors[name] = draw(name, shape, seed, own_gain)
    return tensors


def write_adapter(folder, tensors, **settings):
    """Its scale is 1 unless the settings say otherwise."""
    rank = min(min(tensor.shape) for tensor in tensors.values())
    rank = settings.get("r", rank)
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": rank, "lora_alpha": rank}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(config | settings))
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder


def write_seeded_adapter(folder, model, rank=4, seed=0, gain=0.3):
    """An adapter on every matrix in the layers of a model with Llama's layout."""
    return write_adapter(folder, draw_factors(layer_matrices(model), rank, seed, gain), r=rank)
