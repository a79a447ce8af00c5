"""Learning from the last few steps of many environments, with no replay and no target (Gallici et al. 2024)."""

from dataclasses import dataclass

import numpy as np

from chainerdqn._support.schema import Settings, option
from chainerdqn._support.state import State
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.losses import masked
from chainerdqn.agent.policy import Actor
from chainerdqn.agent.schedules import Schedule
from chainerdqn.envs.signature import Columns
from chainerdqn.loops.base import RoundLoop, as_batch


@dataclass(frozen=True, kw_only=True)
class RolloutSettings(Settings):
    rollout: int = option(32, "steps of each environment between two rounds of learning", low=1, high=4096, fixed=True)
    epochs: int = option(2, "passes over each rollout", low=1, high=1000)
    batch_size: int = option(64, "transitions in each update", low=1, high=4096)
    trace_decay: float = option(0.65, "lambda: 0 gives one-step returns, and 1 those of the whole rollout", high=1)


def lambda_returns(
    rewards: np.ndarray, discounts: np.ndarray, next_values: np.ndarray, decays: np.ndarray
) -> np.ndarray:
    """Q(lambda) of Peng and Williams (1996). All are [time, env], and a decay is 0 at an episode's last step."""
    returns = rewards + discounts * next_values
    for time in reversed(range(len(returns) - 1)):
        returns[time] += decays[time] * discounts[time] * (returns[time + 1] - next_values[time])
    return returns


class RolloutLoop(RoundLoop):
    """Keeps a rollout as arrays of [time, env], and then makes several passes over it towards fixed returns."""

    saved = (*RoundLoop.saved, "_generator")

    def __init__(
        self,
        actor: Actor,
        learner: Learner,
        settings: RolloutSettings,
        gamma: float,
        learning_rate: Schedule | None,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(actor, learner)
        self._settings, self._gamma, self._learning_rate, self._generator = settings, gamma, learning_rate, rng
        signature, count = actor.policy.signature, actor.envs.count
        self._stack, self._columns = signature.stack, dict[str, np.ndarray]()
        # The newest frame of each observation, after the older frames of the first one.
        self._frames = np.zeros((settings.rollout + self._stack, count, *signature.frame_shape), signature.dtype)
        # How many frames before each observation's newest are of the same episode.
        self._ages = np.zeros((settings.rollout + 1, count), np.int64)
        self._start_rollout()

    def _start_rollout(self) -> None:
        stacks = self.actor.policy.seen.frames.reshape(self.actor.envs.count, self._stack, *self._frames.shape[2:])
        self._time, self._frames[: self._stack], self._ages[0] = 0, stacks.swapaxes(0, 1), self._stack

    def _store(self, record: Columns) -> None:
        begins, time = record["begins"], self._time
        if not begins.all():
            for name, column in record.items():
                if name not in self._columns:
                    self._columns[name] = np.zeros((self._settings.rollout, *column.shape), column.dtype)
                self._columns[name][time] = column
            self._time = time = time + 1
            self._frames[self._stack - 1 + time], self._ages[time] = record["next_frame"], self._ages[time - 1] + 1
        rows = record["env"][begins]
        self._frames[self._stack - 1 + time, rows], self._ages[time, rows] = record["next_frame"][begins], 0

    def _steps(self, times: np.ndarray, envs: np.ndarray) -> Columns:
        """These steps of the rollout, with their frames stacked."""
        steps = {name: column[times, envs] for name, column in self._columns.items()}
        back = np.minimum(np.arange(self._stack)[::-1], self._ages[times, envs, None])
        stacks = self._frames[self._stack - 1 + times[:, None] - back, envs[:, None]]
        following = np.concatenate([stacks[:, 1:], steps["next_frame"][:, None]], axis=1)
        shape = (len(times), *self.actor.policy.signature.observation_shape)
        return steps | {"observation": stacks.reshape(shape), "next_observation": following.reshape(shape)}

    def _learn(self, ends_episode: bool) -> None:
        if self._time < self._settings.rollout or self.steps < self._round_end:
            return
        learner, places = self.learner, np.argwhere(~self._columns["begins"])
        returns = self._returns(places)
        if self._learning_rate:
            learner.set_learning_rate(self._learning_rate(self.steps))
        # The returns are whole targets. Only a user's own loss may still look at what came next, or at the target.
        looks_ahead = not learner.objective.takes_whole_targets
        for _ in range(self._settings.epochs):
            for times, envs in self._batches(self._generator.permutation(places)):
                steps = self._steps(times, envs) | {"return": returns[times, envs], "discount": np.zeros(len(times))}
                if not looks_ahead:
                    del steps["next_observation"]
                learner.update(as_batch(steps, self.actor.policy.signature))
        if looks_ahead:
            learner.copy_target()
        self._start_rollout()

    def _batches(self, places: np.ndarray) -> list[np.ndarray]:
        size = self._settings.batch_size
        return [places[start : start + size].T for start in range(0, len(places), size)]

    def _returns(self, places: np.ndarray) -> np.ndarray:
        columns = self._columns
        next_values = np.zeros(columns["reward"].shape)
        for times, envs in self._batches(places):
            steps = self._steps(times, envs)
            values = self.learner.predict(steps["next_observation"], steps.get("goal"))
            next_values[times, envs] = masked(values, steps.get("next_mask")).max(axis=1)
        goes_on = ~(columns["terminated"] | columns["truncated"]) & (self._ages[1:] > 0)
        discounts, decays = self._gamma * ~columns["stops"], self._settings.trace_decay * goes_on
        return lambda_returns(columns["reward"], discounts, next_values, decays)

    def get_state(self) -> State:
        columns = {name: column[: self._time] for name, column in self._columns.items() if self._time}
        kept = {"frames": self._frames[: self._stack + self._time], "ages": self._ages[: self._time + 1]}
        return super().get_state() | {"rollout": {"columns": columns, **kept}}

    def set_state(self, state: State) -> None:
        # Checkpoints before version 3 have no generator, and kept the open rollout in a replay.
        super().set_state({"generator": self._generator.bit_generator.state} | state)
        self._start_rollout()
        if rollout := state.get("rollout"):
            self._time = time = len(rollout["ages"]) - 1
            self._frames[: self._stack + time], self._ages[: time + 1] = rollout["frames"], rollout["ages"].clip(0)
            for name, column in rollout["columns"].items():
                self._columns[name] = np.resize(column, (self._settings.rollout, *column.shape[1:]))
