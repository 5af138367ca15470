"""Waiting for the library in ways that Ctrl-C, or the cancelling of a task, can end."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from ._abi import Handle, Pointer, check, ffi, lib, take_bytes
from ._waker import Waker

T = TypeVar("T")

# Python runs signal handlers only between calls, so this is the longest delay of Ctrl-C.
_SLICE_MS = 50


@dataclass(frozen=True, slots=True)
class Progress:
    stage: Literal["download", "load", "evaluate"]
    item: str
    done: int  # bytes, or for "evaluate" tokens
    total: int


OnProgress = Callable[[Progress], object]


def run_interruptibly(call: Callable[[Pointer], T], on_progress: OnProgress | None) -> T:
    """Runs `call(progress_callback)` off the main thread, which stays free to take a signal."""
    abandoned = threading.Event()
    failures: list[BaseException] = []

    @ffi.callback("lockstep_progress_fn")
    def progress(_user: Pointer, stage: Pointer, item: Pointer, done: int, total: int) -> bool:
        try:
            if on_progress is not None and not abandoned.is_set():
                name = os.fsdecode(ffi.string(item))
                on_progress(Progress(ffi.string(stage).decode(), name, done, total))
        except BaseException as failure:
            failures.append(failure)
            abandoned.set()
        return abandoned.is_set()

    try:
        # No other thread gets signals, and once the main one has ended a pool takes no work.
        if threading.current_thread() is not threading.main_thread():
            return call(progress)
        with ThreadPoolExecutor(1, "lockstep") as pool:
            try:
                future = pool.submit(call, progress)
                # On Windows, a signal does not interrupt a wait for a lock.
                while wait([future], _SLICE_MS / 1000).not_done:
                    continue
                return future.result()
            finally:
                abandoned.set()
    finally:
        if failures:
            raise failures[0] from None


class Reader:
    """Reads text from a running request, with a function such as lockstep_generation_result().

    A read gives None at the end. One that is interrupted cancels the request.
    """

    def __init__(self, handle: Handle, on_ready: Any, cancel: Any) -> None:
        self.handle = handle
        self._on_ready = on_ready
        self._cancel = cancel
        self._one_waiter = asyncio.Lock()  # a request has one wake callback
        self._waker: Waker | None = None  # kept between the reads of a stream
        self._unclaimed: dict[Any, bytes] = {}  # what was read for a task just as it was cancelled

    def cancel(self) -> None:
        if self.handle.is_open:  # the collector may free it before whatever holds it
            self._cancel(self.handle.pointer)

    def read(self, function: Any) -> bytes | None:
        if text := self._unclaimed.pop(function, None):
            return text
        out = ffi.new("char**")
        try:
            while self._pending(function, _SLICE_MS, out):
                continue
        except BaseException:
            self.cancel()
            raise
        return take_bytes(out) if out[0] else None

    async def read_async(self, function: Any, *, is_last: bool = False) -> bytes | None:
        if text := self._unclaimed.pop(function, None):
            return text
        out = ffi.new("char**")
        try:
            # A reader that has fallen behind must not keep the loop to itself.
            await asyncio.sleep(0)
            if self._pending(function, 0, out):
                async with self._one_waiter:
                    await self._wait_while(lambda: self._pending(function, 0, out))
        except BaseException:
            self.cancel()
            if out[0]:
                self._unclaimed[function] = take_bytes(out)
            is_last = True
            raise
        finally:
            if is_last or not out[0]:
                self._waker = None
        return take_bytes(out) if out[0] else None

    def _pending(self, function: Any, timeout_ms: int, out: Pointer) -> bool:
        return check(function(self.handle.pointer, timeout_ms, out)) == lib.LOCKSTEP_PENDING

    async def _wait_while(self, pending: Callable[[], bool]) -> None:
        pointer = self.handle.pointer
        self._waker = waker = Waker.of_running_loop()
        try:
            user = ffi.cast("void*", waker.descriptor)
            check(self._on_ready(pointer, lib.lockstep_wake_descriptor, user))
            await waker.wait_while(pending)
        finally:
            self._on_ready(pointer, ffi.NULL, ffi.NULL)
