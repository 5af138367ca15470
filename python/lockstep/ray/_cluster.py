"""A Ray cluster on this machine that talks to nothing else.

Ray has no one switch for that. What is changed here is private to it, which is why the `ray`
extra names a minor version; each change fails loudly if its target has gone.
"""

import ipaddress
import os
from unittest import mock


def is_loopback(host: str) -> bool:
    try:
        # A socket that listens on both versions of IP gives an IPv4 address this prefix.
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def start_private_cluster(cpus: int) -> None:
    """Call it before anything imports Ray."""
    # Despite its name, on every system this makes the node's address 127.0.0.1. Otherwise Ray
    # finds it by routing to a public DNS server, and listens there.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError("Ray was imported too early to be kept on loopback")
    # Without a dashboard, its process still starts, and asks three clouds' metadata services
    # where it is, even with usage statistics off. A TPU count of 0 stops a like question.
    with mock.patch("ray._private.services.start_api_server", return_value=(None, None)):
        ray.init("local", num_cpus=cpus, num_gpus=0, resources={"TPU": 0}, include_dashboard=False)


def keep_replica_on_loopback() -> None:
    """Once its constructor returns, a replica opens a gRPC port on every interface."""
    import ray
    from ray.serve._private import replica

    if is_loopback(ray.util.get_node_ip_address()):
        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")
