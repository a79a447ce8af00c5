"""Our own recipe, for the best score per minute on two CPU cores."""

from dataclasses import dataclass
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.agent.objectives import Objective, QLearning
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.envs.stream import Stream
from chainerdqn.loops.recording import Rewards
from chainerdqn.recipes.replay_family import PixelRecipe


@dataclass(frozen=True, kw_only=True)
class Quick(PixelRecipe):
    """An Atari agent within half an hour on two CPU cores: one emulates while the other learns."""

    default_length = ("steps", 500_000)

    threads: int | None = 1
    eval_every: int = 100_000
    eval_episodes: int = 5
    learning_rate: float = 5e-4
    final_learning_rate: float | None = 2e-5
    decay_steps: int = 500_000
    adam_eps: float = 1.5e-4
    capacity: int = 400_000
    warmup: int = 5000
    update_every: int = 6
    target_every: int = 2000
    n_step: int = 3
    double: bool = False
    huber: float | None = None
    clip_norm: float | None = 10.0
    epsilon_end: float = 0.003
    epsilon_steps: int = 30_000
    detours: float = 0.04
    rewards: Rewards = "power"
    envs: int = 16
    emulator_processes: int = 1
    subtract_background: bool = True
    sticky: float = 0.25
    noops: int = 0
    channels: tuple[int, int] = option((16, 32), "the channels of the two convolutions", low=1, high=4096)
    hidden: tuple[int, ...] = option((256,), "the units of each hidden layer", low=1)
    munchausen: float | None = option(0.03, "the temperature of Munchausen targets; none: plain Q-learning", 1e-6, 1e6)

    def check(self) -> None:
        super().check()
        if self.munchausen and self.double:
            raise InputError("Munchausen targets have no double form; add --munchausen none, or leave --double out")

    def objective(self) -> Objective:
        return QLearning(self.double, self.huber, munchausen=self.munchausen)

    def layout(self, stream: Stream) -> dict[str, Any]:
        return {**quick_body(self.channels, self.environment()), "hidden": self.hidden, "layer_norm": True}


def quick_body(channels: tuple[int, int], spec: EnvSpec) -> dict[str, Any]:
    """Windows that do not overlap read each pixel once."""
    # A few sprites on black are faint: at the usual scale, the biases' jitter would drown them.
    scale = 1 / 16 if spec.subtracts_background else 1 / 255
    return {"scale": scale, "convolutions": ((channels[0], 4, 4, 0), (channels[1], 3, 3, 0))}
