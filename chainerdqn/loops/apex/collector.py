"""An Ape-X actor. It holds nothing that matters, so a new one can always take its place."""

import uuid
from dataclasses import dataclass

import gymnasium
import numpy as np

from chainerdqn._support.seeds import generator
from chainerdqn.agent.actor import Actor
from chainerdqn.agent.exploration import Explorer
from chainerdqn.agent.learner import checked_priorities
from chainerdqn.envs.batch import Stream
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.loops.apex.chunks import Chunk, Row, RowLog, initial_priorities
from chainerdqn.loops.experience import StepWriter
from chainerdqn.networks import Network
from chainerdqn.networks.serialization import restore


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """All that is sent to an actor when it starts."""

    index: int
    explorer: Explorer
    model: Network
    make_env: EnvMaker
    envs: int
    chunk_steps: int
    rewards: str
    life_loss: bool
    gamma: float
    n_step: int
    seed: int
    kernels: bool


class Collector:
    def __init__(self, assignment: Assignment) -> None:
        self._job = assignment
        self._envs: list[gymnasium.Env] = []
        self._series: str | None = None

    def collect(self, weights: dict[str, np.ndarray], request: int, afresh: bool) -> Chunk:
        """`request` counts up through the run and seeds a new series, so a replacement repeats no stored episode."""
        job = self._job
        if afresh or self._series is None:
            self._start_series(request)
        assert self._series is not None
        restore(job.model, weights)
        streams, values, episodes = self._writer.streams, [], {}
        step = request * job.chunk_steps * job.envs  # about as many as the run has made
        for _ in range(job.chunk_steps):
            values.append(self._actor.values(streams))
            for index, action in enumerate(self._actor.act(streams, step, values[-1])):
                row = len(self._log.rows)
                if episode := self._writer.step(index, action).episode:
                    episodes[row] = episode
        values.append(self._actor.values(streams))
        rows = self._log.take()
        is_step = np.flatnonzero(~rows.begins).reshape(job.chunk_steps, job.envs)
        steps = Row._make(column[is_step] if column.ndim == 1 else None for column in rows)
        rows.priorities[is_step] = checked_priorities(
            initial_priorities(np.array(values), steps, job.gamma, job.n_step)
        )
        self._number += 1
        return Chunk(self._series, self._number - 1, job.explorer.report(step), rows, episodes)

    def _start_series(self, request: int) -> None:
        job = self._job
        self._envs = self._envs or [job.make_env() for _ in range(job.envs)]
        rng = generator(job.seed, "series", request)
        streams = [Stream(env, job.make_env.spec, rng) for env in self._envs]
        self._log = RowLog(job.index * job.envs, streams[0])
        self._writer = StepWriter(streams, self._log, job.rewards, job.life_loss)
        self._actor = Actor(job.model, rng, job.explorer)
        self._series, self._number = uuid.uuid4().hex, 0
