"""The DQN of Mnih et al. 2015."""

from dataclasses import dataclass
from typing import Any, Literal

from chainerdqn import ops
from chainerdqn._support.schema import option
from chainerdqn.envs.stream import Stream
from chainerdqn.networks.layout import NATURE_CONVOLUTIONS
from chainerdqn.recipes.replay_family import PixelRecipe


@dataclass(frozen=True, kw_only=True)
class Nature(PixelRecipe):
    """The 2015 DQN, with switches for double, dueling, n-step and prioritized replay."""

    default_length = ("steps", 50_000_000)

    learning_rate: float = 2.5e-4
    eval_every: int = 250_000
    eval_episodes: int = 30
    eval_epsilon: float = 0.05
    capacity: int = 1_000_000
    warmup: int = 50_000
    target_every: int = 10_000
    double: bool = False
    dueling: bool = False
    beta_steps: int = 50_000_000
    epsilon_end: float = 0.1
    epsilon_steps: int = 1_000_000
    method: Literal["rmsprop", "adam"] = option("rmsprop", "the optimizer: the paper's centred RMSprop, or Adam")

    def layout(self, stream: Stream) -> dict[str, Any]:
        return {
            "scale": 1 / 255,
            "convolutions": NATURE_CONVOLUTIONS,
            **({"stream": 512} if self.dueling else {"hidden": (512,)}),
        }

    def optimizer(self) -> Any:
        if self.method == "adam":
            return super().optimizer()
        # The paper's 0.01 goes with a loss summed over the batch. Ours is the mean.
        eps = 0.01 / self.batch_size**2
        return ops.RMSpropGraves(
            self.learning_rate, 0.95, 0.0, eps, clip_value=self.clip_value, clip_norm=self.clip_norm
        )
