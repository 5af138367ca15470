"""Running requests. Each can be read from a thread or from an asyncio task."""

import json
from collections import deque
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import closing
from typing import Any, Generic

from typing_extensions import Self

from ._abi import Handle, Pointer, check, ffi, lib
from ._error import Error
from ._results import Chunk, Parsed, Result, read_chunk, read_result
from ._waiting import Reader

# Enough to keep the steps full while the oldest request holds up the rest.
_BATCH_WINDOW = 256


def _next_chunk(generation: Pointer, timeout_ms: int, out: Pointer) -> int:
    return lib.lockstep_generation_next(generation, timeout_ms, ffi.NULL, out)


class Generation(Generic[Parsed]):
    """A request that is already running. Stream it with `for` or `async for`, or wait for it with
    result() or `await`.

    Dropping it, leaving its `with` block or interrupting a wait for it cancels it.
    """

    def __init__(self, pointer: Pointer, schema: type[Parsed] | None) -> None:
        handle = Handle(pointer, lib.lockstep_generation_free)
        self._reader = Reader(
            handle, lib.lockstep_generation_on_ready, lib.lockstep_generation_cancel
        )
        self._schema = schema

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        if (text := self._reader.read(_next_chunk)) is None:
            raise StopIteration
        return read_chunk(json.loads(text))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if (text := await self._reader.read_async(_next_chunk)) is None:
            raise StopAsyncIteration
        return read_chunk(json.loads(text))

    def result(self) -> Result[Parsed]:
        """Waits for the end, and gives the first choice. Chunks that are unread are dropped."""
        return self.results()[0]

    def results(self) -> list[Result[Parsed]]:
        """Likewise, with each of the `n` choices."""
        return self._read_results(self._reader.read(lib.lockstep_generation_result))

    def __await__(self) -> Generator[Any, None, Result[Parsed]]:
        reading = self._reader.read_async(lib.lockstep_generation_result, is_last=True)
        text = yield from reading.__await__()
        return self._read_results(text)[0]

    def _read_results(self, text: bytes | None) -> list[Result[Parsed]]:
        assert text is not None
        raw = json.loads(text)
        return [read_result(one, self._schema) for one in (raw if isinstance(raw, list) else [raw])]

    def cancel(self) -> None:
        """Ends it within one step. Its chunks and result can still be read."""
        self._reader.cancel()

    def end_reasoning(self) -> None:
        """Closes any open reasoning block, as if its budget had run out."""
        check(lib.lockstep_generation_end_reasoning(self._reader.handle.pointer))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


class Batch(Generic[Parsed]):
    """The results of many requests, in their order, for one `for` or `async for` loop.

    The requests start as the loop goes, a few hundred ahead of it, and run in the same steps.
    A request with `n` choices gives that many results.
    """

    def __init__(self, generations: Iterator[Generation[Parsed]]) -> None:
        self._generations = generations

    def __iter__(self) -> Iterator[Result[Parsed]]:
        with closing(self._in_turn()) as generations:
            for generation in generations:
                yield from generation.results()

    async def __aiter__(self) -> AsyncIterator[Result[Parsed]]:
        with closing(self._in_turn()) as generations:
            for generation in generations:
                await generation
                for result in generation.results():
                    yield result

    def _in_turn(self) -> Generator[Generation[Parsed], None, None]:
        running: deque[Generation[Parsed]] = deque()
        started, refusal = 0, None
        try:
            # The requests before one that is refused still give their results.
            try:
                for generation in self._generations:
                    started += 1
                    running.append(generation)
                    if len(running) == _BATCH_WINDOW:
                        yield running.popleft()
            except Error as error:
                refusal = Error(f"request {started}: {error}", error.kind)
            while running:
                yield running.popleft()
            if refusal is not None:
                raise refusal
        finally:
            for generation in running:
                generation.cancel()
