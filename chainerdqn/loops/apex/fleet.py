"""The collectors as Ray actors, which the learner sees as one bounded, ordered source of chunks."""

import collections
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import chainer
import numpy as np
import ray
from ray import cloudpickle

from chainerdqn import ops
from chainerdqn._support.errors import InputError, RunError, first_line
from chainerdqn._support.messages import tell
from chainerdqn.loops.apex import cluster
from chainerdqn.loops.apex.collector import Assignment, Chunk, Collector

# One to work on while the other travels. A new request goes out only when a chunk is taken.
REQUESTS_PER_ACTOR = 2
_PATIENCE_SECONDS = 60
_TRIES_ON_ONE_MACHINE = 5

# Chainer makes its links' metaclass on the fly. Unless pickle finds it by name, a script's own chain cannot travel.
chainer.utils.meta.base_metaclass = type(chainer.Chain)


class Failure(NamedTuple):
    """An actor's exception. It is returned, since Ray would print a raised one and try again."""

    summary: str
    traceback: str


def pack(assignment: Assignment) -> list[ray.ObjectRef]:
    """Store an assignment for an actor and its restarts. Ray passes a reference in a list on without fetching it."""
    try:
        return [ray.put(cloudpickle.dumps(assignment))]
    except Exception as error:
        raise InputError(
            f"Ray cannot send the environment, the model or the explorer ({first_line(error)})",
            "pass a function that makes the environment, and refers to nothing that cannot be copied",
        ) from error


@ray.remote(num_cpus=1, max_restarts=-1, scheduling_strategy="SPREAD")
class RemoteCollector:
    """A collector in a Ray actor, built at the first request after each start."""

    _collector: Collector | None = None

    def collect(
        self, packed: list[ray.ObjectRef], weights: dict[str, np.ndarray], request: int, afresh: bool
    ) -> Chunk | Failure:
        try:
            self._collector = self._collector or _unpack(packed)
            return self._collector.collect(weights, request, afresh)
        except BaseException as error:
            if hasattr(error, "ray_terminate_msg"):  # Ray's own SystemExit, as on a node that is shut down
                raise
            return Failure(f"{type(error).__name__}: {first_line(error)}", traceback.format_exc())


def _unpack(packed: list[ray.ObjectRef]) -> Collector:
    assignment = cloudpickle.loads(ray.get(packed[0]))
    ops.set_threads(1)
    ops.set_kernels(assignment.kernels)
    return Collector(assignment)


@dataclass
class _Member:
    """One actor, and its open requests."""

    index: int
    actor: ray.actor.ActorHandle
    packed: list[ray.ObjectRef]
    requests: collections.deque[ray.ObjectRef] = field(default_factory=collections.deque)
    # The series and number of the chunk that continues the last one taken.
    expected: tuple[str, int] | None = None
    # None once its silence has been reported.
    heard_at: float | None = field(default_factory=time.monotonic)


class Fleet:
    """The actors of a run. Ray restarts a dead one wherever there is room, and gives it the open requests again.

    A cluster may take any time to replace a node, so there Ray never gives up.
    """

    def __init__(self, assignments: Sequence[Assignment]) -> None:
        remote = RemoteCollector.options(max_task_retries=_TRIES_ON_ONE_MACHINE if cluster.is_private() else -1)  # type: ignore[attr-defined]
        # In the order of their turns, so that none is starved when the learner is the slower side.
        self._members = [_Member(each.index, remote.remote(), pack(each)) for each in assignments]
        self.requests = 0
        self._head = cluster.HeadWatch()

    def publish(self, weights: dict[str, np.ndarray]) -> None:
        """Set the weights that later requests carry."""
        self._weights = ray.put(weights)

    def next_chunk(self, timeout: float) -> tuple[int, Chunk] | None:
        """An actor's number, and a chunk that begins new episodes or continues the last one that it gave."""
        self._head.require_alive()
        for member in self._members:
            self._keep_busy(member)
        oldest = [member.requests[0] for member in self._members]
        ready, _ = ray.wait(oldest, timeout=timeout)
        position = oldest.index(ready[0]) if ready else len(oldest)
        for member in self._members[:position]:
            _report_long_silence(member)
        if not ready:
            return None
        member = self._members.pop(position)
        self._members.append(member)
        chunk = _take(member)
        # A request that Ray ran twice leaves a gap, which must not be sewn shut.
        if chunk.number and (chunk.series, chunk.number) != member.expected:
            member.expected = None
            member.requests.clear()
            return None
        member.expected = chunk.series, chunk.number + 1
        return member.index, chunk

    def close(self) -> None:
        """Let the actors go: Ray ends one once nothing refers to it."""
        self._head.close()
        self._members.clear()

    def _keep_busy(self, member: _Member) -> None:
        while len(member.requests) < REQUESTS_PER_ACTOR:
            afresh = not member.requests and member.expected is None
            member.requests.append(member.actor.collect.remote(member.packed, self._weights, self.requests, afresh))
            self.requests += 1


def _take(member: _Member) -> Chunk:
    try:
        answer = ray.get(member.requests.popleft())
    except ray.exceptions.RayError as error:
        raise RunError(
            f"actor {member.index} keeps dying ({type(error).__name__})", "see Ray's logs, and the free memory"
        ) from error
    if isinstance(answer, Failure):
        raise RunError(f"actor {member.index} failed: {answer.summary}") from Exception(answer.traceback)
    member.heard_at = time.monotonic()
    return answer


def _report_long_silence(member: _Member) -> None:
    if member.heard_at is not None and time.monotonic() - member.heard_at > _PATIENCE_SECONDS:
        member.heard_at = None
        tell(f"warning: actor {member.index} is silent; it lacks a free CPU, hangs or keeps dying: see `ray status`")
