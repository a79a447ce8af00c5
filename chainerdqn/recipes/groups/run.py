"""How long a run lasts, where it computes, and what it writes."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from chainerdqn._support.files import StrPath
from chainerdqn._support.schema import Settings, option
from chainerdqn.loops.base import Limit

LENGTHS = ("steps", "episodes")


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    seed: int = option(0, "the same seed gives the same run", incidental=True)
    steps: int | None = option(None, "stop after this many agent steps", low=1, alias="tmax", incidental=True)
    episodes: int | None = option(None, "stop after this many episodes", low=1, incidental=True)
    device: str = option("auto", "auto, cpu, cuda or cuda:N", incidental=True)
    threads: int | None = option(
        None, "CPU threads for the networks; none: the usable cores", low=1, high=256, incidental=True
    )
    kernels: bool = option(True, "use the compiled kernels instead of stock Chainer functions", incidental=True)
    init: StrPath | None = option(None, "start from the weights of this model")
    checkpoint_seconds: float | None = option(
        None,
        "seconds between checkpoints; none: 120, or more if saving would take over 2% of the time",
        low=0.001,
        alias="checkpoint_interval",
        incidental=True,
    )
    keep_checkpoints: int = option(2, "how many checkpoints to keep", low=1, incidental=True)
    tensorboard_dir: StrPath | None = option(
        None, "where the TensorBoard events go; none: the run folder", incidental=True
    )
    flush_seconds: float = option(
        5.0, "seconds between writes of the metrics", alias="summary_interval", incidental=True
    )

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """The recipe's own length applies only if neither steps nor episodes is given."""
        run = super().updated({**dict.fromkeys(LENGTHS), **changes})
        return run if run.steps or run.episodes else dataclasses.replace(run, steps=self.steps, episodes=self.episodes)

    def limit(self) -> Limit:
        return Limit(self.steps or math.inf, self.episodes or math.inf)


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings(Settings):
    # A short trial must not be spent on evaluations.
    eval_every: int = option(
        50_000, "steps between evaluations, which keep best.npz; 0: none at all", incidental=True, scales_down_to=0.2
    )
    eval_episodes: int | None = option(
        None, "games in each evaluation; none: what a tenth of the steps affords", low=1, high=10**6, incidental=True
    )
    eval_epsilon: float = option(0.001, "the share of random actions in evaluation", high=1, incidental=True)
