"""Data-efficient Rainbow (van Hasselt et al. 2019)."""

from dataclasses import dataclass

from chainerdqn._support.schema import option
from chainerdqn.agent.objectives import CategoricalQLearning, Objective
from chainerdqn.loops.replay import TimingSettings
from chainerdqn.recipes.base import DqnRecipe
from chainerdqn.recipes.groups.environment import AtariSettings, ParallelSettings
from chainerdqn.recipes.groups.learning import AdamSettings, ExplorationSettings, LossSettings
from chainerdqn.recipes.groups.network import Layers, QNetworkSettings
from chainerdqn.recipes.groups.replay import ReplaySettings, ReturnSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings


@dataclass(frozen=True, kw_only=True)
class RainbowNetwork(QNetworkSettings):
    hidden: int = option(256, "the hidden units of each branch", low=1, fixed=True)
    noise: float = option(0.1, "the initial noise of the branches' layers")
    atoms: int = option(51, "the values that a return can take", low=2, high=1024, fixed=True)
    support: tuple[float, float] = option(
        (-10.0, 10.0), "the lowest and the highest of them", low=-1e9, high=1e9, fixed=True
    )

    def layers(self) -> Layers:
        torso = {"scale": 1 / 255, "convolutions": ((32, 5, 5, 0), (64, 5, 5, 0))}
        head = {"branch": self.hidden, "noise": self.noise, "atoms": self.atoms, "support": self.support}
        return super().layers() | torso | head


@dataclass(frozen=True, kw_only=True)
class CategoricalLoss(LossSettings):
    double: bool = option(True, "double Q-learning")

    def build(self) -> Objective:
        return CategoricalQLearning(self.double)


class Rainbow(DqnRecipe):
    """Data-efficient Rainbow: categorical, noisy, dueling, double, n-step and prioritized."""

    run = RunSettings(steps=100_000)
    environment = AtariSettings()
    network = RainbowNetwork()
    loss = CategoricalLoss()
    optimizer = AdamSettings(adam_eps=1.5e-4, clip_norm=10.0)
    exploration = ExplorationSettings(random_warmup=False, epsilon_start=0.0, epsilon_end=0.0)
    returns = ReturnSettings()
    replay = ReplaySettings(n_step=20, alpha=0.5, beta_steps=100_000)
    parallel = ParallelSettings()
    timing = TimingSettings(warmup=1600, update_every=1, target_every=2000)
    evaluation = EvaluationSettings()
