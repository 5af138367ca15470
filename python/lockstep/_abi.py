"""The C library, and the conversions that every call of it needs.

cffi releases the GIL for the length of each call.
"""

import atexit
import ctypes
import json
import logging
import os
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import cffi
import numpy as np
from numpy.typing import NDArray

from ._error import Error

Json = dict[str, Any]
Pointer = Any
StrPath = str | os.PathLike[str]
Tokens: TypeAlias = Sequence[int] | NDArray[np.integer[Any]]

_FOLDER = Path(__file__).parent


def _declarations() -> str:
    """cffi has no preprocessor."""
    header = (_FOLDER / "lockstep_c.h").read_text(encoding="utf-8")
    return re.sub(r"(?ms)^#ifdef __cplusplus$.*?^#endif$|^#.*?$|^LOCKSTEP_API", "", header)


def _open_library() -> int:
    """Unlike older versions of cffi, ctypes lets a DLL find those that lie beside it."""
    path = os.environ.get("LOCKSTEP_LIBRARY") or next(_FOLDER.glob("liblockstep.*"), None)
    if path is None:
        raise ImportError(f"{_FOLDER} has no liblockstep; install a wheel, or set LOCKSTEP_LIBRARY")
    return ctypes.CDLL(os.fspath(path))._handle


ffi = cffi.FFI()
ffi.cdef(_declarations())
lib: Any = ffi.dlopen(ffi.cast("void*", _open_library()))


def last_error() -> Error:
    message = ffi.string(lib.lockstep_last_error()).decode(errors="replace")
    return Error(message, ffi.string(lib.lockstep_last_error_kind()).decode())


def check(status: int) -> int:
    if status < 0:
        raise last_error()
    return status


class Handle:
    """Frees a pointer when it is closed or collected, and at the latest before Python shuts down:
    after that, the library's threads could no longer call back."""

    def __init__(self, pointer: Pointer, free: Callable[[Pointer], object]) -> None:
        if pointer == ffi.NULL:
            raise last_error()
        self._pointer = pointer
        self._process = process = os.getpid()
        # A forked child has none of the threads that freeing would wait for.
        self._free = weakref.finalize(self, lambda: os.getpid() == process and free(pointer))

    @property
    def is_open(self) -> bool:
        return self._free.alive and os.getpid() == self._process

    @property
    def pointer(self) -> Pointer:
        if not self._free.alive:
            raise Error("the object has been closed")
        if os.getpid() != self._process:
            raise Error("a model cannot be used across a fork; load it in the child process")
        return self._pointer

    def close(self) -> None:
        self._free()

    def __reduce__(self) -> str:
        raise TypeError("a loaded model cannot be pickled or copied; load it again")


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def to_json(value: object) -> bytes:
    return json.dumps(value, allow_nan=False, default=_plain).encode()


def to_c_string(text: StrPath) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise Error(f"{text!r} holds a NUL character")
    return encoded


def to_c_tokens(tokens: Tokens) -> tuple[Pointer, int]:
    return ffi.new("lockstep_token[]", list(tokens)), len(tokens)


def take_bytes(out: Pointer, size: int | None = None) -> bytes:
    """Copies and frees what the library put in a `char**`."""
    try:
        return ffi.string(out[0]) if size is None else ffi.unpack(out[0], size)
    finally:
        lib.lockstep_free(out[0])


def get_json(function: Callable[..., int], *arguments: object) -> Any:
    """Calls a function whose last argument is `char** json`."""
    out = ffi.new("char**")
    check(function(*arguments, out))
    return json.loads(take_bytes(out))


def get_size(function: Callable[..., int], *arguments: object) -> int:
    """Calls a function whose last argument is `uint64_t* bytes`."""
    out = ffi.new("uint64_t*")
    check(function(*arguments, out))
    return int(out[0])


def get_tokens(function: Callable[..., int], *arguments: object) -> list[int]:
    """Calls a function whose last arguments are `lockstep_token** tokens, size_t* count`."""
    out, count = ffi.new("lockstep_token**"), ffi.new("size_t*")
    check(function(*arguments, out, count))
    try:
        return ffi.unpack(out[0], count[0]) if count[0] else []
    finally:
        lib.lockstep_free(out[0])


def copy_floats(values: Pointer, count: int) -> NDArray[np.float32]:
    return np.frombuffer(ffi.buffer(values, count * ffi.sizeof("float")), np.float32).copy()


def version() -> str:
    return ffi.string(lib.lockstep_version()).decode()


def selftest() -> Json:
    """Checks in about a second that this machine computes the same bits as every other. The result
    is what `lockstep selftest --json` prints, and its "passed" is the verdict."""
    return dict(get_json(lib.lockstep_selftest, ffi.new("int32_t*")))


_LOG_LEVELS = {lib.LOCKSTEP_LOG_DEBUG: logging.DEBUG, lib.LOCKSTEP_LOG_INFO: logging.INFO}


@ffi.callback("lockstep_log_fn")
def _log(_user: Pointer, level: int, message: Pointer) -> None:
    text = ffi.string(message).decode(errors="replace")
    logging.getLogger("lockstep").log(_LOG_LEVELS.get(level, logging.WARNING), "%s", text)


check(lib.lockstep_set_log(_log, ffi.NULL))
atexit.register(lib.lockstep_set_log, ffi.NULL, ffi.NULL)
