"""The first program, number for number. It barely learns, and is not to be tuned."""

from dataclasses import dataclass

import numpy as np

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Settings, option
from chainerdqn.agent.exploration import EpsilonGreedy, Exploration
from chainerdqn.agent.objectives import Objective, QLearning
from chainerdqn.agent.policy import Actor
from chainerdqn.envs.atari.game import GYM_V0, AtariProtocol
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.sweep import SweepLoop, SweepSettings
from chainerdqn.networks import Network
from chainerdqn.networks.convnet import ConvNet, pooled_features
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.builder import Builder
from chainerdqn.recipes.groups.environment import EnvSettings
from chainerdqn.recipes.groups.learning import LossSettings, OptimizerSettings
from chainerdqn.recipes.groups.network import NetworkSettings, require_pixels
from chainerdqn.recipes.groups.replay import DiscountSettings, ReplaySettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings


@dataclass(frozen=True, kw_only=True)
class OriginalEnv(EnvSettings):
    max_steps: int = option(
        10_000, "Atari: the time limit of an episode, which counts as terminal", low=1, high=10**6, atari_only=True
    )

    def protocol(self) -> AtariProtocol:
        return GYM_V0


class OriginalNetwork(NetworkSettings):
    def build(self, signature: Signature, spec: EnvSpec, rng: np.random.Generator) -> Network:
        require_pixels(signature, spec)
        shape = signature.frame_shape
        if shape[:-2] != (3,) or not pooled_features((shape[1], shape[2])):
            cause = f"the ConvNet takes large colour screens, but {spec.id or 'the environment'} gives shape {shape}"
            raise InputError(cause, "use an Atari game, or the recipe dueling")
        return ConvNet(signature.actions, screen=(shape[1], shape[2]), rng=rng)


class OriginalLoss(LossSettings):
    def build(self) -> Objective:
        return QLearning(mean_over_actions=True)


@dataclass(frozen=True, kw_only=True)
class EpsilonPerPass(Settings):
    epsilon_drop: float = option(0.001, "how much epsilon falls with each pass", high=1)
    epsilon_end: float = option(0.0, "the lowest epsilon", high=1)

    def epsilon(self, passes: int) -> float:
        return max(1 - self.epsilon_drop * passes, self.epsilon_end)


class MsPacman(Recipe):
    """The original Chainer MsPacman DQN, number for number."""

    run = RunSettings(episodes=100)
    environment = OriginalEnv()
    network = OriginalNetwork()
    loss = OriginalLoss()
    optimizer = OptimizerSettings(learning_rate=1e-3)
    exploration = EpsilonPerPass()
    returns = DiscountSettings()
    replay = SweepSettings()
    evaluation = EvaluationSettings(eval_every=10_000, eval_epsilon=0.0)

    def build(self, builder: Builder) -> SweepLoop:
        replay, signature, envs = self.replay, builder.signature, builder.envs()
        learner = self.learner(builder, signature, replay.batch_size)
        exploration = Exploration(EpsilonGreedy(lambda step: self.exploration.epsilon(loop.passes)))
        actor = Actor(envs, builder.policy(learner, exploration, signature, envs.count), limit_is_terminal=True)
        memory = ReplaySettings(capacity=replay.capacity, compress=False)
        buffer = memory.build(signature, self.returns.gamma, envs.count, builder.generator("replay"))
        on_cpu_kernels = builder.device.gpu is None and ops.kernels_enabled()
        remembers_targets = on_cpu_kernels and not signature.goal_size and builder.own.loss is None
        loop: SweepLoop = SweepLoop(actor, learner, buffer, replay, remembers_targets)
        return loop
