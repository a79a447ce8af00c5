"""Asynchronous one-step Q-learning (Mnih et al. 2016, algorithm 1): many actor-learners, one network, no replay."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from chainerdqn._support.schema import Settings, option
from chainerdqn._support.state import State, Stateful
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.policy import Actor
from chainerdqn.envs.batch import concatenate, select
from chainerdqn.envs.signature import Columns
from chainerdqn.loops.base import Limit, Loop, Record, as_batch
from chainerdqn.ops.devices import working_on
from chainerdqn.replay import Batch

_LEARNT_FROM = ("observation", "action", "return", "discount", "next_observation", "goal")


@dataclass(frozen=True, kw_only=True)
class WorkerSettings(Settings):
    actors: int = option(8, "actor-learner threads", low=1, high=256, alias="num_concurrent", fixed=True)
    round_robin: bool = option(False, "take turns in one thread, so that a seed gives the same run")
    update_every: int = option(
        32, "an actor's steps between its updates", low=1, high=4096, alias="network_update_frequency"
    )
    target_every: int = option(
        10_000, "steps between copies of the target", low=1, alias="target_network_update_frequency"
    )
    show_training: bool = option(False, "show the actors' screens in a window", incidental=True)


class Worker(Stateful):
    """An actor, and the steps that it has not yet learnt from."""

    saved = ("steps", "actor")

    def __init__(self, actor: Actor, gamma: float) -> None:
        self.actor, self._gamma = actor, gamma
        self.steps, self._max_q_sums = 0, np.zeros(actor.envs.count)
        self._unlearnt: list[Columns] = []

    def exploration(self) -> dict[str, float]:
        return self.actor.policy.explorer.report(self.steps)

    def step(self) -> Columns:
        """The record of one round, with each episode's sum of max Q so far."""
        actor, seen = self.actor, self.actor.policy.seen
        for _ in actor.begin():
            self._max_q_sums[actor.envs.lengths == 0] = 0
        observations, values = seen.frames, actor.policy.values()
        actor.act(self.steps, values)
        record = actor.receive()
        self._max_q_sums = (self._max_q_sums + values.max(axis=1)) * ~record["begins"]
        record |= {"observation": observations, "next_observation": seen.frames, "max_q_sum": self._max_q_sums.copy()}
        record |= {"return": record["reward"], "discount": self._gamma * ~record["stops"]}
        steps = select(record, ~record["begins"]) if np.count_nonzero(record["begins"]) else record
        names = (*_LEARNT_FROM, *actor.policy.signature.extras)
        self._unlearnt.append({name: steps[name] for name in names if name in steps})
        self.steps += len(steps["action"])
        return record

    def take_batch(self) -> Batch:
        steps, self._unlearnt = concatenate(self._unlearnt), []
        return as_batch(steps, self.actor.policy.signature)

    def get_state(self) -> State:
        unlearnt = [concatenate(self._unlearnt)] if self._unlearnt else []
        return super().get_state() | {"max_q_sums": self._max_q_sums.tolist(), "unlearnt": unlearnt}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._max_q_sums[:], self._unlearnt = state["max_q_sums"], [dict(each) for each in state["unlearnt"]]


class AsyncLoop(Loop):
    """Workers read the shared weights without a lock, as in the paper. Updates take turns."""

    saved = (*Loop.saved, "learner", "_workers")

    def __init__(
        self, workers: Sequence[Worker], learner: Learner, settings: WorkerSettings, show: Callable[[], None] | None
    ) -> None:
        """`show` is called in each pause."""
        self._workers, self.learner, self._settings, self._show = list(workers), learner, settings, show
        self.actor = workers[0].actor
        self._free_running = len(workers) > 1 and not settings.round_robin
        # The threads meet after so many steps in all, so that the run can report, evaluate and save.
        self._steps_between_pauses = len(workers) * (4 if show else 64)
        self._counting, self._learning = threading.Lock(), threading.Lock()
        self._records: list[Record] = []
        self._threads = ThreadPoolExecutor(len(workers), "actor-learner")
        self._halted, self._under_way = False, 0

    def advance(self, limit: Limit) -> list[Record]:
        self._records = []
        if self._show and all(worker.steps for worker in self._workers):  # each has been reset
            self._show()
        if not self._free_running:
            self._step(min(self._workers, key=lambda worker: worker.steps))
            return self._records
        limit = limit._replace(steps=min(limit.steps, self.steps + self._steps_between_pauses))
        jobs = [self._threads.submit(self._run_worker, worker, limit) for worker in self._workers]
        errors = [error for job in jobs if (error := job.exception())]
        if errors:
            raise errors[0]
        return self._records

    def _run_worker(self, worker: Worker, limit: Limit) -> None:
        try:
            with working_on(self.model.device):
                while self._claim_step(limit):
                    self._step(worker)
        except BaseException:
            self._halted = True
            raise

    def _claim_step(self, limit: Limit) -> bool:
        with self._counting:
            is_due = not self._halted and self.steps + self._under_way < limit.steps and self.episodes < limit.episodes
            self._under_way += is_due
            return is_due

    def _step(self, worker: Worker) -> None:
        settings, steps = self._settings, worker.step()
        made, ended = int(np.count_nonzero(~steps["begins"])), np.flatnonzero(steps["ends"]).tolist()
        with self._counting:
            self.tally.add(steps, worker.actor.envs)
            self.steps, self._under_way = self.steps + made, self._under_way - self._free_running
            target_is_due = self.steps % settings.target_every < made
            for row in ended:
                score, length, total = (steps[name][row].item() for name in ("score", "length", "max_q_sum"))
                extra = worker.exploration() | {"mean_max_q": total / length}
                self._records.append(self._episode_record(score, length, **extra))
        if target_is_due:
            with self._learning:
                self.learner.copy_target()
        if ended or worker.steps % settings.update_every < made:
            batch = worker.take_batch()
            with self._learning:
                self.learner.update(batch)

    def _standing(self) -> Record:
        reports = [worker.exploration() for worker in self._workers]
        return {name: sum(report[name] for report in reports) / len(reports) for name in reports[0]}

    def close(self) -> None:
        self._halted = True
        self._threads.shutdown()

    def set_state(self, state: State) -> None:
        super().set_state(state)
        if self._free_running:
            self.caveat = "free-running threads never take their turns the same way twice (--round-robin does)"
