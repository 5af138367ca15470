"""The server's routes on one model, for requests that any replica would answer alike."""

import json
import secrets
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from .._abi import Handle, Json, Pointer, ffi, lib, to_c_string, to_json
from .._engine import Engine
from .._waiting import Reader


@dataclass(frozen=True)
class PinnedRequest:
    """An HTTP request, with all that chance and the clock would otherwise decide."""

    method: str
    path: str
    body: bytes
    tenant: str = ""  # Different tenants share no cached prefix and no draft history.
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    time: int = field(default_factory=lambda: int(time.time()))
    seed: int = field(default_factory=lambda: secrets.randbits(31))  # unless the body has one


@dataclass(frozen=True)
class Part:
    """A whole response, or some whole events of a stream."""

    status: int
    content_type: str
    data: bytes
    replica: str
    context_length: int  # that it gives a request without n_ctx

    @property
    def is_stream(self) -> bool:
        return self.content_type.startswith("text/event-stream")


def _next_data(exchange: Pointer, timeout_ms: int, out: Pointer) -> int:
    # JSON holds no NUL, so the size is not needed.
    return lib.lockstep_exchange_next(exchange, timeout_ms, out, ffi.NULL)


class Routes:
    def __init__(self, replica: str, engine_options: Json, aliases: list[str]) -> None:
        self._replica = replica
        with Engine(**engine_options) as engine:
            loaded = engine.info["options"]
            self._context_length = loaded["defaults"].get("n_ctx") or loaded["context_length"]
            pointer = lib.lockstep_service_create(
                engine._handle.pointer, ffi.NULL, ffi.NULL, to_json({"aliases": aliases})
            )
            self._service = Handle(pointer, lib.lockstep_service_free)

    async def answer(self, request: PinnedRequest) -> AsyncGenerator[Part, None]:
        pinned = {name: getattr(request, name) for name in ("id", "time", "seed", "tenant")}
        pointer = lib.lockstep_exchange_start(
            self._service.pointer,
            to_c_string(request.method),
            to_c_string(request.path),
            request.body,
            len(request.body),
            to_json(pinned),
        )
        exchange = Handle(pointer, lib.lockstep_exchange_free)
        reader = Reader(exchange, lib.lockstep_exchange_on_ready, lib.lockstep_exchange_cancel)
        try:
            head = json.loads(await reader.read_async(lib.lockstep_exchange_head) or b"")
            while (data := await reader.read_async(_next_data)) is not None:
                yield Part(
                    head["status"], head["content_type"], data, self._replica, self._context_length
                )
        finally:
            exchange.close()
