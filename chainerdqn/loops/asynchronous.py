"""Asynchronous one-step Q-learning (Mnih et al. 2016, algorithm 1): many actor-learners, one network, no replay."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from chainerdqn._support.state import State, Stateful
from chainerdqn.agent.actor import Actor
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.masks import NEXT_MASK
from chainerdqn.envs.batch import Episode, Stream
from chainerdqn.envs.rewards import REWARDS
from chainerdqn.loops.base import Limit, Loop, Record
from chainerdqn.ops.devices import working_on
from chainerdqn.replay import Batch


class Worker(Stateful):
    """One environment with its own actor, and the transitions that it has not yet learnt from."""

    saved = ("steps", "_max_q_sum", "actor", "stream")

    def __init__(self, stream: Stream, actor: Actor, gamma: float) -> None:
        self.stream, self.actor, self._gamma = stream, actor, gamma
        self.steps, self._max_q_sum = 0, 0.0
        self._transitions: list[list[Any]] = []

    def exploration(self) -> dict[str, float]:
        return self.actor.explorer.report(self.steps)

    def step(self) -> tuple[Episode | None, float]:
        """The episode that this step ended, if any, and its mean of max Q."""
        stream = self.stream
        observation, values = stream.observation, self.actor.values([stream])
        (action,) = self.actor.act([stream], self.steps, values)
        step = stream.step(action)
        discount = 0.0 if step.terminated else self._gamma
        following = stream.following(observation, step)
        masks = [] if step.mask is None else [step.mask]
        self._transitions.append([observation, action, REWARDS["clip"](step.reward), discount, following, *masks])
        self.steps += 1
        total = self._max_q_sum + float(values.max())
        self._max_q_sum = 0.0 if step.episode else total
        return step.episode, total / step.episode.length if step.episode else 0.0

    def take_batch(self) -> Batch:
        observations, actions, rewards, discounts, following, *masks = zip(*self._transitions, strict=True)
        self._transitions = []
        return Batch(
            np.arange(len(actions)),
            np.array(observations),
            np.array(actions, np.int64),
            np.array(rewards, np.float32),
            np.array(discounts, np.float32),
            np.array(following),
            np.ones(len(actions), np.float32),
            extras={NEXT_MASK: np.array(masks[0])} if masks else None,
        )

    def get_state(self) -> State:
        columns = [np.array(column) for column in zip(*self._transitions, strict=True)]
        return {**super().get_state(), "transitions": columns}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._transitions = [list(row) for row in zip(*state["transitions"], strict=True)]
        if self.stream.caveat:  # it has begun a new episode
            self._max_q_sum = 0.0


@dataclass(frozen=True)
class AsyncTiming:
    update_every: int
    target_every: int
    round_robin: bool
    # The threads meet after this many steps in all, so that the run can report, evaluate and save.
    steps_between_pauses: int


class AsyncLoop(Loop):
    """Workers read the shared weights without a lock, as in the paper. Updates take turns."""

    saved = (*Loop.saved, "learner", "_workers")

    def __init__(self, workers: Sequence[Worker], learner: Learner, timing: AsyncTiming) -> None:
        self._workers, self.learner, self._timing = list(workers), learner, timing
        self._free_running = len(workers) > 1 and not timing.round_robin
        self._counting, self._learning = threading.Lock(), threading.Lock()
        self._records: list[Record] = []
        self._threads = ThreadPoolExecutor(len(workers), "actor-learner")
        self._halted = False

    def advance(self, limit: Limit) -> list[Record]:
        self._records = []
        if not self._free_running:
            self.steps += 1
            self._step((self.steps - 1) % len(self._workers), self.steps)
            return self._records
        limit = limit._replace(steps=min(limit.steps, self.steps + self._timing.steps_between_pauses))
        jobs = [self._threads.submit(self._run_worker, index, limit) for index in range(len(self._workers))]
        errors = [error for job in jobs if (error := job.exception())]
        if errors:
            raise errors[0]
        return self._records

    def _run_worker(self, index: int, limit: Limit) -> None:
        try:
            with working_on(self.model.device):
                while step := self._claim_step(limit):
                    self._step(index, step)
        except BaseException:
            self._halted = True
            raise

    def _claim_step(self, limit: Limit) -> int | None:
        with self._counting:
            if self._halted or self.steps >= limit.steps or self.episodes >= limit.episodes:
                return None
            self.steps += 1
            return self.steps

    def _step(self, index: int, step: int) -> None:
        worker = self._workers[index]
        episode, mean_max_q = worker.step()
        if step % self._timing.target_every == 0:
            with self._learning:
                self.learner.copy_target()
        if episode or worker.steps % self._timing.update_every == 0:
            batch = worker.take_batch()
            with self._learning:
                self.learner.update(batch)
        if episode:
            with self._counting:
                self._records.append(self._episode_record(episode, **worker.exploration(), mean_max_q=mean_max_q))

    def statistics(self) -> Record:
        reports = [worker.exploration() for worker in self._workers]
        means = {name: sum(report[name] for report in reports) / len(reports) for name in reports[0]}
        return {**means, "loss": self.learner.mean_loss()}

    def pictures(self) -> list[Any]:
        return [worker.stream.env.render() for worker in self._workers]

    def close(self) -> None:
        self._halted = True
        self._threads.shutdown()

    def set_state(self, state: State) -> None:
        super().set_state(state)
        if self._free_running:
            self.caveat = "free-running threads never take their turns the same way twice (--round-robin does)"
