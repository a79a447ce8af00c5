"""An Ape-X actor, and the chunks that it sends. It holds nothing that matters, so a new one can take its place."""

import functools
import uuid
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chainerdqn._support.seeds import generator
from chainerdqn._support.state import State
from chainerdqn.agent.exploration import Exploration, Explorer
from chainerdqn.agent.learner import checked_priorities
from chainerdqn.agent.policy import Actor, Policy
from chainerdqn.agent.rewards import Shaping
from chainerdqn.envs.batch import concatenate
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.envs.signature import Columns, Signature
from chainerdqn.loops.tally import Tally
from chainerdqn.networks import Network
from chainerdqn.networks.inference import predict
from chainerdqn.networks.serialization import restore


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """All that is sent to an actor when it starts."""

    index: int
    explorer: Explorer
    model: Network
    maker: EnvMaker
    signature: Signature
    envs: int
    chunk_steps: int
    shaping: Shaping
    gamma: float
    n_step: int
    seed: int
    kernels: bool


class Chunk(NamedTuple):
    """A stretch of an actor's records, end to end, with a `priority` for each row."""

    # Chunk 0 of a series begins new episodes, and each later one continues the one before.
    series: str
    number: int
    exploration: dict[str, float]
    rows: Columns
    tally: State


def initial_priorities(values: np.ndarray, steps: Columns, gamma: float, n_step: int) -> np.ndarray:
    """Absolute n-step errors of steps [time, env], from the actor's Q-values [time + 1, env, action].

    Returns are cut short at the chunk's end. At a time limit, the last state seen stands for the next.
    """
    best = values.max(axis=2)
    discounts = gamma * ~steps["stops"]
    returns = best.copy()
    for _ in range(n_step):
        returns[:-1] = steps["reward"] + discounts * np.where(steps["truncated"], best[:-1], returns[1:])
    return abs(returns[:-1] - np.take_along_axis(values[:-1], steps["action"][..., None], axis=2)[..., 0])


class Collector:
    def __init__(self, assignment: Assignment) -> None:
        self._job, self._series = assignment, ""

    def collect(self, weights: dict[str, np.ndarray], request: int, afresh: bool) -> Chunk:
        """`request` counts up through the run and seeds a new series, so a replacement repeats no stored episode."""
        job = self._job
        if afresh or not self._series:
            self._start_series(request)
        restore(job.model, weights)
        actor, step = self._actor, request * job.chunk_steps * job.envs  # about as many as the run has made
        records, rounds, values, tally = [*actor.begin()], [], [actor.policy.values()], Tally()
        for _ in range(job.chunk_steps):
            actor.act(step, values[-1])
            rounds.append(actor.receive())
            tally.add(rounds[-1], actor.envs)
            records += [rounds[-1], *actor.begin()]
            values.append(actor.policy.values())
        steps = {name: np.array([each[name] for each in rounds]) for name in ("action", "reward", "stops", "truncated")}
        priorities = checked_priorities(initial_priorities(np.array(values), steps, job.gamma, job.n_step))
        for record, column in zip(rounds, priorities, strict=True):
            record["priority"] = column
        rows = concatenate([{"priority": np.ones(len(record["env"]))} | record for record in records])
        rows["env"] += job.index * job.envs
        self._number += 1
        return Chunk(self._series, self._number - 1, job.explorer.report(step), rows, tally.get_state())

    def _start_series(self, request: int) -> None:
        job = self._job
        rng = generator(job.seed, "series", request)
        envs = job.maker.batch(job.signature, [rng] * job.envs, first=job.index * job.envs)
        policy = Policy(job.signature, functools.partial(predict, job.model), job.envs, Exploration(job.explorer), rng)
        self._actor = Actor(envs, policy, job.shaping)
        self._series, self._number = uuid.uuid4().hex, 0
