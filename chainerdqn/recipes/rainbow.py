"""Data-efficient Rainbow (van Hasselt et al. 2019)."""

from dataclasses import dataclass
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.agent.objectives import CategoricalQLearning, Objective
from chainerdqn.envs.stream import Stream
from chainerdqn.loops.base import Loop
from chainerdqn.recipes.parts import Parts
from chainerdqn.recipes.replay_family import PixelRecipe


@dataclass(frozen=True, kw_only=True)
class Rainbow(PixelRecipe):
    """Data-efficient Rainbow: categorical, noisy, dueling, double, n-step and prioritized."""

    default_length = ("steps", 100_000)

    warmup: int = 1600
    random_warmup: bool = False
    update_every: int = 1
    target_every: int = 2000
    n_step: int = 20
    huber: float | None = None
    alpha: float = 0.5
    beta_steps: int = 100_000
    adam_eps: float = 1.5e-4
    clip_norm: float | None = 10.0
    epsilon_start: float = 0.0
    epsilon_end: float = 0.0
    hidden: int = option(256, "the hidden units of each stream", low=1)
    noise: float = option(0.1, "the initial noise of the streams' layers")
    atoms: int = option(51, "the values that a return can take", low=2, high=1024)
    support: tuple[float, float] = option((-10.0, 10.0), "the lowest and the highest of them", low=-1e9, high=1e9)

    def check(self) -> None:
        super().check()
        if self.huber is not None:
            raise InputError("rainbow's loss is a cross-entropy; leave huber out")

    def layout(self, stream: Stream) -> dict[str, Any]:
        body = {"scale": 1 / 255, "convolutions": ((32, 5, 5, 0), (64, 5, 5, 0)), "stream": self.hidden}
        return {**body, "noise": self.noise, "atoms": self.atoms, "support": self.support}

    def objective(self) -> Objective:
        return CategoricalQLearning(self.double)

    def build(self, parts: Parts) -> Loop:
        if parts.own_model is not None:
            raise InputError("rainbow needs its own categorical network; train your chain with the recipe nature")
        return super().build(parts)
