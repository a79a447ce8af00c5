"""What the replay keeps, and when it is learnt from."""

from dataclasses import dataclass

import numpy as np

from chainerdqn._support.schema import option
from chainerdqn.agent.masks import mask_extras
from chainerdqn.agent.schedules import Linear, Schedule
from chainerdqn.envs.batch import Stream
from chainerdqn.envs.rewards import Rewards
from chainerdqn.loops.replay import ReplayTiming
from chainerdqn.loops.updates import ReplayUpdates
from chainerdqn.recipes.groups.base import Settings, require_order
from chainerdqn.replay import ReplayBuffer


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(Settings):
    capacity: int = option(100_000, "transitions in the replay", low=1, fixed=True)
    batch_size: int = option(32, "transitions in each update", low=1, high=4096)
    gamma: float = option(0.99, "the discount per step", high=1, fixed=True)
    n_step: int = option(1, "rewards in each return", low=1, high=256, fixed=True)
    rewards: Rewards = option(
        "clip", "what is learnt from: raw or clipped rewards, their root, or their 3/4 power", fixed=True
    )
    life_loss: bool = option(True, "a lost life ends the return, though not the game", fixed=True)
    alpha: float = option(0.0, "the priority exponent; 0: uniform replay", high=1, fixed=True)
    beta: float = option(0.4, "the importance-weight exponent at the start; it rises to 1", high=1)
    beta_steps: int = option(500_000, "steps until beta is 1")
    compress: bool = option(
        True, "keep the replay's frames compressed, which changes no result", incidental=True, formerly=False
    )

    def check(self) -> None:
        require_order(vars(self), "batch_size", "capacity")
        require_order(vars(self), "n_step", "capacity")

    def build(self, stream: Stream, streams: int, rng: np.random.Generator) -> ReplayBuffer:
        return ReplayBuffer(
            self.capacity,
            stream.frame_shape,
            stream.dtype,
            stack=stream.stack,
            n_step=self.n_step,
            gamma=self.gamma,
            alpha=self.alpha,
            streams=streams,
            seed=rng,
            goal_size=stream.goal_size,
            compress=self.compress,
            extras=mask_extras(stream),
        )

    def updates(self, learning_rate: Schedule | None) -> ReplayUpdates:
        return ReplayUpdates(self.batch_size, Linear(self.beta, 1.0, self.beta_steps), learning_rate)


@dataclass(frozen=True, kw_only=True)
class ParallelSettings(Settings):
    envs: int = option(
        1, "environments that take turns; their actions are chosen in one batch", low=1, high=256, fixed=True
    )
    env_processes: int = option(
        0, "child processes that step a slow environment; the run is the same", high=256, incidental=True, formerly=0
    )

    def check(self) -> None:
        require_order(vars(self), "env_processes", "envs")


@dataclass(frozen=True, kw_only=True)
class TimingSettings(ParallelSettings):
    warmup: int = option(1000, "steps before learning starts")
    update_every: int = option(4, "steps between updates", low=1)
    target_every: int = option(1000, "steps between copies of the target network", low=1)
    target_episodes: int | None = option(None, "copy the target every so many episodes instead", low=1)
    overlap: bool = option(
        False, "put updates off until all envs have stepped, and make them while the envs step again", formerly=False
    )

    def build(self) -> ReplayTiming:
        return ReplayTiming(
            warmup=self.warmup,
            update_every=self.update_every,
            target_every=self.target_every,
            target_episodes=self.target_episodes,
            overlap=self.overlap,
        )
