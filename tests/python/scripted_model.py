"""A Llama model that writes a given list of tokens, whatever it is asked."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

BASE = Path(__file__).resolve().parents[1] / "fixtures/models/llama"
WIDTH = 320
END = 2

# Byte-level vocabularies spell each byte that is not printable with a letter from U+0100 on.
PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
OTHERS = [byte for byte in range(256) if byte not in PRINTABLE]
SPELLING = {byte: chr(byte) for byte in PRINTABLE}
SPELLING |= {byte: chr(0x100 + index) for index, byte in enumerate(OTHERS)}


def edit_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def write_scripted_model(folder, script):
    """`script` holds texts, bytes or ids, each a token that appears once. The end token follows.

    Each token's embedding is one-hot and the layer adds nothing to it, so the output matrix is a
    table of what follows what. A token that is not in the script is followed by the script's first.
    """
    folder.mkdir(parents=True)
    for path in BASE.glob("*.json"):
        (folder / path.name).write_text(path.read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]

    def token(item):
        if isinstance(item, int):
            return item
        piece = item.encode() if isinstance(item, str) else item
        return vocabulary.setdefault("".join(SPELLING[byte] for byte in piece), len(vocabulary))

    tokens = [*map(token, script), END]
    follower = np.full(WIDTH, tokens[0])
    follower[tokens[:-1]] = tokens[1:]
    edit_json(folder / "tokenizer.json", model=tokenizer["model"])
    sizes = {"hidden_size": WIDTH, "vocab_size": WIDTH, "intermediate_size": 32}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 32}
    edit_json(folder / "config.json", num_hidden_layers=1, dtype="float32", **sizes, **heads)

    into, back = np.zeros((32, WIDTH)), np.zeros((WIDTH, 32))
    layer = {f"self_attn.{name}_proj": into for name in "qkv"} | {"self_attn.o_proj": back}
    layer |= {"mlp.gate_proj": into, "mlp.up_proj": into, "mlp.down_proj": back}
    layer |= {"input_layernorm": np.ones(WIDTH), "post_attention_layernorm": np.ones(WIDTH)}
    tensors = {f"model.layers.0.{name}": values for name, values in layer.items()}
    tensors |= {"model.embed_tokens": np.eye(WIDTH), "model.norm": np.ones(WIDTH)}
    tensors |= {"lm_head": np.eye(WIDTH)[:, follower]}
    save_file(
        {f"{name}.weight": np.ascontiguousarray(values, "f4") for name, values in tensors.items()},
        folder / "model.safetensors",
    )
    return folder
