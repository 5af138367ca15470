"""Writes the drafter as SpecForge's LlamaForCausalLMEagle3, which other engines read too."""

from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from .._abi import Json
from ._folder import whole_file, write_json
from ._loss import Head
from ._network import HEAD_SIZE, NORM_EPSILON, ROPE_BASE, Network
from ._target import Target


def _config(network: Network, head: Head, target: Target, taps: Sequence[int]) -> Json:
    shape = network.shape
    return {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "base_model_name_or_path": target.name,
        "num_target_layers": target.layers,
        "target_hidden_size": shape.width,
        # vLLM and llama.cpp name a state by the layer that reads it, and SGLang by the one before.
        "eagle_aux_hidden_state_layer_ids": list(taps),
        "eagle_config": {
            "use_aux_hidden_state": True,
            "eagle_aux_hidden_state_layer_ids": [tap - 1 for tap in taps],
        },
        "vocab_size": len(target.embedding),
        "draft_vocab_size": len(head.tokens),
        "num_hidden_layers": 1,
        "hidden_size": shape.width,
        "intermediate_size": shape.feed_forward,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.heads,
        "head_dim": HEAD_SIZE,
        "hidden_act": "silu",
        "attention_bias": False,
        "rms_norm_eps": NORM_EPSILON,
        "rope_theta": ROPE_BASE,
        "max_position_embeddings": target.context,
        "tie_word_embeddings": False,
        "torch_dtype": "bfloat16",
    }


def _tensors(network: Network, head: Head) -> dict[str, Tensor]:
    weights = {**network.matrices, **network.norms, "lm_head": head.weight.float()}
    weights["fc"] = weights["fc"] / network.tap_scale
    # Rounding to 4 bits costs least when a column and the channel that it reads are equal in size.
    balance = weights["lm_head"].square().mean(0).clamp(min=1e-12) ** 0.25
    weights["lm_head"] = weights["lm_head"] / balance
    weights["norm"] = weights["norm"] * balance
    places = dict.fromkeys(("fc", "norm", "lm_head"), "")
    places |= dict.fromkeys(("q_proj", "k_proj", "v_proj", "o_proj"), "midlayer.self_attn.")
    places |= dict.fromkeys(("gate_proj", "up_proj", "down_proj"), "midlayer.mlp.")
    tensors = {
        f"{places.get(name, 'midlayer.')}{name}.weight": weight.detach().bfloat16().cpu()
        for name, weight in weights.items()
    }
    # d2t holds how far each token's id lies beyond its index.
    tensors["d2t"] = head.tokens.cpu() - torch.arange(len(head.tokens))
    tensors["t2d"] = head.index_of.cpu() >= 0
    return tensors


def export(folder: Path, network: Network, head: Head, target: Target, taps: Sequence[int]) -> None:
    with whole_file(folder / "model.safetensors") as file:
        file.write(safetensors.torch.save(_tensors(network, head), {"format": "pt"}))
    write_json(folder / "config.json", _config(network, head, target, taps), 2)
