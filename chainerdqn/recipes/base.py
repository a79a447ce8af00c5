"""The settings that every recipe has."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Checked, option
from chainerdqn.envs.names import canonical_id
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.base import Loop
from chainerdqn.recipes.parts import Parts

_DEFINING_THE_TASK = (
    *("env", "goals", "goal_count", "agent_per_goal"),
    *("subtract_background", "width", "height"),
    *("rewards", "life_loss", "support"),
    *("envs", "actors"),
)


@dataclass(frozen=True, kw_only=True)
class Recipe(Checked, abc.ABC):
    # Used if neither steps nor episodes is given.
    default_length: ClassVar[tuple[str, int]]

    env: str | None = option("MsPacman", "an Atari game or a Gymnasium id", alias="game")
    seed: int = option(0, "the same seed gives the same run")
    steps: int | None = option(None, "stop after this many agent steps", low=1, alias="tmax")
    episodes: int | None = option(None, "stop after this many episodes", low=1)
    device: str = option("auto", "auto, cpu, cuda or cuda:N")
    threads: int | None = option(None, "CPU threads for the networks; none: the usable cores", low=1, high=256)
    kernels: bool = option(True, "use the compiled kernels instead of stock Chainer functions")
    init: str | None = option(None, "start from the weights of this model")
    gamma: float = option(0.99, "the discount per step", high=1)
    learning_rate: float = option(1e-4, "the optimizer's step size", high=1e6)
    eval_every: int = option(50_000, "steps between evaluations, which keep best.npz; 0: never")
    eval_episodes: int = option(10, "games in each evaluation", low=1, high=10**6)
    eval_epsilon: float = option(0.001, "the share of random actions in evaluation", high=1)
    checkpoint_seconds: float | None = option(
        None,
        "seconds between checkpoints; none: 120, or more if saving would take over 2% of the time",
        low=0.001,
        alias="checkpoint_interval",
    )
    keep_checkpoints: int = option(2, "how many checkpoints to keep", low=1)
    tensorboard_dir: str | None = option(None, "where the TensorBoard events go; none: the run folder")
    flush_seconds: float = option(5.0, "seconds between writes of the metrics", alias="summary_interval")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is None and self.episodes is None:
            object.__setattr__(self, *self.default_length)
        if self.env is not None:
            object.__setattr__(self, "env", canonical_id(self.env))
        self.check()

    def check(self) -> None:
        """Refuse settings that are at odds with each other."""

    def require_order(self, lower: str, higher: str) -> None:
        if getattr(self, lower) > getattr(self, higher):
            raise InputError(
                f"{lower} ({getattr(self, lower):,}) is more than {higher} ({getattr(self, higher):,}); "
                "lower the first or raise the second"
            )

    def task(self) -> dict[str, Any]:
        """The settings that a run cannot change, beyond those that the shapes of its weights and replay give away."""
        task = {name: getattr(self, name) for name in _DEFINING_THE_TASK if hasattr(self, name)}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in task.items()}

    @property
    def shows_training(self) -> bool:
        return False

    @abc.abstractmethod
    def environment(self) -> EnvSpec: ...

    @abc.abstractmethod
    def build(self, parts: Parts) -> Loop: ...
