#!/usr/bin/env python3
"""Writes a GGUF with a real model's shape and random weights, for timing any engine."""

import argparse
import itertools
import string
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int


SHAPES = {
    "135m": Shape("llama", 30, 576, 1536, 9, 3, 64, 49152),
    "0.6b": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936),
    "1.7b": Shape("qwen3", 28, 2048, 6144, 16, 8, 128, 151936),
}

# For each type: where a block keeps its F16 scales, and a value that gives weights near 0.02.
SCALES = {
    Type.Q4_0: {0: 4e-3},
    Type.Q5_0: {0: 2e-3},
    Type.Q8_0: {0: 3e-4},
    Type.Q4_K: {0: 1e-4, 2: 7.5e-4},
    Type.Q6_K: {208: 1.5e-5},
}


def choose_type(quant: str, name: str, columns: int, layer: int, layers: int) -> Type:
    """The mix that llama.cpp's quantiser gives a model with a tied head."""
    if quant == "Q8_0":
        return Type.Q8_0
    finer = name == "token_embd"
    if quant == "Q4_K_M" and name in ("attn_v", "ffn_down"):
        eighth = layers // 8
        finer = layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2
    if finer:
        return Type.Q8_0 if columns % 256 else Type.Q6_K
    if quant == "Q4_0":
        return Type.Q4_0
    return Type.Q5_0 if columns % 256 else Type.Q4_K


def random_blocks(rng: np.random.Generator, kind: Type, dims: tuple[int, ...]) -> np.ndarray:
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (int(np.prod(dims)) // values, size), dtype=np.uint8)
    for offset, scale in SCALES[kind].items():
        # Codes lie a little below their zero point on average; either sign centres the weights.
        signs = 1 if len(SCALES[kind]) > 1 else rng.choice([-1, 1], (len(blocks), 1))
        scales = np.full((len(blocks), 1), scale) * signs
        blocks[:, offset : offset + 2] = scales.astype(np.float16).view(np.uint8)
    return blocks.reshape(*dims[:-1], -1)


def layer_tensors(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    yield "attn_norm", (shape.width,)
    yield "attn_q", (queries, shape.width)
    yield "attn_k", (keys, shape.width)
    yield "attn_v", (keys, shape.width)
    yield "attn_output", (shape.width, queries)
    if shape.architecture != "llama":
        yield "attn_q_norm", (shape.head_size,)
        yield "attn_k_norm", (shape.head_size,)
    yield "ffn_norm", (shape.width,)
    yield "ffn_gate", (shape.hidden, shape.width)
    yield "ffn_up", (shape.hidden, shape.width)
    yield "ffn_down", (shape.width, shape.hidden)


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """Byte-level BPE with as many tokens and merges as a real one, so that loading is as slow."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(code) for code in (*printable, *range(256, 512 - len(printable)))]
    letters = string.ascii_lowercase
    words = ("".join(w) for n in itertools.count(2) for w in itertools.product(letters, repeat=n))
    merged = list(itertools.islice(words, size - 257))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([*tokens, *merged, "<|endoftext|>"])
    writer.add_token_types([gguf.TokenType.NORMAL] * (size - 1) + [gguf.TokenType.CONTROL])
    writer.add_token_merges([f"{word[:-1]} {word[-1]}" for word in merged])
    writer.add_bos_token_id(size - 1)
    writer.add_eos_token_id(size - 1)
    writer.add_add_bos_token(False)


def write_model(path: Path, shape: Shape, quant: str) -> None:
    writer = gguf.GGUFWriter(path, shape.architecture)
    writer.add_block_count(shape.layers)
    writer.add_context_length(32768)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e6)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant}"])
    add_vocabulary(writer, shape.vocabulary)
    rng = np.random.default_rng(0)

    def add(prefix: str, name: str, dims: tuple[int, ...], layer: int = 0) -> None:
        if len(dims) == 1:
            writer.add_tensor(f"{prefix}{name}.weight", np.ones(dims, np.float32))
            return
        kind = choose_type(quant, name, dims[-1], layer, shape.layers)
        writer.add_tensor(f"{prefix}{name}.weight", random_blocks(rng, kind, dims), raw_dtype=kind)

    add("", "token_embd", (shape.vocabulary, shape.width))
    add("", "output_norm", (shape.width,))
    for layer in range(shape.layers):
        for name, dims in layer_tensors(shape):
            add(f"blk.{layer}.", name, dims, layer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("quant", choices=["Q4_0", "Q4_K_M", "Q8_0"])
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    write_model(arguments.path, SHAPES[arguments.shape], arguments.quant)


if __name__ == "__main__":
    main()
