#!/usr/bin/env python3
"""Writes a GGUF with a real model's shape and random weights, for timing any engine.

The shapes are those of SmolLM2-135M and -1.7B, Qwen3-0.6B, -1.7B and -4B, Qwen3.5-0.8B and Gemma 4
E2B, and a Qwen3 with experts that is smaller than any published: 0.4 billion weights are active.

The Granite is granite-3.1-1b-a400m. The gpt-oss is a sixth of gpt-oss-20b, in both its layers and
its vocabulary, so that the head keeps its share. Its experts are MXFP4 in every mix.

The 30B is Qwen3-30B-A3B, for experts that are read from disk. Its tokens choose their experts
almost evenly and independently, which is the worst case for a cache.
"""

import argparse
import itertools
import string
from collections.abc import Iterator
from dataclasses import dataclass, replace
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
    experts: int = 0  # each of size `hidden`
    active_experts: int = 0
    delta_heads: int = 0  # in all layers but every fourth
    is_large: bool = False  # too large to draw whole, and with a head of its own


SHAPES = {
    "135m": Shape("llama", 30, 576, 1536, 9, 3, 64, 49152),
    "smol-1.7b": Shape("llama", 24, 2048, 8192, 32, 32, 64, 49152),
    "0.6b": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936),
    "1.7b": Shape("qwen3", 28, 2048, 6144, 16, 8, 128, 151936),
    "4b": Shape("qwen3", 36, 2560, 9728, 32, 8, 128, 151936),
    "hybrid-0.8b": Shape("qwen35", 24, 1024, 3584, 8, 2, 256, 248320, delta_heads=16),
    "experts-1.3b": Shape("qwen3moe", 24, 1024, 512, 16, 8, 64, 49152, 32, 8),
    "granite-1b-a400m": Shape("granitemoe", 24, 1024, 512, 16, 8, 64, 49155, 32, 8),
    "gpt-oss-4-layers": Shape("gpt-oss", 4, 2880, 2880, 64, 8, 64, 201088 // 6, 32, 4),
    "30b-a3b": Shape("qwen3moe", 48, 2048, 768, 32, 4, 128, 151936, 128, 8, is_large=True),
    "gemma4-e2b": Shape("gemma4", 35, 1536, 6144, 8, 1, 512, 262144),
}
GEMMA_WINDOW = 512
GEMMA_WINDOW_PERIOD = 5  # Other layers slide, and have heads of half the size.
GEMMA_KV_LAYERS = 15  # Later layers share their keys and values, and have twice the hidden size.
GEMMA_LAYER_INPUTS = 256
ATTENTION_PERIOD = 4
DELTA_HEAD_SIZE = 128
TAPS = 4
# With equal scales, attention makes all tokens' states alike, and they choose the same experts.
LARGE_EMBEDDING_GAIN = 16
LARGE_ATTENTION_GAIN = 0.05

# For each type: where a block keeps its F16 scales, and a value that gives weights near 0.02.
SCALES = {
    Type.Q4_0: {0: 4e-3},
    Type.Q5_0: {0: 2e-3},
    Type.Q8_0: {0: 3e-4},
    Type.Q4_K: {0: 1e-4, 2: 7.5e-4},
    Type.Q5_K: {0: 5e-5, 2: 7.75e-4},
    Type.Q6_K: {208: 1.5e-5},
    Type.IQ3_S: {0: 1.5e-4},
    Type.IQ2_XS: {0: 4e-4},
    Type.MXFP4: {},
}


def choose_type(quant: str, name: str, columns: int, layer: int, layers: int) -> Type:
    """The mix that llama.cpp's quantiser gives a model with a tied head."""
    if quant.startswith("IQ") and columns % 256 == 0:  # of these mixes, only the head is kept
        head = Type.Q6_K if quant == "IQ3_S" else Type.Q5_K
        return head if name == "token_embd" else Type[quant]
    if quant == "Q8_0":
        return Type.Q8_0
    finer = name.endswith("token_embd") or name == "output"
    if quant == "Q4_K_M" and name in ("attn_v", "attn_qkv", "ffn_down", "ffn_down_exps"):
        eighth = layers // 8
        finer = layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2
    if finer:
        return Type.Q8_0 if columns % 256 else Type.Q6_K
    if quant == "Q4_0":
        return Type.Q4_0
    return Type.Q5_0 if columns % 256 else Type.Q4_K


