"""Our own recipe, for the best score per minute on two CPU cores."""

from dataclasses import dataclass
from typing import Any, Literal

from chainerdqn.envs.stream import Stream
from chainerdqn.recipes.replay_family import PixelRecipe
from chainerdqn.schema import option


@dataclass(frozen=True, kw_only=True)
class Quick(PixelRecipe):
    """An Atari agent in half an hour on two CPU cores: one emulates while the other learns."""

    default_length = ("steps", 1_200_000)

    threads: int | None = 1
    eval_every: int = 400_000
    eval_episodes: int = 5
    learning_rate: float = 5e-4
    final_learning_rate: float | None = 2e-5
    decay_steps: int = 1_200_000
    adam_eps: float = 1.5e-4
    capacity: int = 400_000
    warmup: int = 5000
    target_every: int = 2000
    n_step: int = 5
    epsilon_end: float = 0.01
    rewards: Literal["raw", "clip", "root"] = "root"
    envs: int = 16
    emulator_processes: int = 1
    sticky: float = 0.25
    noops: int = 0
    channels: tuple[int, int] = option((16, 32), "the channels of the two convolutions", low=1, high=4096)
    hidden: tuple[int, ...] = option((256,), "the units of each hidden layer", low=1)

    def layout(self, stream: Stream) -> dict[str, Any]:
        return {**quick_body(self.channels), "hidden": self.hidden, "layer_norm": True}


def quick_body(channels: tuple[int, int]) -> dict[str, Any]:
    """Windows that do not overlap read each pixel once."""
    return {"scale": 1 / 255, "convolutions": ((channels[0], 4, 4, 0), (channels[1], 3, 3, 0))}
