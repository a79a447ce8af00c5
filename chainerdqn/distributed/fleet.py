"""The actors as the learner sees them: a bounded, ordered source of chunks."""

import collections
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import ray

from chainerdqn.distributed.chunks import Chunk
from chainerdqn.distributed.collector import Assignment, CollectorProcess
from chainerdqn.errors import InputError, RunError, first_line
from chainerdqn.messages import tell

# One to work on while the other travels. A new request goes out only when a chunk is taken.
REQUESTS_PER_ACTOR = 2
_PATIENCE_SECONDS = 60

# Ray restarts a dead actor wherever there is room, and gives it the open requests again.
_RemoteCollector = ray.remote(num_cpus=1, max_restarts=-1, max_task_retries=-1, scheduling_strategy="SPREAD")(
    CollectorProcess
)


class Fleet:
    def __init__(self, assignments: Sequence[Assignment]) -> None:
        try:
            self._actors = [_RemoteCollector.remote(assignment) for assignment in assignments]
        except TypeError as error:
            raise InputError(
                f"Ray cannot send the environment or the model ({first_line(error.__cause__ or error)}); "
                "pass a function that makes the environment"
            ) from error
        self.requests = 0
        # In the order of their turns, so that no actor is starved when the learner is the slower side.
        self._open: dict[int, collections.deque[Any]] = {
            index: collections.deque() for index in range(len(assignments))
        }
        self._expected: dict[int, tuple[str, int]] = {}
        self._warn_at = time.monotonic() + _PATIENCE_SECONDS

    def publish(self, weights: dict[str, np.ndarray]) -> None:
        """Later requests carry these."""
        self._weights = ray.put(weights)

    def next_chunk(self, timeout: float) -> tuple[int, Chunk] | None:
        """An actor's number and a chunk that begins new episodes, or continues the last one that it gave."""
        for index, requests in self._open.items():
            while len(requests) < REQUESTS_PER_ACTOR:
                afresh = not requests and index not in self._expected
                requests.append(self._actors[index].collect.remote(self._weights, self.requests, afresh))
                self.requests += 1
        oldest = {requests[0]: index for index, requests in self._open.items()}
        ready, _ = ray.wait(list(oldest), timeout=timeout)
        if not ready:
            if timeout and time.monotonic() > self._warn_at:
                tell("warning: no actor has answered for a minute; each needs a free CPU, as `ray status` shows")
                self._warn_at = time.monotonic() + _PATIENCE_SECONDS
            return None
        self._warn_at = time.monotonic() + _PATIENCE_SECONDS
        index = oldest[ready[0]]
        self._open[index] = self._open.pop(index)
        chunk = self._fetch(index, self._open[index].popleft())
        # A request that Ray ran twice leaves a gap, which must not be sewn shut.
        if chunk.number and (chunk.series, chunk.number) != self._expected.get(index):
            self._expected.pop(index, None)
            self._open[index].clear()
            return None
        self._expected[index] = chunk.series, chunk.number + 1
        return index, chunk

    def close(self) -> None:
        """Ray ends an actor once nothing refers to it."""
        self._actors.clear()
        self._open.clear()

    @staticmethod
    def _fetch(index: int, request: Any) -> Chunk:
        try:
            return ray.get(request)
        except ray.exceptions.RayTaskError as error:
            raise RunError(f"actor {index} failed: {type(error.cause).__name__}: {first_line(error.cause)}") from error
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2][:300]
            raise RunError(f"actor {index} is lost ({cause}); check that every node has this chainerdqn") from error
