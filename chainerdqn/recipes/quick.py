"""Our own recipe, for the best score per minute on two CPU cores."""

from dataclasses import dataclass
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import convert, option
from chainerdqn._support.system import usable_threads
from chainerdqn.agent.objectives import Objective, QLearning
from chainerdqn.envs.batch import Stream
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.recipes.dqn import DqnRecipe
from chainerdqn.recipes.groups.environment import ParallelAtariSettings
from chainerdqn.recipes.groups.exploration import ExplorationSettings
from chainerdqn.recipes.groups.loss import QLearningSettings
from chainerdqn.recipes.groups.network import QuantileSettings
from chainerdqn.recipes.groups.optimizer import AdamSettings
from chainerdqn.recipes.groups.replay import ReplaySettings, TimingSettings
from chainerdqn.recipes.groups.run import LENGTHS, EvaluationSettings, RunSettings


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


# Emulating and learning take about as long as each other.
_CORES = min(usable_threads(), 8)
_THREADS = max(_CORES // 2, 1)
# On two cores, a second emulator takes the time that the learner leaves.
_EMULATORS = max(_CORES // 2, 2) if _CORES > 1 else 0
# The schedules shrink with a shorter run, but to no less than in a run of this length.
_SHORT_RUN = 400_000
_AT_MOST = (("batch_size", "capacity"), ("n_step", "capacity"), ("envs", "capacity"), ("emulator_processes", "envs"))


class Quick(DqnRecipe):
    """An agent for any Atari game, within 20 minutes on two CPU cores."""

    run = RunSettings(steps=1_600_000, threads=_THREADS)
    environment = ParallelAtariSettings(subtract_background=True, sticky=0.25, noops=0, emulator_processes=_EMULATORS)
    network = QuickNetwork(quantiles=8)
    loss = MunchausenLoss(double=False, huber=1.0)
    optimizer = AdamSettings(
        learning_rate=5e-4, final_learning_rate=2e-5, decay_steps=1_600_000, adam_eps=5e-5, clip_norm=10.0
    )
    exploration = ExplorationSettings(epsilon_end=0.003, epsilon_steps=60_000, detours=0.04)
    replay = ReplaySettings(capacity=1_000_000, batch_size=64, n_step=5, rewards="power", beta_steps=1_600_000)
    timing = TimingSettings(envs=32, warmup=5000, update_every=16, target_every=4000, overlap=True)
    evaluation = EvaluationSettings(eval_every=400_000, eval_episodes=5)

    def __init__(self, /, **settings: Any) -> None:
        """Defaults give way to a shorter run, a small `capacity` or few `envs`."""
        defaults = {name: value for group in self.groups().values() for name, value in vars(group).items()}
        length = self.run.updated({name: settings[name] for name in LENGTHS if name in settings}).steps or _SHORT_RUN
        share = min(max(length, _SHORT_RUN) / defaults["steps"], 1)
        for name in ("decay_steps", "beta_steps", "eval_every"):
            settings.setdefault(name, round(defaults[name] * share))
        for name, bound in _AT_MOST:
            most = convert(bound, settings.get(bound, defaults[bound]), int, self.rules()[bound])
            settings.setdefault(name, min(defaults[name], most))
        super().__init__(**settings)
