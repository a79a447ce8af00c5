"""Settings and wiring of the recipes that act and learn by turns in one process."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.agent import schedules
from chainerdqn.agent.actor import Actor
from chainerdqn.agent.detours import Detours
from chainerdqn.agent.exploration import boltzmann, epsilon_greedy
from chainerdqn.envs.stream import Stream
from chainerdqn.loops.base import Loop
from chainerdqn.loops.recording import Recorder
from chainerdqn.loops.replay import ReplayLoop, ReplayTiming
from chainerdqn.recipes.learning import GameSettings, LearningRecipe
from chainerdqn.recipes.parts import Parts


@dataclass(frozen=True, kw_only=True)
class ReplayRecipe(LearningRecipe):
    random_warmup: bool = option(True, "act at random during the warm-up, and start the epsilon schedule after it")
    update_every: int = option(4, "steps between updates", low=1)
    target_episodes: int | None = option(None, "copy the target every so many episodes instead", low=1)
    exploration: Literal["epsilon", "boltzmann"] = option("epsilon", "with boltzmann, epsilon is the temperature")
    schedule: Literal["linear", "tanh", "exponential"] = option("linear", "how epsilon falls")
    epsilon_start: float = option(1.0, "epsilon at the start")
    epsilon_end: float = option(0.02, "epsilon at the end")
    epsilon_steps: int = option(50_000, "steps of the linear or tanh schedule")
    epsilon_restart: int | None = option(None, "restart the linear or tanh schedule every so many steps", low=1)
    epsilon_decay: float = option(0.9996, "the exponential schedule's factor per step", high=1)
    detours: float = option(0.0, "the chance of starting to hold a random action; less in later envs", high=1)

    def check(self) -> None:
        super().check()
        self.require_order("epsilon_end", "epsilon_start")
        if self.exploration == "epsilon" and self.epsilon_start > 1:
            raise InputError(f"epsilon_start is a probability, not {self.epsilon_start}; give at most 1")
        if self.schedule == "exponential" and self.epsilon_restart:
            raise InputError("the exponential schedule does not restart; choose --schedule tanh or linear")

    def build(self, parts: Parts) -> Loop:
        return self.replay_loop(parts, parts.streams(self.envs))

    def replay_loop(self, parts: Parts, streams: Sequence[Stream], index: int = 0) -> ReplayLoop:
        learner = self.learner(parts, streams[0], index)
        explorer = boltzmann if self.exploration == "boltzmann" else epsilon_greedy
        detours = Detours(self.detours, len(streams), streams[0].actions) if self.detours else None
        return ReplayLoop(
            Recorder(streams, self.buffer(parts, streams[0], len(streams), index), self.rewards, self.life_loss),
            Actor(learner.model, parts.generator("actor", index), explorer, True, detours, learner.predict),
            learner,
            self.updates(),
            self.timing(),
        )

    def timing(self) -> ReplayTiming:
        return ReplayTiming(
            warmup=self.warmup,
            random_warmup=self.random_warmup,
            update_every=self.update_every,
            target_every=self.target_every,
            target_episodes=self.target_episodes,
            exploration=self._exploration_schedule(),
            exploration_name="temperature" if self.exploration == "boltzmann" else "epsilon",
        )

    def _exploration_schedule(self) -> schedules.Schedule:
        delay = self.warmup if self.random_warmup else 0
        if self.schedule == "exponential":
            return schedules.Exponential(self.epsilon_start, self.epsilon_end, self.epsilon_decay, delay)
        shape = schedules.Tanh if self.schedule == "tanh" else schedules.Linear
        return shape(self.epsilon_start, self.epsilon_end, self.epsilon_steps, delay, self.epsilon_restart)


@dataclass(frozen=True, kw_only=True)
class PixelRecipe(ReplayRecipe, GameSettings):
    emulator_processes: int = option(0, "Atari: child processes that emulate while this one learns", high=256)

    def check(self) -> None:
        super().check()
        self.require_order("emulator_processes", "envs")

    def build(self, parts: Parts) -> Loop:
        streams = parts.streams(self.envs, self.emulator_processes)
        parts.require_pixels(streams[0])
        return self.replay_loop(parts, streams)
