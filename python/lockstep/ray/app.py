"""The Ray Serve application: `serve run lockstep.ray.app:build model=MODEL replicas=4`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt
from ray import serve

from .._arguments import given
from ._access import Access
from ._cluster import keep_replica_on_loopback
from ._fitting import with_shared_context
from ._gateway import Gateway
from ._routes import Part, PinnedRequest, Routes

_ROUTER = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
_REQUESTS_AT_ONCE = 16  # as in an engine that is not given `parallel`


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str | None = None  # every node must be able to read or download it
    replicas: PositiveInt = 2
    # For each replica, which reserves that many CPUs. Unset, each takes a node of its own.
    threads: PositiveInt | None = None
    engine: dict[str, Any] = {}  # any other options of lockstep.Engine
    aliases: list[str] = []
    api_keys: list[str] = []
    allowed_hosts: list[str] = []  # besides loopback's names; "*" is any
    max_queue: PositiveInt = 256


class Replica:
    def __init__(self, engine_options: dict[str, Any], aliases: list[str]) -> None:
        keep_replica_on_loopback()
        name = serve.get_replica_context().replica_id.unique_id
        self._routes = Routes(name, engine_options, aliases)

    async def answer(self, request: PinnedRequest) -> AsyncGenerator[Part, None]:
        async with aclosing(self._routes.answer(request)) as parts:
            async for part in parts:
                yield part


def build(settings: Settings) -> serve.Application:
    access = Access(settings.api_keys, settings.allowed_hosts)
    engine = given(**{"model": settings.model, "threads": settings.threads} | settings.engine)
    engine = with_shared_context(engine, settings.replicas, settings.threads)
    at_once = settings.engine.get("parallel") or _REQUESTS_AT_ONCE
    placement: dict[str, Any] = {} if settings.threads else {"max_replicas_per_node": 1}
    replicas = serve.deployment(
        Replica,
        num_replicas=settings.replicas,
        ray_actor_options={"num_cpus": settings.threads or 1},
        # A replica that is full passes a conversation to the next one on the ring.
        request_router_config={"request_router_class": _ROUTER},
        max_ongoing_requests=at_once,
        max_queued_requests=settings.max_queue,
        health_check_period_s=2,
        **placement,
    ).bind(engine, settings.aliases)
    return serve.deployment(
        Gateway,
        # It holds the streams, so it lives on the one node that the cluster cannot lose anyway.
        ray_actor_options={"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}},
        # With room to refuse those that find the queue full.
        max_ongoing_requests=2 * (settings.replicas * at_once + settings.max_queue),
    ).bind(replicas, access)
