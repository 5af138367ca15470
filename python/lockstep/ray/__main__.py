"""Serves OpenAI's chat and completions routes from replicas on Ray Serve."""

import argparse
import importlib.util
import json
import os
import signal
import sys
import time

from .._abi import Json
from .._arguments import given
from .._error import Error
from ._cluster import is_loopback, start_private_cluster
from ._fitting import processor_count, shared_context_length

_APPLICATION = "lockstep"


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _names(text: str) -> list[str]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return names
    raise argparse.ArgumentTypeError("the list is empty")


def _json_object(text: str) -> Json:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"it is not JSON: {error}") from error
    raise argparse.ArgumentTypeError("expected a JSON object")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("lockstep-ray", description=__doc__)
    add = parser.add_argument
    add("-m", "--model", help="a GGUF file, a Hugging Face folder or owner/name[:quant]")
    add("--replicas", type=_positive, default=2, help="default: %(default)s")
    add("-t", "--threads", type=_positive, help="for each replica")
    add("-c", "--ctx-size", type=_positive, help="the context of each request")
    add("--quant", help="the quantisation to apply at load")
    add("--engine", type=_json_object, default={}, help="other options of lockstep.Engine, as JSON")
    add("--alias", type=_names, default=[], help="the model's name in responses")
    add("--address", help="a running Ray cluster, or `auto`; default: start one on loopback")
    add("--host", default="127.0.0.1", help="default: %(default)s")
    add("--port", type=_positive, default=8080, help="default: %(default)s")
    add(
        "--api-key",
        type=_names,
        help="KEY,...; default: $LOCKSTEP_API_KEY or $LLAMA_API_KEY",
    )
    add("--allowed-hosts", type=_names, default=[], help="NAME,... for Host headers; * is any")
    add("--max-queue", type=_positive, default=256, help="default: %(default)s")
    return parser.parse_args()


def _api_keys(flags: argparse.Namespace) -> list[str]:
    """From the flag, or else from the first variable that is set."""
    if flags.api_key:
        return flags.api_key
    for name in ("LOCKSTEP_API_KEY", "LLAMA_API_KEY"):
        if name in os.environ:
            try:
                return _names(os.environ[name])
            except argparse.ArgumentTypeError:
                sys.exit(f"error: {name} is set but holds no key; give it one, or unset it")
    return []


def _serve(flags: argparse.Namespace) -> None:
    model, threads = flags.model, flags.threads
    if model is not None and os.path.exists(model):
        model = os.path.abspath(model)
    engine = flags.engine | given(model=model, context_length=flags.ctx_size, quant=flags.quant)
    if flags.address is None:
        engine["context_length"] = shared_context_length(engine, flags.replicas)
        threads = threads or max(1, processor_count() // flags.replicas)
        start_private_cluster(threads * flags.replicas)

    import ray
    from ray import serve

    from .app import Settings, build

    if flags.address is not None:
        ray.init(flags.address)
    if not flags.api_key and not is_loopback(flags.host):
        warning = f"warning: anyone who can reach {flags.host} can use it; see --api-key"
        print(warning, file=sys.stderr)
    checks_host = flags.allowed_hosts or is_loopback(flags.host)
    settings = Settings(
        replicas=flags.replicas,
        threads=threads,
        engine=engine,
        aliases=flags.alias,
        api_keys=flags.api_key,
        allowed_hosts=[*flags.allowed_hosts, flags.host] if checks_host else ["*"],
        max_queue=flags.max_queue,
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    serve.start(http_options={"host": flags.host, "port": flags.port})
    try:
        serve.run(build(settings), name=_APPLICATION, logging_config={"enable_access_log": False})
        host = f"[{flags.host}]" if ":" in flags.host else flags.host
        print(f"listening on http://{host}:{flags.port}", file=sys.stderr, flush=True)
        while True:
            time.sleep(3600)
    finally:
        serve.delete(_APPLICATION)


def main() -> None:
    flags = _parse_arguments()
    flags.api_key = _api_keys(flags)
    if importlib.util.find_spec("ray") is None:
        sys.exit("error: Ray is not installed; install lockstep-llm with its `ray` extra")
    try:
        _serve(flags)
    except KeyboardInterrupt:
        pass
    except (Error, OSError, RuntimeError, TypeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
