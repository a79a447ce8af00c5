"""DQN for vector observations."""

from dataclasses import dataclass
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.envs.stream import Stream
from chainerdqn.loops.recording import Rewards
from chainerdqn.recipes.replay_family import ReplayRecipe


@dataclass(frozen=True, kw_only=True)
class Mlp(ReplayRecipe):
    """A small DQN for vector observations, such as CartPole's."""

    default_length = ("steps", 60_000)

    env: str | None = "CartPole-v1"
    threads: int | None = 1
    eval_every: int = 10_000
    eval_epsilon: float = 0.0
    gamma: float = 0.995
    learning_rate: float = 3e-3
    final_learning_rate: float | None = 1e-5
    decay_steps: int = 60_000
    batch_size: int = 64
    random_warmup: bool = False
    target_every: int = 200
    n_step: int = 10
    huber: float | None = None
    epsilon_end: float = 0.05
    epsilon_steps: int = 10_000
    rewards: Rewards = "raw"
    hidden: tuple[int, ...] = option((128, 128), "the units of each hidden layer", low=1)
    max_steps: int | None = option(None, "the time limit of an episode; none: the environment's own", low=1)

    def environment(self) -> EnvSpec:
        return EnvSpec(id=self.env, max_steps=self.max_steps, epsilon=self.eval_epsilon)

    def layout(self, stream: Stream) -> dict[str, Any]:
        if stream.dtype == "uint8":
            raise InputError(
                f"mlp takes vectors, but {self.env or 'the environment'} gives pixels; use the recipe quick"
            )
        return {"hidden": self.hidden}
