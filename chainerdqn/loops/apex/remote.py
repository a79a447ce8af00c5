"""A collector as a Ray actor."""

import traceback
from typing import Any, NamedTuple

import chainer
import gymnasium
import numpy as np
import ray
from ray import cloudpickle

from chainerdqn import ops
from chainerdqn._support.errors import InputError, first_line
from chainerdqn.loops.apex.chunks import Chunk
from chainerdqn.loops.apex.collector import Assignment, Collector

# Chainer makes its links' metaclass on the fly. Unless pickle finds it by name, a script's own chain cannot travel.
chainer.utils.meta.base_metaclass = type(chainer.Chain)


class Failure(NamedTuple):
    """Returned, since Ray would print a raised exception and try again."""

    summary: str
    traceback: str


def pack(assignment: Assignment) -> list[Any]:
    """In a list, which Ray passes on without fetching the content. The learner keeps it for restarted actors."""
    registration = gymnasium.registry.get(assignment.make_env.spec.id or "")
    try:
        return [ray.put(cloudpickle.dumps((assignment, registration)))]
    except Exception as error:
        raise InputError(
            f"Ray cannot send the environment, the model or the explorer ({first_line(error)})",
            "pass a function that makes the environment, and refers to nothing that cannot be copied",
        ) from error


@ray.remote(num_cpus=1, max_restarts=-1, scheduling_strategy="SPREAD")
class RemoteCollector:
    _collector: Collector | None = None

    def collect(self, packed: list[Any], weights: dict[str, np.ndarray], request: int, afresh: bool) -> Chunk | Failure:
        try:
            self._collector = self._collector or _unpack(packed)
            return self._collector.collect(weights, request, afresh)
        except Exception as error:
            return Failure(f"{type(error).__name__}: {first_line(error)}", traceback.format_exc())


def _unpack(packed: list[Any]) -> Collector:
    assignment, registration = cloudpickle.loads(ray.get(packed[0]))
    if registration:
        gymnasium.registry.setdefault(registration.id, registration)
    ops.set_threads(1)
    ops.set_kernels(assignment.kernels)
    return Collector(assignment)
