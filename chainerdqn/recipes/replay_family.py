"""Settings and wiring shared by the recipes that learn from a large replay."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from chainerdqn import ops
from chainerdqn.agent import schedules
from chainerdqn.agent.actor import Actor
from chainerdqn.agent.exploration import boltzmann, epsilon_greedy
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import Objective, QLearning
from chainerdqn.envs.atari import AtariProtocol
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.envs.stream import Stream
from chainerdqn.errors import InputError
from chainerdqn.loops.base import Loop
from chainerdqn.loops.recording import Recorder
from chainerdqn.loops.replay import ReplayLoop, ReplayTiming
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.parts import Parts
from chainerdqn.replay import ReplayBuffer
from chainerdqn.schema import option


@dataclass(frozen=True, kw_only=True)
class ReplayRecipe(Recipe):
    capacity: int = option(100_000, "transitions in the replay", low=1)
    batch_size: int = option(32, "transitions in each update", low=1, high=4096)
    warmup: int = option(1000, "steps before learning starts")
    random_warmup: bool = option(True, "act at random during the warm-up, and start the epsilon schedule after it")
    update_every: int = option(4, "steps between updates", low=1)
    target_every: int = option(1000, "steps between copies of the target network", low=1)
    target_episodes: int | None = option(None, "copy the target every so many episodes instead", low=1)
    n_step: int = option(1, "rewards in each return", low=1, high=256)
    double: bool = option(True, "double Q-learning")
    dueling: bool = option(True, "separate streams for value and advantage")
    huber: float | None = option(1.0, "the threshold of the Huber loss; none: squared error", low=1e-6)
    alpha: float = option(0.0, "the priority exponent; 0: uniform replay", high=1)
    beta: float = option(0.4, "the importance-weight exponent at the start; it rises to 1", high=1)
    beta_steps: int = option(500_000, "steps until beta is 1")
    adam_eps: float = option(1e-8, "Adam's epsilon", low=1e-30)
    clip_value: float | None = option(None, "clip each element of the gradient to this size", low=1e-30)
    clip_norm: float | None = option(None, "clip the norm of the whole gradient to this size", low=1e-30)
    final_learning_rate: float | None = option(None, "the rate falls linearly to this; none: it stays", high=1e6)
    decay_steps: int = option(1_000_000, "steps until the learning rate is final")
    exploration: Literal["epsilon", "boltzmann"] = option("epsilon", "with boltzmann, epsilon is the temperature")
    schedule: Literal["linear", "tanh", "exponential"] = option("linear", "how epsilon falls")
    epsilon_start: float = option(1.0, "epsilon at the start")
    epsilon_end: float = option(0.02, "epsilon at the end")
    epsilon_steps: int = option(50_000, "steps of the linear or tanh schedule")
    epsilon_restart: int | None = option(None, "restart the linear or tanh schedule every so many steps", low=1)
    epsilon_decay: float = option(0.9996, "the exponential schedule's factor per step", high=1)
    rewards: Literal["raw", "clip", "root"] = option("clip", "learn from raw, clipped or square-rooted rewards")
    life_loss: bool = option(True, "a lost life ends the return, though not the game")
    envs: int = option(1, "environments that take turns; their actions are chosen in one batch", low=1, high=256)

    def check(self) -> None:
        for smaller in ("batch_size", "envs", "n_step"):
            self.require_order(smaller, "capacity")
        self.require_order("epsilon_end", "epsilon_start")
        if self.exploration == "epsilon" and self.epsilon_start > 1:
            raise InputError(f"epsilon_start is a probability, not {self.epsilon_start}; give at most 1")
        if self.schedule == "exponential" and self.epsilon_restart:
            raise InputError("the exponential schedule does not restart; choose --schedule tanh or linear")

    @abc.abstractmethod
    def layout(self, stream: Stream) -> dict[str, Any]:
        """The fields of the network's Layout, beyond those that the environment decides."""

    def optimizer(self) -> Any:
        return ops.Adam(self.learning_rate, eps=self.adam_eps, clip_value=self.clip_value, clip_norm=self.clip_norm)

    def objective(self) -> Objective:
        return QLearning(self.double, self.huber)

    def build(self, parts: Parts) -> Loop:
        return self.replay_loop(parts, parts.streams(self.envs))

    def replay_loop(self, parts: Parts, streams: Sequence[Stream], index: int = 0) -> ReplayLoop:
        """`index` tells apart the generators of several such loops in one run."""
        first = streams[0]
        sizes: dict[str, Any] = {
            "observation": first.observation_shape,
            "actions": first.actions,
            "goal_size": first.goal_size,
        }
        model = parts.network(
            first,
            lambda rng: QNetwork(Layout(**sizes, dueling=self.dueling, **self.layout(first)), rng),
            index,
        )
        buffer = ReplayBuffer(
            self.capacity,
            first.frame_shape,
            first.dtype,
            stack=first.stack,
            n_step=self.n_step,
            gamma=self.gamma,
            alpha=self.alpha,
            streams=len(streams),
            seed=parts.generator("replay", index),
            goal_size=first.goal_size,
        )
        explorer = boltzmann if self.exploration == "boltzmann" else epsilon_greedy
        return ReplayLoop(
            Recorder(streams, buffer, self.rewards, self.life_loss),
            Actor(model, parts.generator("actor", index), explorer, noisy=True),
            Learner(model, self.optimizer(), self.objective(), parts.generator("learner", index)),
            self.timing(),
        )

    def timing(self) -> ReplayTiming:
        final_rate = self.learning_rate if self.final_learning_rate is None else self.final_learning_rate
        return ReplayTiming(
            batch_size=self.batch_size,
            warmup=self.warmup,
            random_warmup=self.random_warmup,
            update_every=self.update_every,
            target_every=self.target_every,
            target_episodes=self.target_episodes,
            exploration=self._exploration_schedule(),
            exploration_name="temperature" if self.exploration == "boltzmann" else "epsilon",
            beta=schedules.Linear(self.beta, 1.0, self.beta_steps),
            learning_rate=schedules.Linear(self.learning_rate, final_rate, self.decay_steps),
        )

    def _exploration_schedule(self) -> schedules.Schedule:
        delay = self.warmup if self.random_warmup else 0
        if self.schedule == "exponential":
            return schedules.Exponential(self.epsilon_start, self.epsilon_end, self.epsilon_decay, delay)
        shape = schedules.Tanh if self.schedule == "tanh" else schedules.Linear
        return shape(self.epsilon_start, self.epsilon_end, self.epsilon_steps, delay, self.epsilon_restart)


@dataclass(frozen=True, kw_only=True)
class PixelRecipe(ReplayRecipe):
    stack: int = option(4, "frames in each observation", low=1, high=64)
    sticky: float = option(0.0, "Atari: the chance that a frame repeats the last action", high=1)
    noops: int = option(30, "Atari: the most no-op frames at the start of a game", high=1000)
    max_steps: int = option(27_000, "Atari: the time limit of a game", low=1, high=10**6)
    emulator_processes: int = option(0, "Atari: child processes that emulate while this one learns", high=256)

    def check(self) -> None:
        super().check()
        self.require_order("emulator_processes", "envs")

    def environment(self) -> EnvSpec:
        atari = AtariProtocol(sticky=self.sticky, noops=self.noops, max_steps=self.max_steps)
        return EnvSpec(id=self.env, stack=self.stack, atari=atari, epsilon=self.eval_epsilon)

    def build(self, parts: Parts) -> Loop:
        streams = parts.streams(self.envs, self.emulator_processes)
        parts.require_pixels(streams[0])
        return self.replay_loop(parts, streams)
