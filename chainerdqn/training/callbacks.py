"""Callbacks, and the run as they see it. Our own metrics, progress and evaluation are callbacks too."""

import collections
import numbers
import time
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import chainer
import numpy as np

from chainerdqn._support.errors import InputError, did_you_mean
from chainerdqn._support.messages import tell
from chainerdqn._support.state import State
from chainerdqn.agent.own import require_signature
from chainerdqn.loops.base import Loop, Record

# Each hook, and what it is given besides the run.
HOOKS = {
    "on_start": (),
    "on_step": (),
    "on_episode": ("episode",),
    "on_evaluation": ("evaluation",),
    "on_record": ("record",),
    "on_checkpoint": (),
    "on_end": (),
}


class EpisodeResult(NamedTuple):
    score: float
    length: int
    number: int


class EvaluationResult(NamedTuple):
    score: float
    """The mean over the evaluation's games."""
    step: int
    games: int
    low: float | None
    """With `high`, the score's 95% interval; None for a single game."""
    high: float | None


class Callback:
    """The base of all callbacks. Write the hooks that you need, and pass an instance in `train(..., callbacks=[...])`.

    Hooks are called between steps, on the thread that called `train`. If one raises, the run is saved first.
    """

    def on_start(self, run: "LiveRun") -> None:
        """Before the first step of `train`, and of each `resume`."""

    def on_step(self, run: "LiveRun") -> None:
        """After each step. A recipe that makes several steps at once calls it once for all of them."""

    def on_episode(self, run: "LiveRun", episode: EpisodeResult) -> None:
        """After a training episode has ended."""

    def on_evaluation(self, run: "LiveRun", evaluation: EvaluationResult) -> None:
        """After a periodic evaluation, when best.npz is up to date."""

    def on_record(self, run: "LiveRun", record: Record) -> None:
        """For each line of metrics.jsonl."""

    def on_checkpoint(self, run: "LiveRun") -> None:
        """After a checkpoint and model.npz have been written."""

    def on_end(self, run: "LiveRun") -> None:
        """Last of all, however the run ends."""

    def get_state(self) -> State:
        """What each checkpoint keeps of this callback: JSON values and NumPy arrays."""
        return {}

    def set_state(self, state: State) -> None:
        """On resume, before `on_start`."""


def overrides(callback: Callback, hook: str) -> bool:
    return getattr(getattr(callback, hook), "__func__", None) is not getattr(Callback, hook)


class LiveRun:
    """A run while it trains."""

    def __init__(self, loop: Loop, folder: Path, settings: Mapping[str, Any], callbacks: Collection[Callback]) -> None:
        self.folder, self.settings = folder, dict(settings)
        # The run ends after this step. If it is also interrupted, an evaluation gives up rather than delay that.
        self.is_stopping = self.is_interrupted = False
        # The first exception of a callback. The others still hear of the step, so that all are saved in step.
        self.error: BaseException | None = None
        self._loop, self._started = loop, time.monotonic()
        self._hooks = {hook: [getattr(each, hook) for each in callbacks if overrides(each, hook)] for hook in HOOKS}
        # What opened first closes last: the metrics take what the others log at the end.
        self._hooks["on_end"].reverse()

    @property
    def steps(self) -> int:
        return self._loop.steps

    @property
    def episodes(self) -> int:
        return self._loop.episodes

    @property
    def model(self) -> chainer.Link:
        """The network that is being trained."""
        return self._loop.model.chain

    @property
    def seconds(self) -> float:
        """The time spent training, across resumes."""
        return time.monotonic() - self._started

    @seconds.setter
    def seconds(self, seconds: float) -> None:
        self._started = time.monotonic() - seconds

    def log(self, /, **values: object) -> None:
        """Write numbers or text to metrics.jsonl, in a line of the kind `custom`. TensorBoard shows the numbers."""
        if taken := values.keys() & {"kind", "step", "seconds"}:
            raise InputError(f"every line of the metrics has its own {min(taken)}", "log yours under another name")
        self.report({"kind": "custom", **{name: _loggable(name, value) for name, value in values.items()}})

    def stop(self) -> None:
        """Save after this step, and let `train` return. The run can be resumed."""
        self.is_stopping = True

    def interrupt(self, error: BaseException | None = None) -> None:
        self.is_stopping = self.is_interrupted = True
        self.error = self.error or error

    def report(self, record: Record) -> None:
        kind, step = record["kind"], record.get("step", self.steps)
        values = {name: value for name, value in record.items() if value is not None}
        self.notify("on_record", {"kind": kind, "step": step, **values, "seconds": round(self.seconds, 3)})
        if kind == "episode":
            self.notify("on_episode", EpisodeResult(record["score"], record["length"], record["episode"]))
        elif kind == "evaluation":
            result = EvaluationResult(record["score"], step, record["games"], record["low"], record["high"])
            self.notify("on_evaluation", result)

    def notify(self, hook: str, *arguments: object) -> None:
        for listener in self._hooks[hook]:
            try:
                listener(self, *arguments)
            except BaseException as error:
                self.interrupt(error)


def _loggable(name: str, value: Any) -> float | str | None:
    number = value.array if isinstance(value, chainer.Variable) else value
    if getattr(number, "size", None) == 1:
        number = number.item()
    if not isinstance(number, numbers.Real | str | None):
        shape = f" of shape {np.shape(number)}" if hasattr(number, "shape") else ""
        raise InputError(f"cannot log {name}, a {type(value).__name__}{shape}", "log single numbers or text")
    return number if isinstance(number, int | str | None) else float(number)


def by_name(callbacks: Callback | Iterable[Callback] | None) -> dict[str, Callback]:
    """The user's callbacks, checked, under the names that their states have in a checkpoint."""
    named: dict[str, Callback] = {}
    counts: collections.Counter[str] = collections.Counter()
    for callback in callbacks if isinstance(callbacks, Iterable) else [] if callbacks is None else [callbacks]:
        if not isinstance(callback, Callback):
            raise InputError(f"callbacks holds {callback!r:.80}", "pass instances of chainerdqn.Callback's subclasses")
        name = type(callback).__name__
        for hook, arguments in HOOKS.items():
            require_signature(getattr(callback, hook), f"{name}.{hook}", "run", *arguments)
        for other in dir(type(callback)):
            if other.startswith("on_") and other not in HOOKS:
                remedy = did_you_mean(other, HOOKS) or f"the hooks are {', '.join(HOOKS)}"
                tell(f"warning: {name}.{other} is no hook, and is never called; {remedy}")
        counts[name] += 1
        named[f"callback {name}" + (f" {counts[name]}" if counts[name] > 1 else "")] = callback
    return named
