"""Chooses where PyTorch runs, and with which type of number."""

import contextlib
import ctypes
import time

import torch

from .._error import Error


def choose_device(name: str | None) -> torch.device:
    if name is None:
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        device = torch.device(name.lower())
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise Error(
            f"PyTorch cannot use the device {name!r}: {str(error).splitlines()[0]}"
        ) from None
    return device


def _seconds_of_product(dtype: torch.dtype) -> float:
    matrix = torch.ones(512, 512, dtype=dtype)
    times = []
    for _ in range(8):
        start = time.perf_counter()
        torch.nn.functional.linear(matrix, matrix)
        times.append(time.perf_counter() - start)
    return min(times)


def fastest_type(device: torch.device) -> torch.dtype:
    """A processor without instructions for bfloat16 is many times slower with it."""
    if device.type == "cuda":
        is_fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_fast = device.type == "cpu" and (
            _seconds_of_product(torch.bfloat16) < 0.8 * _seconds_of_product(torch.float32)
        )
    return torch.bfloat16 if is_fast else torch.float32


def keep_freed_memory() -> None:
    """glibc gives each large tensor fresh pages, whose faults cost as much as some products do."""
    trim_threshold, most_maps = -1, -4  # as in malloc.h
    with contextlib.suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(most_maps, 0)
