"""Joining a Ray cluster or starting a private one, and noticing when its head is gone."""

import contextlib
import logging
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from unittest import mock

import psutil
import ray
from ray._private import node, ray_constants, utils, worker

from chainerdqn._support.errors import InputError, RunError, first_line
from chainerdqn._support.messages import tell
from chainerdqn._support.system import require_memory, signal_handlers_restored

_STORE_BYTES, _ACTOR_BYTES = 2**29, 150 * 10**6
_UV_SWITCH = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
# A resource that marks the node of a private Ray, in its command line too.
_PRIVATE = "chainerdqn_private"
# The head counts as lost after so many unanswered calls in a row, with so many seconds between them.
_CALLS, _CALL_SECONDS = 5, 2.0
_ADDRESS = re.compile(r"\[?([\w.:-]+?)\]?:([0-9]{1,5})")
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
    """Be connected within the block. A connection that the calling program has made is used, and left open."""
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
                "resources": {_PRIVATE: 1},
            }
            remedy = "set RAY_TMPDIR to a short path with free space"
        else:
            address = _find_cluster() if address == "auto" else address
            _require_answer(address)
            options, remedy = {}, "run on a node of the cluster, with the cluster's own Python and Ray"
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # Ray prints its notices there
        # Under `uv run`, Ray would upload the current folder, and have uv install it again for each actor.
        if _UV_SWITCH not in os.environ:
            stack.enter_context(mock.patch.object(ray_constants, _UV_SWITCH, False))
        # Ray sets the handler of SIGTERM both when it starts and when it ends.
        stack.enter_context(signal_handlers_restored())
        stack.callback(ray.shutdown)
        try:
            with signal_handlers_restored():
                ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **options)
        except ray.exceptions.AuthenticationError as error:
            advice = " ".join(str(error).split())
            raise InputError(f"the token for Ray at {address or 'this machine'} is missing or wrong", advice) from None
        except Exception as error:
            raise RunError(f"Ray did not start ({first_line(error)})", remedy) from error
        yield


def is_private() -> bool:
    """Whether this process started the Ray that it is connected to, so that no other node will come to help."""
    return worker._global_node is not None and worker._global_node.is_head()


class HeadWatch:
    """Calls Ray's head from a thread, so that a run is saved in the minute for which Ray lets it outlive the head."""

    def __init__(self) -> None:
        self._address = ray.get_runtime_context().gcs_address
        self._closed, self._problem = threading.Event(), ""
        self._heeds_signals = threading.current_thread() is threading.main_thread()
        # Through Ray Client, the head is out of our reach, and its end does not end us.
        if worker._global_node is not None:
            threading.Thread(target=self._watch, name="chainerdqn-ray-head", daemon=True).start()

    def require_alive(self) -> None:
        if self._problem:
            self.close()
            raise RunError(self._problem)

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        missed = 0
        while missed < _CALLS:
            if self._closed.wait(_CALL_SECONDS):
                return
            problem = _problem_at(self._address)
            missed = missed + 1 if problem else 0
        self._problem = f"Ray's head at {self._address} is gone ({problem})"
        # A learner that is in a long evaluation asks us nothing, but gives the evaluation up on a signal.
        if not self._closed.wait(_CALLS * _CALL_SECONDS) and self._heeds_signals and ray.is_initialized():
            tell(f"{self._problem}, so the run stops")
            os.kill(os.getpid(), signal.SIGTERM)


def _find_cluster() -> str:
    """What `auto` means. Ray's own search would also take another run's private Ray, which ends with that run."""
    if (given := os.environ.get("RAY_ADDRESS", "")) not in ("", "auto"):
        return given
    running = []
    for process in psutil.process_iter(["name", "cmdline"]):
        words = process.info["cmdline"] or []
        if process.info["name"] == "raylet" and not any(_PRIVATE in word for word in words):
            running += [word.partition("=")[2] for word in words if word.startswith("--gcs-address=")]
    latest = utils.read_ray_address()  # of the last `ray start`
    if not (running or latest):
        raise InputError("no Ray cluster has a node on this machine", "run `ray start` here, or give no address")
    return running[0] if running and latest not in running else latest


def _require_answer(address: str) -> None:
    """Refuse a wrong address, which Ray itself would keep trying for minutes."""
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[2]) > 65535:
        raise InputError(f"address must be HOST:PORT or auto, not {address!r:.80}", "run on a node of the cluster")
    if problem := _problem_at(address):
        raise InputError(
            f"no Ray answers at {address} ({problem})", "give the address that `ray start` prints, or none"
        )


def _problem_at(address: str) -> str:
    """Why no head service answers at HOST:PORT, or nothing if one does."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=5) as link:
            link.sendall(_HTTP2_GREETING)
            with contextlib.suppress(ConnectionResetError):  # as by a head that wants TLS
                if link.recv(5) == b"HTTP/":
                    return "a web server does, such as the dashboard"
    except (OSError, UnicodeError) as error:
        return first_line(error)
    return ""