def random_blocks(
    rng: np.random.Generator, kind: Type, dims: tuple[int, ...], gain: float = 1
) -> np.ndarray:
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (int(np.prod(dims)) // values, size), dtype=np.uint8)
    if kind == Type.MXFP4:
        blocks[:, 0] = 120  # the exponent of its scale, 2^-7
    for offset, scale in SCALES[kind].items():
        # Codes lie a little below their zero point on average; either sign centres the weights.
        signs = 1 if len(SCALES[kind]) > 1 else rng.choice([-1, 1], (len(blocks), 1))
        scales = np.full((len(blocks), 1), scale * gain) * signs
        blocks[:, offset : offset + 2] = scales.astype(np.float16).view(np.uint8)
    return blocks.reshape(*dims[:-1], -1)


Tensors = Iterator[tuple[str, tuple[int, ...]]]


def attention_tensors(shape: Shape) -> Tensors:
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    gated = shape.architecture == "qwen35"
    yield "attn_q", (2 * queries if gated else queries, shape.width)
    yield "attn_k", (keys, shape.width)
    yield "attn_v", (keys, shape.width)
    yield "attn_output", (shape.width, queries)
    if shape.architecture not in ("llama", "granitemoe", "gpt-oss"):
        yield "attn_q_norm", (shape.head_size,)
        yield "attn_k_norm", (shape.head_size,)


def delta_net_tensors(shape: Shape) -> Tensors:
    values = shape.delta_heads * DELTA_HEAD_SIZE
    yield "attn_qkv", (3 * values, shape.width)
    yield "attn_gate", (values, shape.width)
    yield "ssm_conv1d", (3 * values, TAPS)
    yield "ssm_alpha", (shape.delta_heads, shape.width)
    yield "ssm_beta", (shape.delta_heads, shape.width)
    yield "ssm_norm", (DELTA_HEAD_SIZE,)
    yield "ssm_out", (shape.width, values)


def feed_forward_tensors(shape: Shape) -> Tensors:
    suffix, stack = ("_exps", (shape.experts,)) if shape.experts else ("", ())
    if shape.experts:
        yield "ffn_gate_inp", (shape.experts, shape.width)
    yield f"ffn_gate{suffix}", (*stack, shape.hidden, shape.width)
    yield f"ffn_up{suffix}", (*stack, shape.hidden, shape.width)
    yield f"ffn_down{suffix}", (*stack, shape.width, shape.hidden)


def is_delta_layer(shape: Shape, layer: int) -> bool:
    return shape.delta_heads > 0 and (layer + 1) % ATTENTION_PERIOD != 0


def gemma_layer(shape: Shape, layer: int) -> Shape:
    return replace(
        shape,
        head_size=shape.head_size // (2 if (layer + 1) % GEMMA_WINDOW_PERIOD else 1),
        hidden=shape.hidden * (1 if layer < GEMMA_KV_LAYERS else 2),
    )


def layer_tensors(shape: Shape, layer: int) -> Tensors:
    if shape.architecture == "gemma4":
        shape = gemma_layer(shape, layer)
        for norm in ("post_attention_norm", "post_ffw_norm", "post_norm"):
            yield norm, (shape.width,)
        yield "inp_gate", (GEMMA_LAYER_INPUTS, shape.width)
        yield "proj", (shape.width, GEMMA_LAYER_INPUTS)
        yield "layer_output_scale", (1,)
    yield "attn_norm", (shape.width,)
    yield from (delta_net_tensors if is_delta_layer(shape, layer) else attention_tensors)(shape)
    is_renamed = shape.architecture in ("qwen35", "gpt-oss")
    yield "post_attention_norm" if is_renamed else "ffn_norm", (shape.width,)
    yield from feed_forward_tensors(shape)
    if shape.architecture == "gpt-oss":
        yield "attn_sinks", (shape.heads,)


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


def add_gemma_sizes(writer: gguf.GGUFWriter, shape: Shape) -> None:
    layers = [gemma_layer(shape, layer) for layer in range(shape.layers)]
    writer.add_feed_forward_length([layer.hidden for layer in layers])
    writer.add_sliding_window(GEMMA_WINDOW)
    writer.add_sliding_window_pattern([layer.head_size < shape.head_size for layer in layers])
    writer.add_key_length_swa(layers[0].head_size)
    writer.add_value_length_swa(layers[0].head_size)
    writer.add_rope_dimension_count(shape.head_size)
    writer.add_rope_dimension_count_swa(layers[0].head_size)
    writer.add_rope_freq_base_swa(1e4)
    writer.add_shared_kv_layers(shape.layers - GEMMA_KV_LAYERS)
    writer.add_embedding_length_per_layer_input(GEMMA_LAYER_INPUTS)
    writer.add_final_logit_softcapping(30.0)


def add_sizes(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_block_count(shape.layers)
    writer.add_context_length(32768)
    writer.add_embedding_length(shape.width)
    if shape.architecture == "gemma4":
        add_gemma_sizes(writer, shape)
    else:
        writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e6)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.active_experts)
        writer.add_expert_feed_forward_length(shape.hidden)
    if shape.architecture == "gpt-oss":
        writer.add_sliding_window(128)
    if shape.architecture == "granitemoe":
        writer.add_embedding_scale(12.0)
        writer.add_attention_scale(1 / 64)
        writer.add_residual_scale(0.22)
        writer.add_logit_scale(6.0)
    if shape.delta_heads:
        writer.add_rope_dimension_count(shape.head_size // 4)
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_full_attention_interval(ATTENTION_PERIOD)
        writer.add_ssm_conv_kernel(TAPS)
        writer.add_ssm_state_size(DELTA_HEAD_SIZE)
        writer.add_ssm_group_count(shape.delta_heads)
        writer.add_ssm_time_step_rank(shape.delta_heads)
        writer.add_ssm_inner_size(shape.delta_heads * DELTA_HEAD_SIZE)


def write_model(path: Path, shape: Shape, quant: str) -> None:
    writer = gguf.GGUFWriter(path, shape.architecture)
    add_sizes(writer, shape)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant}"])
    add_vocabulary(writer, shape.vocabulary)
    rng = np.random.default_rng(0)
    stocks: dict[tuple[Type, int], np.ndarray] = {}

    def blocks_for(name: str, kind: Type, dims: tuple[int, ...]) -> np.ndarray:
        """A large model's layers are views of one stock of blocks, each from another place."""
        if not shape.is_large or name == "output":
            return random_blocks(rng, kind, dims)
        if name == "token_embd":
            return random_blocks(rng, kind, dims, LARGE_EMBEDDING_GAIN)
        values = gguf.GGML_QUANT_SIZES[kind][0]
        count, spare = int(np.prod(dims)) // values, 1 << 16
        if (kind, count) not in stocks:
            stocks[kind, count] = random_blocks(rng, kind, (count + spare, values))
        return stocks[kind, count][rng.integers(spare) :][:count].reshape(*dims[:-1], -1)

    def add(prefix: str, name: str, dims: tuple[int, ...], layer: int = 0) -> None:
        if len(dims) == 1:
            gain = LARGE_ATTENTION_GAIN if shape.is_large and name == "attn_norm" else 1
            writer.add_tensor(f"{prefix}{name}.weight", np.full(dims, gain, np.float32))
            return
        is_gpt_oss = shape.architecture == "gpt-oss"
        if is_gpt_oss and prefix:
            writer.add_tensor(f"{prefix}{name}.bias", np.zeros(dims[:-1], np.float32))
        if name in ("ssm_conv1d", "ffn_gate_inp"):  # which are never quantised
            values = rng.normal(0, dims[-1] ** -0.5, dims)
            writer.add_tensor(f"{prefix}{name}.weight", values.astype(np.float32))
            return
        kind = choose_type(quant, name, dims[-1], layer, shape.layers)
        if is_gpt_oss and name.endswith("_exps"):
            kind = Type.MXFP4
        writer.add_tensor(f"{prefix}{name}.weight", blocks_for(name, kind, dims), raw_dtype=kind)

    add("", "token_embd", (shape.vocabulary, shape.width))
    add("", "output_norm", (shape.width,))
    if shape.architecture == "gpt-oss" or shape.is_large:
        add("", "output", (shape.vocabulary, shape.width))
    if shape.architecture == "gemma4":
        inputs = shape.layers * GEMMA_LAYER_INPUTS
        add("", "per_layer_token_embd", (shape.vocabulary, inputs))
        add("", "per_layer_proj_norm", (GEMMA_LAYER_INPUTS,))
        # Published files keep this matrix in BF16.
        values = rng.normal(0, 0.02, (inputs, shape.width)).astype(np.float32)
        halves = gguf.quantize(values, Type.BF16)
        writer.add_tensor("per_layer_model_proj.weight", halves, raw_dtype=Type.BF16)
        turns = np.arange(shape.head_size // 2) < shape.head_size // 8
        writer.add_tensor("rope_freqs.weight", np.where(turns, 1, 1e30).astype(np.float32))
    for layer in range(shape.layers):
        for name, dims in layer_tensors(shape, layer):
            add(f"blk.{layer}.", name, dims, layer)
        if is_delta_layer(shape, layer):
            writer.add_tensor(f"blk.{layer}.ssm_a", np.full(shape.delta_heads, -0.1, np.float32))
            writer.add_tensor(f"blk.{layer}.ssm_dt.bias", np.zeros(shape.delta_heads, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("quant", choices=["Q4_0", "Q4_K_M", "Q8_0", "IQ3_S", "IQ2_XS"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--layers", type=int, help="fewer layers, to time long prompts quickly")
    arguments = parser.parse_args()
    shape = SHAPES[arguments.shape]
    shape = replace(shape, layers=arguments.layers or shape.layers)
    write_model(arguments.path, shape, arguments.quant)


if __name__ == "__main__":
    main()
