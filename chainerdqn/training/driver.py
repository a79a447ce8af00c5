"""Driving a loop to its end, with metrics, evaluation and checkpoints on the way."""

import contextlib
import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.messages import tell
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.base import Limit, Loop, OutsideFailure, Record, State
from chainerdqn.models import save_model
from chainerdqn.networks.inference import snapshot
from chainerdqn.training.checkpoints import Checkpoints, NoCheckpoint
from chainerdqn.training.metrics import METRICS, Metrics, read_metrics
from chainerdqn.training.progress import Progress
from chainerdqn.training.signals import StopRequest

STATISTICS_EVERY = 1000
DEFAULT_CHECKPOINT_SECONDS = 120
# By default, a checkpoint that took t seconds is followed by this many times t of training.
_TRAINING_PER_CHECKPOINT = 50

# Gives a model's mean score, or None if it gave up because the function that it was passed said so.
Evaluator = Callable[[Any, Callable[[], bool]], float | None]


@dataclass(frozen=True, kw_only=True)
class Plan:
    headline: str
    task: dict[str, Any]
    limit: Limit
    eval_every: int
    checkpoint_seconds: float | None
    keep_checkpoints: int
    events_folder: Path | None
    flush_seconds: float
    quiet: bool


class Driver:
    def __init__(self, loop: Loop, folder: Path, spec: EnvSpec, plan: Plan, evaluator: Evaluator) -> None:
        self._loop, self._folder, self._spec, self._plan, self._evaluator = loop, folder, spec, plan, evaluator
        self._checkpoints = Checkpoints(folder / "checkpoints", plan.keep_checkpoints)
        self._metrics_position = self._evaluated_at = 0
        self._best_score: float | None = None
        self._earlier_seconds = 0.0

    @property
    def model(self) -> Any:
        model = self._loop.model
        model.environment = self._spec
        return model

    @property
    def is_done(self) -> bool:
        loop, limit = self._loop, self._plan.limit
        return loop.finished or loop.steps >= limit.steps or loop.episodes >= limit.episodes

    def restore(self) -> None:
        notices = self._checkpoints.restore(self._set_state)
        if notices is None:
            if (self._folder / "model.npz").exists():
                raise NoCheckpoint(f"the checkpoints of {self._folder} are gone")
            tell("The run has no checkpoint yet, so it starts again from step 0.")
        if notices and (self._folder / METRICS).exists():
            # best.npz may be newer than the checkpoint, and this run will not come upon that model again.
            scores = [each.get("score") for each in read_metrics(self._folder) if each["kind"] == "evaluation"]
            self._best_score = max((each for each in scores if isinstance(each, float)), default=self._best_score)
        for notice in notices or []:
            tell(f"warning: all that was learnt is back, but the run will not continue bit for bit: {notice}")

    def run(self, stop: StopRequest, watch: Callable[[Loop], None] | None = None) -> None:
        """Returns when the run is done or asked to stop, after a checkpoint."""
        loop, plan = self._loop, self._plan
        if not plan.quiet:
            tell(plan.headline + (f"\nresuming at step {loop.steps:,}" if loop.steps else ""))
        self._started = time.monotonic()
        self._metrics = Metrics(self._folder, self._metrics_position, plan.events_folder, plan.flush_seconds)
        self._progress = Progress(loop, plan.limit, plan.quiet)
        with contextlib.closing(self._metrics), contextlib.closing(self._progress):
            checkpoint_at = self._started + (plan.checkpoint_seconds or DEFAULT_CHECKPOINT_SECONDS)
            # An evaluation that a signal cut short is still due.
            self._evaluate_if_due(stop)
            while not (self.is_done or stop.is_set):
                try:
                    self._advance()
                except OutsideFailure:
                    self._checkpoint()
                    raise
                self._evaluate_if_due(stop)
                if watch:
                    watch(loop)
                now = time.monotonic()
                self._progress.tick(now)
                if now >= checkpoint_at:
                    self._checkpoint()
                    checkpoint_at = time.monotonic() + self._pause_after(time.monotonic() - now)
            self._checkpoint()

    def _pause_after(self, duration: float) -> float:
        return self._plan.checkpoint_seconds or max(DEFAULT_CHECKPOINT_SECONDS, _TRAINING_PER_CHECKPOINT * duration)

    def _advance(self) -> None:
        loop, plan, before = self._loop, self._plan, self._loop.steps
        pause = min(_next_multiple(loop.steps, STATISTICS_EVERY), _next_multiple(loop.steps, plan.eval_every))
        for record in loop.advance(Limit(min(plan.limit.steps, pause), plan.limit.episodes)):
            self._record(record)
        if loop.steps > before and loop.steps % STATISTICS_EVERY == 0:
            self._record({"kind": "training", "step": loop.steps, **loop.statistics()})

    def _evaluate_if_due(self, stop: StopRequest) -> None:
        step, every = self._loop.steps, self._plan.eval_every
        if not every or step % every or step == self._evaluated_at:
            return
        model = snapshot(self.model)
        score = self._evaluator(model, lambda: stop.is_set)
        if score is None:
            return
        self._evaluated_at = step
        self._record({"kind": "evaluation", "step": step, "score": score})
        if self._best_score is None or score >= self._best_score:
            self._best_score = score
            self._metrics.commit()
            save_model(model, self._folder / "best.npz")

    def _record(self, record: Record) -> None:
        self._metrics.write({**record, "seconds": round(self._seconds(), 3)})
        self._progress.note(record)

    def _seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    def _checkpoint(self) -> None:
        state = {
            "task": self._plan.task,
            "loop": self._loop.get_state(),
            "metrics_position": self._metrics.commit(),
            "evaluated_at": self._evaluated_at,
            "best_score": self._best_score,
            "seconds": self._seconds(),
        }
        self._checkpoints.save(self._loop.steps, state)
        save_model(self.model, self._folder / "model.npz")

    def _set_state(self, state: State) -> list[str]:
        for name, began in dict(state.get("task", {})).items():
            if self._plan.task.get(name, began) != began:
                raise InputError(f"the run began with {name} {json.dumps(began):.80}; put that back in config.json")
        self._metrics_position = max(int(state["metrics_position"]), 0)
        self._evaluated_at, self._earlier_seconds = int(state["evaluated_at"]), float(state["seconds"])
        self._best_score = None if state["best_score"] is None else float(state["best_score"])
        return self._loop.set_state(state["loop"])


def _next_multiple(step: int, every: int) -> float:
    return (step // every + 1) * every if every else math.inf
