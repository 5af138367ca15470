"""Writes trained drafters in their published shapes, with random Q4_0 weights, for timing.

EAGLE-3 and DFlash have the shapes of SpecForge's configurations for Qwen3-4B, whose layers are as
large as the target's. The assistant has that of google/gemma-4-E2B-it-assistant.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from make_model import GEMMA_WINDOW, Shape, Tensors, add_sizes, layer_tensors, random_blocks

EAGLE_VOCABULARY = 32000
DFLASH_LAYERS = 5
DFLASH_BLOCK = 16
ASSISTANT_SLIDES = [True, True, True, False]
ASSISTANT_CENTROIDS = 2048


@contextmanager
def drafter_file(path: Path, architecture: str, shape: Shape) -> Iterator[gguf.GGUFWriter]:
    writer = gguf.GGUFWriter(path, architecture)
    add_sizes(writer, replace(shape, architecture=architecture))
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    yield writer
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tensors(writer: gguf.GGUFWriter, tensors: Tensors) -> None:
    rng = np.random.default_rng(0)
    for name, dims in tensors:
        if len(dims) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(dims, np.float32))
        else:
            blocks = random_blocks(rng, Type.Q4_0, dims)
            writer.add_tensor(f"{name}.weight", blocks, raw_dtype=Type.Q4_0)


def write_eagle3(path: Path, target: Shape) -> None:
    shape = replace(target, architecture="llama", layers=1)
    taps = [2, target.layers // 2, target.layers - 3]

    def tensors() -> Tensors:
        yield "fc", (shape.width, len(taps) * shape.width)
        yield "blk.0.attn_norm_2", (shape.width,)
        for name, dims in layer_tensors(shape, 0):
            joins = name in ("attn_q", "attn_k", "attn_v")
            yield f"blk.0.{name}", (dims[0], 2 * shape.width) if joins else dims
        yield "output_norm", (shape.width,)
        yield "output", (EAGLE_VOCABULARY, shape.width)

    with drafter_file(path, "eagle3", shape) as writer:
        writer.add_array("eagle3.target_layers", taps)
        add_tensors(writer, tensors())
        writer.add_tensor("d2t", np.arange(EAGLE_VOCABULARY, dtype=np.int64) * 2)


def write_dflash(path: Path, target: Shape) -> None:
    shape = replace(target, layers=DFLASH_LAYERS)
    taps = [round(tap) for tap in np.linspace(2, target.layers - 2, DFLASH_LAYERS)]

    def tensors() -> Tensors:
        yield "fc", (shape.width, len(taps) * shape.width)
        yield "enc.output_norm", (shape.width,)
        for layer in range(shape.layers):
            for name, dims in layer_tensors(shape, layer):
                yield f"blk.{layer}.{name}", dims
        yield "output_norm", (shape.width,)

    with drafter_file(path, "dflash", shape) as writer:
        writer.add_array("dflash.target_layers", taps)
        writer.add_uint32("dflash.block_size", DFLASH_BLOCK)
        writer.add_mask_token_id(target.vocabulary - 2)
        add_tensors(writer, tensors())


def write_assistant(path: Path, target: Shape) -> None:
    layers = len(ASSISTANT_SLIDES)
    shape = replace(target, architecture="qwen3", layers=layers, width=256, hidden=2048, heads=4)
    sliding = replace(shape, head_size=shape.head_size // 2)

    def tensors() -> Tensors:
        yield "token_embd", (shape.vocabulary, shape.width)
        yield "masked_embd_centroids", (ASSISTANT_CENTROIDS, shape.width)
        yield "nextn.pre_projection", (shape.width, 2 * target.width)
        yield "nextn.post_projection", (target.width, shape.width)
        for layer, slides in enumerate(ASSISTANT_SLIDES):
            for name, dims in layer_tensors(sliding if slides else shape, layer):
                if not name.startswith(("attn_k", "attn_v")):
                    yield f"blk.{layer}.{name}", dims
            yield f"blk.{layer}.post_attention_norm", (shape.width,)
            yield f"blk.{layer}.post_ffw_norm", (shape.width,)
            yield f"blk.{layer}.layer_output_scale", (1,)
        yield "output_norm", (shape.width,)

    with drafter_file(path, "gemma4-assistant", shape) as writer:
        writer.add_uint32("gemma4-assistant.embedding_length_out", target.width)
        writer.add_nextn_predict_layers(layers)
        writer.add_shared_kv_layers(layers)
        writer.add_embedding_length_per_layer_input(0)
        writer.add_sliding_window(GEMMA_WINDOW)
        writer.add_sliding_window_pattern(ASSISTANT_SLIDES)
        writer.add_key_length_swa(sliding.head_size)
        writer.add_value_length_swa(sliding.head_size)
        writer.add_rope_freq_base_swa(1e4)
        add_tensors(writer, tensors())
        ordering = np.random.default_rng(0).permutation(shape.vocabulary)
        writer.add_tensor("masked_embd_ordering", ordering.astype(np.float32))
