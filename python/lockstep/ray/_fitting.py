"""One context size for all replicas.

Left to itself, each replica would fit its context to the memory that it found free. The same
request could then get different answers, and a replica with a smaller context could not take over
from one with a larger.
"""

import json
import os

from .._abi import Json, ffi, last_error, lib, take_bytes, to_json
from .._arguments import request_fields
from .._options import Params
from .._waiting import run_interruptibly


def processor_count() -> int:
    """Those that this process may run on, where the system can tell."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _fit(options: Json) -> Json:
    defaults = request_fields(options.get("defaults", {}), Params)
    text = to_json(options | {"defaults": defaults})

    def call(progress: object) -> Json:
        info = ffi.new("char**")
        if lib.lockstep_model_fit(text, progress, ffi.NULL, info) == lib.LOCKSTEP_FIT_ERROR:
            raise last_error()
        return json.loads(take_bytes(info))

    return run_interruptibly(call, None)


def shared_context_length(options: Json, replicas: int) -> int:
    """The context size with which this many replicas fit on this machine together.

    It also downloads and checks the model once, where each replica would fail three times.
    """
    alone = _fit(options)
    if options.get("context_length"):
        return alone["context_length"]
    memory = alone["memory"]
    others = (replicas - 1) * (memory["total_bytes"] - memory["context_bytes"])
    together = {
        "parallel": replicas * alone["sequences"],
        "fit_margin_bytes": memory["margin_bytes"] + others,
    }
    return _fit(options | together)["context_length"]


def with_shared_context(options: Json, replicas: int, threads: int | None) -> Json:
    """The options for every replica of a cluster whose nodes are like this machine."""
    if options.get("context_length"):
        return options
    on_one_node = min(replicas, processor_count() // threads) if threads else 1
    return options | {"context_length": shared_context_length(options, max(on_one_node, 1))}
