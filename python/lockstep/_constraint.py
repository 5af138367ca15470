"""Constraints that are written in Python."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._abi import Pointer, check, ffi, lib, to_c_string


class Constraint(ABC):
    """A position in a language of allowed outputs. See Engine.add_constraint().

    The methods run on the engine's thread, where they may use a Tokenizer but no Engine. Their
    answers must depend on the accepted tokens alone, or runs will not repeat. An exception fails
    its own request only.
    """

    @abstractmethod
    def clone(self) -> "Constraint":
        """An independent copy. Speculation takes one for each drafted token."""

    @abstractmethod
    def fill_mask(self, mask: NDArray[np.uint32]) -> None:
        """Sets the bits of the allowed tokens in an array of zeros: token t is bit t % 32 of
        mask[t // 32]. The tokenizer's end_tokens are allowed where the output is complete."""

    @abstractmethod
    def accept(self, token: int) -> None:
        """Moves past a token that the mask allows."""

    def forced_bytes(self) -> bytes:
        """What every continuation starts with. It is only a draft, and changes no token."""
        return b""


# The factories and constraints that the library holds, by their addresses.
_held: dict[int, Any] = {}


def _hold(value: object) -> Pointer:
    box = [value]  # a clone may be the same object, if it never changes
    _held[id(box)] = box
    return ffi.cast("void*", id(box))


def _address(pointer: Pointer) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def _get(pointer: Pointer) -> Any:
    return _held[_address(pointer)][0]


_CALLBACKS = ffi.new("lockstep_constraint_callbacks*")
_CALLBACKS.struct_size = ffi.sizeof("lockstep_constraint_callbacks")


def _callback(failure: object) -> Callable[[Callable[..., Any]], Pointer]:
    """Makes a function `_NAME` the member NAME, which returns `failure` after an exception."""

    def install(function: Callable[..., Any]) -> Pointer:
        @functools.wraps(function)
        def guarded(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except BaseException as error:
                message = f"{type(error).__name__}: {error}"
                lib.lockstep_set_error(message.encode(errors="replace"))
                return failure

        member = function.__name__.removeprefix("_")
        callback = ffi.callback(ffi.typeof(getattr(_CALLBACKS, member)), guarded)
        setattr(_CALLBACKS, member, callback)
        return callback

    return install


@_callback(ffi.NULL)
def _create(factory: Pointer, grammar: Pointer, size: int) -> Pointer:
    return _hold(_get(factory)(ffi.unpack(grammar, size).decode()))


@_callback(ffi.NULL)
def _clone(_factory: Pointer, state: Pointer) -> Pointer:
    return _hold(_get(state).clone())


@_callback(None)
def _destroy(_factory: Pointer, state: Pointer) -> None:
    del _held[_address(state)]


@_callback(-1)
def _fill_mask(_factory: Pointer, state: Pointer, mask: Pointer, words: int) -> int:
    # Not a view of the library's memory, which a traceback or the constraint itself could keep.
    bits: NDArray[np.uint32] = np.zeros(2 * words, "<u4")
    _get(state).fill_mask(bits)
    ffi.memmove(mask, bits, bits.nbytes)
    return 0


@_callback(-1)
def _accept(_factory: Pointer, state: Pointer, token: int) -> int:
    _get(state).accept(token)
    return 0


@_callback(-1)
def _forced_bytes(_factory: Pointer, state: Pointer, buffer: Pointer, capacity: int) -> int:
    forced = _get(state).forced_bytes()[:capacity]
    ffi.memmove(buffer, forced, len(forced))
    return len(forced)


@_callback(None)
def _release(factory: Pointer) -> None:
    del _held[_address(factory)]


def add_constraint(engine: Pointer, name: str, factory: Callable[[str], Constraint]) -> None:
    def create(grammar: str) -> Constraint:
        return factory(grammar.removeprefix(f"%{name}").lstrip())

    c_name, user = to_c_string(name), _hold(create)
    status = lib.lockstep_engine_add_constraint(engine, c_name, _CALLBACKS, user)
    if status < 0:
        del _held[_address(user)]
    check(status)
