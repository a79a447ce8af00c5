"""Our own recipe, for the best score per minute on two CPU cores."""

from dataclasses import dataclass
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.agent.objectives import Objective, QLearning
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.envs.stream import Stream
from chainerdqn.recipes.dqn import DqnRecipe
from chainerdqn.settings.exploration import ExplorationSettings
from chainerdqn.settings.game import ParallelAtariSettings
from chainerdqn.settings.loss import QLearningSettings
from chainerdqn.settings.network import QuantileSettings
from chainerdqn.settings.optimizer import AdamSettings
from chainerdqn.settings.replay import ReplaySettings, TimingSettings
from chainerdqn.settings.run import EvaluationSettings, RunSettings


def small_torso(channels: tuple[int, int], spec: EnvSpec) -> dict[str, Any]:
    return {
        # A few sprites on black are faint: at the usual scale, the biases' jitter would drown them.
        "scale": 1 / 16 if spec.subtracts_background else 1 / 255,
        # Windows that do not overlap read each pixel once.
        "convolutions": ((channels[0], 4, 4, 0), (channels[1], 3, 3, 0)),
    }


@dataclass(frozen=True, kw_only=True)
class QuickNetwork(QuantileSettings):
    channels: tuple[int, int] = option(
        (16, 32), "pixels: the channels of the two convolutions", low=1, high=4096, fixed=True
    )
    hidden: tuple[int, ...] = option((256,), "the units of each hidden layer", low=1, fixed=True)

    def layers(self, stream: Stream, spec: EnvSpec) -> dict[str, Any]:
        return {**small_torso(self.channels, spec), "hidden": self.hidden, "layer_norm": True}


@dataclass(frozen=True, kw_only=True)
class MunchausenLoss(QLearningSettings):
    munchausen: float | None = option(
        0.03, "the temperature of Munchausen targets; none: plain Q-learning", low=1e-6, high=1e6, formerly=None
    )

    def check(self) -> None:
        if self.munchausen and self.double:
            raise InputError("Munchausen targets have no double form", "add --munchausen none, or leave --double out")

    def build(self) -> Objective:
        return QLearning(self.double, self.huber, munchausen=self.munchausen)


class Quick(DqnRecipe):
    """An Atari agent within half an hour on two CPU cores: one emulates while the other learns."""

    run = RunSettings(steps=500_000, threads=1)
    game = ParallelAtariSettings(subtract_background=True, sticky=0.25, noops=0, emulator_processes=1)
    network = QuickNetwork()
    loss = MunchausenLoss(double=False, huber=None)
    optimizer = AdamSettings(
        learning_rate=5e-4, final_learning_rate=2e-5, decay_steps=500_000, adam_eps=1.5e-4, clip_norm=10.0
    )
    exploration = ExplorationSettings(epsilon_end=0.003, epsilon_steps=30_000, detours=0.04)
    replay = ReplaySettings(capacity=400_000, n_step=3, rewards="power")
    timing = TimingSettings(envs=16, warmup=5000, update_every=6, target_every=2000)
    evaluation = EvaluationSettings(eval_every=100_000, eval_episodes=5)
