"""Reads the target's embedding, which the drafter shares, and its head, which teaches it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from .._abi import check, ffi, lib, to_c_string, to_json
from .._engine import Engine
from .._error import Error
from .._waiting import run_interruptibly
from ._folder import WorkFolder, damaged, whole_file

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Target:
    name: str
    layers: int
    context: int
    embedding: NDArray[np.float16]  # [vocabulary, width], without any scale of the architecture's
    head: NDArray[np.float16]  # [vocabulary, width]
    # The logits are soft_cap * tanh(logit_scale * head @ state / soft_cap), if there is a cap.
    logit_scale: float
    soft_cap: float


def _matrix(tensor: Any, rows: int) -> NDArray[np.float16]:
    matrix: NDArray[np.float16] = np.empty((rows, int(tensor.shape[0])), np.float16)
    for start in range(0, rows, _ROWS_AT_ONCE):
        part = slice(start, min(start + _ROWS_AT_ONCE, rows))
        matrix[part] = gguf.dequantize(tensor.data[part], tensor.tensor_type)
    return matrix


def _extract(source: Path, info: dict[str, Any], folder: Path) -> None:
    reader = gguf.GGUFReader(source)
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    if "token_embd.weight" not in tensors:
        raise Error(f"{info['model']} has no token embedding", "unsupported")
    embedding = tensors["token_embd.weight"]
    cap = reader.get_field(f"{info['architecture']}.final_logit_softcapping")
    arrays = {
        "embedding": _matrix(embedding, info["vocabulary_size"]),
        "head": _matrix(tensors.get("output.weight", embedding), info["vocabulary_size"]),
        "soft_cap": np.array([cap.contents() if cap else 0], np.float32),
    }
    for name, array in arrays.items():
        with whole_file(folder / f"{name}.npy") as file:
            np.save(file, array)


def _convert_and_extract(info: dict[str, Any], folder: Path) -> None:
    """GGUF gives the two matrices the same names in every architecture."""
    source = Path(info["path"])
    if source.is_file() and "-of-" not in source.name:
        _extract(source, info, folder)
        return
    converted = folder / "target.gguf"
    options = to_json({"quant": info["options"]["quant"], "force": True, "mmproj_auto": False})
    arguments = to_c_string(source), to_c_string(converted), options
    try:
        run_interruptibly(
            lambda progress: check(lib.lockstep_model_convert(*arguments, progress, ffi.NULL)), None
        )
        _extract(converted, info, folder)
    finally:
        converted.unlink(missing_ok=True)


def _logit_scale(engine: Engine, probe: Sequence[int], head: NDArray[Any], cap: float) -> float:
    """Finds the scale from the model's own logits, which also proves that the head gives them."""
    with engine.branches() as branches:
        branch = branches.create()
        branch.decode(probe)
        state, logits = branch.hidden_state(), branch.logits()
    rows = np.arange(0, len(head), max(len(head) // _ROWS_AT_ONCE, 1))
    rows = rows[np.abs(logits[rows]) < (0.99 * cap or np.inf)]
    wanted = cap * np.arctanh(logits[rows] / cap) if cap else logits[rows]
    found = head[rows].astype(np.float32) @ state
    scale = float(found @ wanted / (found @ found))
    if not np.std(scale * found - wanted) <= 0.1 * np.std(wanted):
        raise Error(
            f"the logits of {engine.info['model']} are not a multiple of its head's product with "
            "its last hidden state, so no drafter can be trained for it",
            "unsupported",
        )
    return scale


def read_target(engine: Engine, folder: WorkFolder, probe: Sequence[int]) -> Target:
    """`probe` is any text."""
    paths = [folder.path / f"{name}.npy" for name in ("embedding", "head", "soft_cap")]
    if not all(path.exists() for path in paths):
        _convert_and_extract(engine.info, folder.path)
    arrays = []
    for path in paths:
        try:
            arrays.append(np.load(path, mmap_mode="r"))
        except (ValueError, EOFError) as error:
            raise damaged(path, error) from None
    embedding, head, cap = arrays[0], arrays[1], float(arrays[2][0])
    info = engine.info
    if embedding.shape[1] != info["width"] or head.shape[1] != info["width"]:
        raise Error(f"the embedding of {info['model']} is not as wide as its layers", "unsupported")
    scale = _logit_scale(engine, probe, head, cap)
    # The name is published with the drafter, so it says nothing of this machine's folders.
    name = info["model"]
    if os.path.exists(name):
        name = os.path.basename(os.path.abspath(name))
    return Target(name, info["layers"], info["trained_context"], embedding, head, scale, cap)
