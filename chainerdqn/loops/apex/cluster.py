"""Joining a Ray cluster, or starting a private one."""

import contextlib
import logging
import os
import re
import socket
import sys
from collections.abc import Iterator
from unittest import mock

import ray
from ray._private import node, ray_constants

from chainerdqn._support.errors import InputError, RunError, first_line
from chainerdqn._support.system import require_memory

_STORE_BYTES, _ACTOR_BYTES = 2**29, 150 * 10**6
_UV_SWITCH = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


@contextlib.contextmanager
def private_ray() -> Iterator[None]:
    """A Ray that is started in here stays on loopback, and calls nobody."""
    switches = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    with (
        mock.patch.dict(os.environ, switches),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with no dashboard and no usage statistics, this server would ask the clouds' metadata services.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        yield


@contextlib.contextmanager
def connection(address: str | None, actors: int) -> Iterator[None]:
    """A connection that the calling program has made already is used, and left open."""
    if ray.is_initialized():
        yield
        return
    with contextlib.ExitStack() as stack:
        if address is None:
            require_memory(actors * _ACTOR_BYTES, f"a Ray of {actors} actors", "lower --actors, or use a cluster")
            stack.enter_context(private_ray())
            options = {
                "include_dashboard": False,
                "num_cpus": actors,
                "num_gpus": 0,
                "object_store_memory": _STORE_BYTES,
            }
            remedy = "set RAY_TMPDIR to a short path with free space"
        else:
            _require_answer(address)
            options, remedy = {}, "check that every node runs this Python and this Ray"
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # Ray prints its notices there
        # Under `uv run`, Ray would upload the current folder, and have uv install it again for each actor.
        if _UV_SWITCH not in os.environ:
            stack.enter_context(mock.patch.object(ray_constants, _UV_SWITCH, False))
        stack.callback(ray.shutdown)
        try:
            ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:
            raise RunError(f"Ray did not start ({first_line(error)})", remedy) from error
        yield


def _require_answer(address: str) -> None:
    """Ray itself keeps trying a wrong address for minutes."""
    if address == "auto":
        return
    match = re.fullmatch(r"\[?([\w.:-]+?)\]?:([0-9]{1,5})", address)
    if not match or int(match[2]) > 65535:
        raise InputError(f"address must be HOST:PORT or auto, not {address!r:.80}", "run on a node of the cluster")
    try:
        with socket.create_connection((match[1], int(match[2])), timeout=5) as link:
            link.sendall(_HTTP2_GREETING)
            if link.recv(5) == b"HTTP/":
                raise ConnectionError("a web server does, such as the dashboard")
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"no Ray answers at {address} ({first_line(error)})", "give the address that `ray start` prints, or none"
        ) from None
