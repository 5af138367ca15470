"""The deployment that takes HTTP requests, pins them and passes them to the replicas."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from ray.exceptions import RayActorError, RayTaskError
from ray.serve.exceptions import BackPressureError
from ray.serve.handle import DeploymentHandle
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from .._abi import Json
from .._error import Error
from ._access import Access, Refusal
from ._affinity import affinity_key
from ._cluster import keep_replica_on_loopback
from ._failover import ReplicaLost, relay
from ._routes import Part, PinnedRequest

MAX_BODY_BYTES = 32 << 20

# Those that keep no state on a replica, and whose streams can be resumed.
_PATHS = ("/v1/chat/completions", "/v1/completions", "/v1/models", "/health")

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "invalid_request_error",
    429: "rate_limit_error",
    503: "unavailable_error",
}


def _error(status: int, message: str) -> Json:
    fields = {"code": status, "message": message, "type": _ERROR_TYPES[status], "param": None}
    return {"error": fields}


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BODY_BYTES:
            raise Refusal(413, f"the body is longer than {MAX_BODY_BYTES} bytes")
    return bytes(body)


async def _attempt(
    replicas: DeploymentHandle, request: PinnedRequest
) -> AsyncGenerator[Part, None]:
    parts: Any = replicas.answer.remote(request)
    try:
        async for part in parts:
            yield part
    except RayActorError as error:
        raise ReplicaLost from error
    except BackPressureError as error:
        raise Error("too many requests are waiting; try again later", "limit_exceeded") from error
    except RayTaskError as error:
        raise Error(str(error.cause), "internal") from error
    finally:
        parts.cancel()


async def _events(first: Part, rest: AsyncGenerator[Part, None]) -> AsyncGenerator[bytes, None]:
    async with aclosing(rest):
        yield first.data
        try:
            async for part in rest:
                yield part.data
        except Error as error:
            yield f"data: {json.dumps(_error(503, str(error)))}\n\n".encode()


class Gateway:
    def __init__(self, replicas: DeploymentHandle, access: Access) -> None:
        keep_replica_on_loopback()
        self._replicas = replicas
        self._access = access

    async def __call__(self, request: Request) -> Response:
        try:
            return await self._answer(request)
        except Refusal as refusal:
            status, message = refusal.status, str(refusal)
        except Error as error:
            status, message = 429 if error.kind == "limit_exceeded" else 503, str(error)
        return JSONResponse(_error(status, message), status)

    async def _answer(self, request: Request) -> Response:
        path = request.scope["path"].rstrip("/")
        local_address, _ = request.scope.get("server") or (None, None)
        tenant = self._access.admit(path, request.headers, local_address)
        if path not in _PATHS:
            raise Refusal(404, f"the routes here are {', '.join(_PATHS)}")
        body = await _read_body(request)
        session = request.headers.get("x-session-id") or affinity_key(body)
        replicas = self._replicas.options(stream=True, session_id=session)
        pinned = PinnedRequest(request.method, path, body, tenant)
        parts = relay(pinned, partial(_attempt, replicas))
        first = await anext(parts)
        headers = {"Content-Type": first.content_type, "X-Lockstep-Replica": first.replica}
        if first.is_stream:
            headers["Cache-Control"] = "no-cache"
            return StreamingResponse(_events(first, parts), first.status, headers)
        await parts.aclose()
        return Response(first.data, first.status, headers)
