"""The DQN of Mnih et al. 2015."""

from dataclasses import dataclass
from typing import Literal

import chainer

from chainerdqn import ops
from chainerdqn._support.schema import option
from chainerdqn.loops.replay import TimingSettings
from chainerdqn.networks.qnetwork import NATURE_CONVOLUTIONS
from chainerdqn.recipes.base import DqnRecipe
from chainerdqn.recipes.groups.environment import AtariSettings, ParallelSettings
from chainerdqn.recipes.groups.learning import AdamSettings, ExplorationSettings, QLearningSettings
from chainerdqn.recipes.groups.network import Layers, QuantileSettings
from chainerdqn.recipes.groups.replay import ReplaySettings, ReturnSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings


@dataclass(frozen=True, kw_only=True)
class NatureNetwork(QuantileSettings):
    def layers(self) -> Layers:
        dense = {"branch": 512} if self.dueling else {"hidden": (512,)}
        return super().layers() | {"scale": 1 / 255, "convolutions": NATURE_CONVOLUTIONS, **dense}


@dataclass(frozen=True, kw_only=True)
class NatureOptimizer(AdamSettings):
    method: Literal["rmsprop", "adam"] = option(
        "rmsprop", "the optimizer: the paper's centred RMSprop, or Adam", fixed=True
    )

    def build(self, batch_size: int) -> chainer.Optimizer:
        if self.method == "adam":
            return super().build(batch_size)
        # The paper's 0.01 goes with a loss summed over the batch. Ours is the mean.
        eps = 0.01 / batch_size**2
        return ops.RMSpropGraves(
            self.learning_rate, 0.95, 0.0, eps, clip_value=self.clip_value, clip_norm=self.clip_norm
        )


class Nature(DqnRecipe):
    """The 2015 DQN, with switches for double, dueling, n-step and prioritized replay."""

    run = RunSettings(steps=50_000_000)
    environment = AtariSettings()
    network = NatureNetwork(dueling=False)
    loss = QLearningSettings(double=False)
    optimizer = NatureOptimizer(learning_rate=2.5e-4)
    exploration = ExplorationSettings(epsilon_end=0.1, epsilon_steps=1_000_000)
    returns = ReturnSettings()
    replay = ReplaySettings(capacity=1_000_000, beta_steps=50_000_000)
    parallel = ParallelSettings()
    timing = TimingSettings(warmup=50_000, target_every=10_000)
    evaluation = EvaluationSettings(eval_every=250_000, eval_episodes=30, eval_epsilon=0.05)
