"""Driving a loop to its end, telling callbacks of each step, and saving all of them together."""

import copy
import math
import time
from collections.abc import Mapping
from typing import Any

from chainerdqn._support.errors import InputError, RunError
from chainerdqn._support.state import State
from chainerdqn.agent.learner import Diverged
from chainerdqn.loops.base import Limit, Loop
from chainerdqn.models import save_model
from chainerdqn.recipes import Recipe
from chainerdqn.training.callbacks import Callback, LiveRun
from chainerdqn.training.checkpoints import Checkpoints, storable_copy
from chainerdqn.training.folder import CannotWrite, writing_to

STATISTICS_EVERY = 1000
DEFAULT_CHECKPOINT_SECONDS = 120
# By default, a checkpoint that took t seconds is followed by this many times t of training.
_TRAINING_PER_CHECKPOINT = 50


class LoopFailed(RunError):
    """The loop raised one of our own errors, which is the `__cause__`."""


class Driver:
    """`attached` holds, by name, the callbacks and all else outside the loop that has `get_state` and `set_state`."""

    def __init__(self, loop: Loop, run: LiveRun, recipe: Recipe, attached: Mapping[str, Any]) -> None:
        self.checkpoints = Checkpoints(run.folder / "checkpoints", recipe.run.keep_checkpoints)
        # Also of those that a resume was not given, so that a later one can have them back.
        self.attached_states: State = {}
        self._loop, self._run, self._recipe, self._attached = loop, run, recipe, attached
        self._limit, self._periods = recipe.run.limit(), (STATISTICS_EVERY, recipe.evaluation.eval_every)
        self._next_pause = Limit(0, 0)
        # A user's `on_step` hears of every step. Ours need only the pauses, which a round of steps has few of.
        hooks = [
            getattr(each.on_step, "__func__", None) for name, each in attached.items() if name.startswith("callback ")
        ]
        self._each_step = any(hook is not Callback.on_step for hook in hooks)

    @property
    def is_done(self) -> bool:
        loop, limit = self._loop, self._limit
        return loop.finished or loop.steps >= limit.steps or loop.episodes >= limit.episodes

    def drive(self) -> None:
        """Train until done, stopped or failed, and save. A failure is left in `run.error`; raises if it cannot save."""
        run = self._run
        try:
            run.notify("on_start")
            self._collect_attached_states()  # so that one which cannot be stored is named before any training
            checkpoint_at = time.monotonic() + self._pause_after(0)
            while not (self.is_done or run.is_stopping):
                self._advance()
                if (now := time.monotonic()) >= checkpoint_at and not run.error:
                    self._checkpoint()
                    checkpoint_at = time.monotonic() + self._pause_after(time.monotonic() - now)
            if isinstance(run.error, Diverged | CannotWrite):
                raise run.error
            self._checkpoint()
        finally:
            run.notify("on_end")

    def _pause_after(self, duration: float) -> float:
        fixed = self._recipe.run.checkpoint_seconds
        return fixed or max(DEFAULT_CHECKPOINT_SECONDS, _TRAINING_PER_CHECKPOINT * duration)

    def _advance(self) -> None:
        loop, run, before = self._loop, self._run, self._loop.steps
        if before >= self._next_pause.steps:
            events = ((before // period + 1) * period if period else math.inf for period in self._periods)
            self._next_pause = Limit(min(self._limit.steps, *events), self._limit.episodes, self._each_step)
        try:
            records = loop.advance(self._next_pause)
        except Diverged:
            raise
        except (RunError, InputError) as error:
            failure = LoopFailed(error.cause, error.remedy)
            failure.__cause__ = error
            run.interrupt(failure)
            return
        except BaseException as error:
            run.interrupt(error)
            return
        for record in records:
            run.report(record)
        if loop.steps // STATISTICS_EVERY > before // STATISTICS_EVERY:
            run.report({"kind": "training", **loop.statistics()})
        if loop.steps > before:
            run.notify("on_step")

    def _checkpoint(self) -> None:
        run = self._run
        self._collect_attached_states()
        state = {
            "settings": run.settings,
            "seconds": run.seconds,
            "loop": self._loop.get_state(),
            "attached": self.attached_states,
        }
        with writing_to(run.folder):
            self.checkpoints.save(run.steps, state)
            save_model(self._loop.model, run.folder / "model.npz")
        run.notify("on_checkpoint")

    def _collect_attached_states(self) -> None:
        """One that fails keeps its last state, so that what was learnt can still be saved."""
        for name, part in self._attached.items():
            try:
                state = storable_copy(part.get_state(), f"the state of the {name}")
            except CannotWrite:
                raise
            except Exception as error:
                self._run.interrupt(error)
            else:
                if name in self.attached_states or not (state is None or (isinstance(state, dict) and not state)):
                    self.attached_states[name] = state

    def set_state(self, state: State) -> None:
        self._run.seconds = float(state["seconds"])
        self._loop.set_state(state["loop"])
        self.attached_states = dict(state["attached"])
        for name, part in self._attached.items():
            if name in self.attached_states:
                part.set_state(copy.deepcopy(self.attached_states[name]))
