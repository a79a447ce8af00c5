"""Parallelised Q-learning (Gallici et al. 2024), on the network and screens of `quick`."""

from dataclasses import dataclass
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.envs.batch import Stream
from chainerdqn.envs.rewards import Rewards
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.base import Loop
from chainerdqn.loops.experience import Experience
from chainerdqn.loops.replay import ReplayLoop, ReplayTiming
from chainerdqn.loops.rollouts import RolloutUpdates
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.builder import Builder
from chainerdqn.recipes.groups.environment import ParallelAtariSettings
from chainerdqn.recipes.groups.exploration import ExplorationSettings
from chainerdqn.recipes.groups.loss import LossSettings
from chainerdqn.recipes.groups.network import QNetworkSettings
from chainerdqn.recipes.groups.optimizer import AdamSettings
from chainerdqn.recipes.groups.replay import ParallelSettings, ReplaySettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings
from chainerdqn.recipes.quick import small_torso


@dataclass(frozen=True, kw_only=True)
class PqnNetwork(QNetworkSettings):
    channels: tuple[int, int] = option(
        (16, 32), "images: the channels of the two convolutions", low=1, high=4096, fixed=True
    )
    hidden: tuple[int, ...] = option((256,), "the units of each hidden layer", low=1, fixed=True)

    def layers(self, stream: Stream, spec: EnvSpec) -> dict[str, Any]:
        """LayerNorm after every layer is what keeps it stable without a target network."""
        torso = small_torso(self.channels, spec) | {"channel_norm": True} if stream.encoding.is_image else {}
        return {**torso, "hidden": self.hidden, "layer_norm": True}


@dataclass(frozen=True, kw_only=True)
class RolloutSettings(ParallelSettings):
    rollout: int = option(32, "steps of each environment between two rounds of learning", low=1, high=4096, fixed=True)
    epochs: int = option(2, "passes over each rollout", low=1, high=1000)
    batch_size: int = option(64, "transitions in each update", low=1, high=4096)
    gamma: float = option(0.99, "the discount per step", high=1, fixed=True)
    trace_decay: float = option(0.65, "lambda: 0 gives one-step returns, and 1 those of the whole rollout", high=1)
    rewards: Rewards = option(
        "clip", "what is learnt from: raw or clipped rewards, their root, or their 3/4 power", fixed=True
    )
    life_loss: bool = option(True, "a lost life ends the return, though not the game", fixed=True)

    def check(self) -> None:
        super().check()
        if self.batch_size > self.envs * self.rollout:
            cause = f"batch_size is {self.batch_size}, but a rollout has only {self.envs * self.rollout} steps"
            raise InputError(cause, "lower it, or raise envs or rollout")


class Pqn(Recipe):
    """PQN: many environments, Q(lambda) and LayerNorm, with no replay and no target network."""

    run = RunSettings(steps=2_000_000)
    environment = ParallelAtariSettings(subtract_background=True, sticky=0.25, noops=0, emulator_processes=2)
    network = PqnNetwork(dueling=False)
    loss = LossSettings()
    optimizer = AdamSettings(learning_rate=2.5e-4, decay_steps=2_000_000, clip_norm=10.0)
    exploration = ExplorationSettings(random_warmup=False, epsilon_end=0.001, epsilon_steps=200_000)
    rollouts = RolloutSettings(envs=32)
    evaluation = EvaluationSettings(eval_every=500_000, eval_episodes=5)

    def build(self, builder: Builder) -> Loop:
        rollouts = self.rollouts
        streams = builder.parallel_streams(rollouts, self.environment)
        size = len(streams) * rollouts.rollout
        learner = self.learner(builder, streams[0], rollouts.batch_size)
        actor = builder.actor(learner, self.exploration.build(warmup=size), streams)
        store = ReplaySettings(capacity=size, batch_size=1, gamma=rollouts.gamma)
        buffer = store.build(streams[0], len(streams), builder.generator("replay"))
        rate = builder.learning_rate(self.optimizer)
        return ReplayLoop(
            Experience(streams, buffer, rollouts.rewards, rollouts.life_loss),
            actor,
            learner,
            RolloutUpdates(rollouts.batch_size, rollouts.epochs, rollouts.trace_decay, rate),
            ReplayTiming(warmup=size, update_every=size, target_every=size),
        )
