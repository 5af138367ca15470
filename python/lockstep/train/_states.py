"""Takes hidden states from the model, and stores them in 8 bits with a scale for each block."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine import Engine
from .._error import Error
from ._answers import Sample
from ._folder import DataSettings, whole_file


def record_type(settings: DataSettings) -> np.dtype[Any]:
    """One token's states. Short blocks keep a few huge channels from drowning the others."""
    block = math.gcd(settings.width, 32)
    blocks = (len(settings.layers), settings.width // block)
    return np.dtype([("scales", "<f4", (*blocks, 1)), ("values", "i1", (*blocks, block))])


def pack(states: NDArray[np.float32], record: np.dtype[Any]) -> NDArray[Any]:
    if not np.isfinite(states).all():
        raise Error("the model's hidden states are not all finite numbers", "invalid_file")
    blocks = states.reshape(len(states), *record["values"].shape)
    scales = np.abs(blocks).max(-1, keepdims=True) / 127
    packed = np.empty(len(states), record)
    packed["scales"] = scales
    packed["values"] = np.rint(blocks / np.maximum(scales, 1e-30))
    return packed


def read_states(path: Path, record: np.dtype[Any], first: int, count: int) -> NDArray[np.float32]:
    """[count, layers, width]"""
    packed = np.fromfile(path, record, count, offset=first * record.itemsize)
    states = packed["values"].astype(np.float32)
    states *= packed["scales"]
    return states.reshape(count, states.shape[1], -1)


def write_states(
    path: Path, engine: Engine, samples: Sequence[Sample], settings: DataSettings, ended: Event
) -> None:
    """Stores each sample's tokens but the last, after which there is nothing to predict."""
    record = record_type(settings)
    # The template's opening is the same in every prompt, so it is evaluated once.
    prompts: list[Any] = [sample.tokens[: sample.prompt_length - 1] for sample in samples]
    opening = os.path.commonprefix(prompts)
    with whole_file(path) as file, engine.branches() as branches:
        root = branches.create()
        shared = b""
        if opening:
            shared = pack(root.decode_states(opening, settings.layers), record).tobytes()
        for sample in samples:
            if ended.is_set():
                raise Error("the run has ended", "cancelled")
            branch = root.fork()
            states = branch.decode_states(sample.tokens[len(opening) : -1], settings.layers)
            branch.prune()
            file.write(shared + pack(states, record).tobytes())
