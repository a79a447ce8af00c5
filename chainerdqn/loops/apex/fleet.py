"""The actors as the learner sees them: a bounded, ordered source of chunks."""

import collections
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ray

from chainerdqn._support.errors import RunError
from chainerdqn._support.messages import tell
from chainerdqn.loops.apex.chunks import Chunk
from chainerdqn.loops.apex.collector import Assignment
from chainerdqn.loops.apex.remote import Failure, RemoteCollector, pack

# One to work on while the other travels. A new request goes out only when a chunk is taken.
REQUESTS_PER_ACTOR = 2
_PATIENCE_SECONDS = 60
_TRIES_ON_ONE_MACHINE = 5


@dataclass
class _Member:
    index: int
    actor: Any
    packed: list[Any]
    requests: collections.deque[Any] = field(default_factory=collections.deque)
    # The series and number of the chunk that continues the last one taken.
    expected: tuple[str, int] | None = None
    # None once its silence has been reported.
    heard_at: float | None = field(default_factory=time.monotonic)


class Fleet:
    """Ray restarts a dead actor wherever there is room, and gives it the open requests again.

    A cluster may take any time to replace a node, so there Ray never gives up.
    """

    def __init__(self, assignments: Sequence[Assignment], on_cluster: bool) -> None:
        remote = RemoteCollector.options(max_task_retries=-1 if on_cluster else _TRIES_ON_ONE_MACHINE)  # type: ignore[attr-defined]
        # In the order of their turns, so that none is starved when the learner is the slower side.
        self._members = [_Member(each.index, remote.remote(), pack(each)) for each in assignments]
        self.requests = 0

    def publish(self, weights: dict[str, np.ndarray]) -> None:
        """Later requests carry these."""
        self._weights = ray.put(weights)

    def next_chunk(self, timeout: float) -> tuple[int, Chunk] | None:
        """An actor's number, and a chunk that begins new episodes or continues the last one that it gave."""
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
        """Ray ends an actor once nothing refers to it."""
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
