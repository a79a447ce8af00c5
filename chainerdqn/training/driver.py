"""One stretch of training: building a recipe's loop, restoring it, driving it to its end, and saving it."""

import contextlib
import copy
import json
import math
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import chainer
import threadpoolctl

from chainerdqn import ops
from chainerdqn._support import notebook
from chainerdqn._support.errors import InputError, RunError
from chainerdqn._support.files import StrPath, as_argument, catch_up
from chainerdqn._support.messages import printable, tell
from chainerdqn._support.seeds import draw_seed, global_seed
from chainerdqn._support.state import State
from chainerdqn._support.system import on_signals
from chainerdqn.agent.learner import Diverged
from chainerdqn.envs.batch import UNREPEATABLE
from chainerdqn.loops.base import Limit, Record
from chainerdqn.models import save_model
from chainerdqn.ops.devices import device_of_run, working_on
from chainerdqn.recipes.builder import LEARNING_PARTS
from chainerdqn.recipes.fitting import Fit
from chainerdqn.training import curves
from chainerdqn.training.callbacks import Callback, LiveRun, overrides
from chainerdqn.training.checkpoints import Checkpoints, storable_copy
from chainerdqn.training.evaluator import BEST, Evaluator
from chainerdqn.training.folder import CannotWrite, Config, restart_command, resume_command, unless_in_use, writing_to
from chainerdqn.training.games import Abandoned
from chainerdqn.training.metrics import METRICS, Metrics, read_metrics
from chainerdqn.training.progress import Progress
from chainerdqn.training.verdicts import Commands, Verdict

STATISTICS_EVERY = 1000
DEFAULT_CHECKPOINT_SECONDS = 120
# By default, a checkpoint that took t seconds is followed by this many times t of training.
_TRAINING_PER_CHECKPOINT = 50


class Run(NamedTuple):
    folder: Path
    model: chainer.Link
    steps: int
    episodes: int
    # The final model's score beside that of random play, unless the run has no evaluations.
    final: Verdict | None = None

    @property
    def metrics(self) -> list[Record]:
        """The lines of metrics.jsonl, as they are now."""
        return list(read_metrics(self.folder))

    def __fspath__(self) -> str:
        """A run stands for its folder wherever a path is taken."""
        return str(self.folder)

    def __str__(self) -> str:
        length = f"{self.steps:,} steps and {self.episodes:,} episodes"
        score = f", to a score of {self.final.summary}" if self.final else ""
        return f"trained for {length}{score}; the model is {self.folder / 'model.npz'}"

    def __repr__(self) -> str:
        return f"<Run {self}>"


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, which was saved first."""


class _LoopFailed(RunError):
    """The loop raised one of our own errors, which is the `__cause__`."""


class Driver:
    """Builds everything that can be refused, without touching the run's folder. It all lasts as long as `fit` does.

    `stored` is the config that the run continues or repeats, and `init` is the file of its initial weights.
    """

    def __init__(
        self, fit: Fit, folder: Path, stored: Config, init: StrPath | None, callbacks: dict[str, Callback], quiet: bool
    ) -> None:
        recipe, builder, settings = fit.recipe, fit.builder, fit.recipe.run
        self._fit, self._stored, self._own_callbacks, self._quiet = fit, stored, callbacks, quiet
        if settings.tensorboard_dir and os.path.isfile(settings.tensorboard_dir):  # noqa: PTH113
            raise InputError(f"{settings.tensorboard_dir} is a file", "give a folder for tensorboard_dir")
        builder.device, resources = device_of_run(settings.device, stored.chosen_device), builder.resources
        builder.folder, builder.init = folder, init
        resources.enter_context(working_on(builder.device.chainer))
        resources.enter_context(threadpoolctl.threadpool_limits())  # puts BLAS's threads back
        resources.callback(ops.set_threads, ops.get_threads())
        resources.callback(ops.set_kernels, ops.kernels_enabled())
        ops.set_threads(settings.threads or ops.get_threads())
        ops.set_kernels(settings.kernels and ops.kernels_enabled())

        functions: dict[str, Any] = {"loss": builder.own.loss, "explorer": builder.own.explorer}
        with_state = {name: each for name, each in functions.items() if hasattr(each, "get_state")}
        untried = {name: copy.deepcopy(each.get_state()) for name, each in with_state.items()}
        has_choice, builder.quiet = builder.device.is_candidate, quiet
        self.loop = recipe.build(builder)
        self._chosen_device = builder.device.name if has_choice else stored.chosen_device
        for name, state in untried.items():
            with_state[name].set_state(state)

        self._limit, self._periods = settings.limit(), (STATISTICS_EVERY, recipe.evaluation.eval_every)
        self._next_pause = Limit(0, 0)
        # A user's `on_step` hears of every step. Ours need only the pauses, which a round of steps has few of.
        self._each_step = any(overrides(each, "on_step") for each in callbacks.values())
        self._metrics, self._evaluator = Metrics(folder, settings.tensorboard_dir, settings.flush_seconds), None
        self._verdict: Verdict | None = None
        progress = {} if quiet else {"progress": Progress(self._headline(), self._limit)}
        listeners = {"metrics": self._metrics, **progress, **callbacks}
        if recipe.evaluation.eval_every and builder.maker.can_play:
            self._evaluator = Evaluator(fit, self.loop)
            listeners["evaluation"] = self._evaluator  # last, since it may report as soon as it starts
        self._run = LiveRun(self.loop, folder, recipe.settings, listeners.values())
        drawn = resources.enter_context(global_seed(draw_seed(builder.generator("global generators"))))
        # All outside the loop that a checkpoint keeps, by name.
        self._attached = listeners | with_state | {"global generators": drawn}
        # Their states, and also those of callbacks that a resume was not given, so that a later one can have them back.
        self._attached_states: State = {}
        self._checkpoints = Checkpoints(folder / "checkpoints", settings.keep_checkpoints)

    def _headline(self) -> str:
        builder, device = self._fit.builder, self._fit.builder.device
        kernels = f"{ops.instruction_set()} kernels" if ops.kernels_enabled() else "stock Chainer"
        work = f"; {kernels}, threads: {ops.get_threads()}" if device.gpu is None else ""
        title = f"{self._fit.name} on {builder.maker.name} in {printable(builder.folder)}"
        return f"{title}\ndevice: {device.description}{work}"

    def restore(self) -> None:
        """Go on from the newest sound checkpoint, and tell the user of all that will differ from an unbroken run."""
        folder = self._run.folder
        remedy = f"restore a copy, or start a new run from its model: {restart_command(folder)}"
        edits = self._checkpoints.restore(self._set_state, remedy)
        if edits is None:
            if (folder / "model.npz").exists():
                raise InputError(f"the checkpoints of {folder} are gone", remedy)
            tell("The run has no checkpoint yet, so it starts again from step 0.")
            return
        for name in self._attached_states:
            if name.startswith("callback ") and name not in self._own_callbacks:
                tell(f"warning: the run goes on without your {name}, whose state is kept; callbacks= brings it back")
        for argument, name in self._fit.builder.own.names().items():
            if argument in LEARNING_PARTS and isinstance(began := self._stored.own[argument], str) and began != name:
                tell(f"warning: the run's {argument} was {began:.200}, and is {name} from here on")
        caveats = list(dict.fromkeys(self.loop.caveats())) if self.loop.steps else []  # a study saves at step 0
        edited = " and ".join(name for name in edits if name in self._fit.recipe.environment.schema())
        for caveat in caveats:
            if caveat == UNREPEATABLE and edited:
                caveat = f"{edited} changed in config.json, so the open episode starts again"
            tell(f"warning: all that was learnt is back, but the run will not continue bit for bit: {caveat}")
        if caveats and self._evaluator and (folder / METRICS).exists():
            # best.npz may be newer than the checkpoint, and this run will not come upon that model again.
            self._evaluator.keep_best_of(read_metrics(folder, self._metrics.position))

    def _set_state(self, state: State) -> list[str]:
        """Returns the settings that were edited since the checkpoint, and refuses an edit of one that is fixed."""
        began, now, rules = state["settings"], json.loads(json.dumps(self._run.settings)), self._fit.recipe.rules()
        edits = [name for name, value in began.items() if now.get(name, value) != value]
        for name in edits:
            if rules[name].fixed:
                cause = f"the run began with {name} {json.dumps(began[name]):.80}"
                raise InputError(cause, "put that back in config.json")
        self._run.seconds = float(state["seconds"])
        self.loop.set_state(state["loop"])
        self._attached_states = dict(state["attached"])
        for name, part in self._attached.items():
            if name in self._attached_states:
                part.set_state(copy.deepcopy(self._attached_states[name]))
        return edits

    @property
    def is_done(self) -> bool:
        loop, limit = self.loop, self._limit
        return loop.finished or loop.steps >= limit.steps or loop.episodes >= limit.episodes

    def finish(self) -> Run:
        """Train to the end. Whatever stops the run before that is raised once the run is saved, if it can be."""
        run, name, builder = self._run, self._fit.name, self._fit.builder
        own = builder.own.names() | ({} if builder.own.env is None else {"env": builder.maker.name})
        try:
            with on_signals(run.interrupt):
                with writing_to(run.folder):
                    Config(name, run.settings, own, self._chosen_device).write(run.folder)
                self._drive()
            if has_ended := not run.error and (not run.is_interrupted or (self.is_done and not self._owes_verdict)):
                self._present(f"{name} on {self._fit.recipe.environment.env or builder.maker.name}")
        except Exception as obstacle:
            raise self._unsaved(obstacle)  # noqa: B904 (it sets the cause)
        where = f"at step {run.steps:,}. To continue: {self._how_to_resume()}"
        if isinstance(run.error, _LoopFailed):
            raise RunError(run.error, f"saved {where}") from run.error.__cause__
        if run.error:
            run.error.add_note(f"Saved {where}")
            raise run.error
        if not has_ended:
            raise Interrupted(f"Saved {where}")
        trained = self.loop.model
        trained.freeze_statistics(True)
        return Run(run.folder, trained.chain, run.steps, run.episodes, self._verdict)

    @property
    def _owes_verdict(self) -> bool:
        return self._evaluator is not None and self._verdict is None

    def _present(self, label: str) -> None:
        if not self._quiet and (summary := self.loop.summary()):
            tell(summary)
        if self._verdict and not self._quiet:
            tell(str(self._verdict))
        self._draw(label)

    def _draw(self, label: str) -> None:
        folder = self._run.folder
        with writing_to(folder), unless_in_use(), contextlib.suppress(curves.NothingToDraw):
            curves.save(curves.draw({label: [folder]}), folder / "curve.png")
            if notebook.is_running() and not self._quiet:
                notebook.show_file(folder / "curve.png")

    def _how_to_resume(self, steps: int | None = None) -> str:
        names, folder = [*self._fit.builder.own.names(), *["callbacks"] * bool(self._own_callbacks)], self._run.folder
        if not names:
            return resume_command(folder) + f" --steps {steps}" * bool(steps)
        arguments = [*[f"steps={steps}"] * bool(steps), *(f"{name}=..." for name in names)]
        return f"chainerdqn.resume({str(folder)!r}, {', '.join(arguments)})"

    def _how_to_evaluate(self, path: Path) -> str:
        own = self._fit.builder.own
        if own.env is None and own.model is None:
            return f"chainerdqn eval {as_argument(path)}"
        model = repr(str(path)) if own.model is None else f"chainerdqn.load_model({str(path)!r}, into=...)"
        return f"chainerdqn.evaluate({model}{', env=...' * (own.env is not None)})"

    def _commands(self) -> Commands:
        folder, evaluate = self._run.folder, self._how_to_evaluate
        return Commands(self._how_to_resume(2 * self._run.steps), evaluate(folder), evaluate(folder / BEST))

    def _unsaved(self, obstacle: Exception) -> BaseException:
        """The error for a run that `obstacle` kept from being saved."""
        run = self._run
        kept = "the last good checkpoint as it was" if self._checkpoints.newest_first() else "no checkpoint"
        if run.error and run.error is not obstacle and not isinstance(run.error, CannotWrite):
            run.error.add_note(f"The run could not be saved ({obstacle}), which leaves {kept}.")
            return run.error
        if isinstance(obstacle, CannotWrite):
            error = RunError(obstacle, f"mend that, then go on with: {self._how_to_resume()}")
        elif isinstance(obstacle, RunError):
            error = RunError(f"stopped at step {run.steps:,}, leaving {kept}: {obstacle.cause}", obstacle.remedy)
        else:
            return obstacle
        error.__cause__ = obstacle
        return error

    def _drive(self) -> None:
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
            self._conclude()
        finally:
            run.notify("on_end")

    def _conclude(self) -> None:
        """The final evaluation comes after the last checkpoint: it can lose no work, and a resume drops its records."""
        run = self._run
        if self._evaluator and not run.is_interrupted:
            if not self._quiet:
                tell("Playing the final games.")
            try:
                self._verdict = self._evaluator.conclude(run, self.is_done, self._commands())
            except Abandoned:
                pass
            except BaseException as error:
                run.interrupt(error)

    def _pause_after(self, duration: float) -> float:
        fixed = self._fit.recipe.run.checkpoint_seconds
        return fixed or max(DEFAULT_CHECKPOINT_SECONDS, _TRAINING_PER_CHECKPOINT * duration)

    def _advance(self) -> None:
        loop, run, before = self.loop, self._run, self.loop.steps
        if before >= self._next_pause.steps:
            events = ((before // period + 1) * period if period else math.inf for period in self._periods)
            self._next_pause = Limit(min(self._limit.steps, *events), self._limit.episodes, self._each_step)
        try:
            records = loop.advance(self._next_pause)
        except Diverged:
            raise
        except (RunError, InputError) as error:
            failure = _LoopFailed(error.cause, error.remedy)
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
        state = {"settings": run.settings, "seconds": run.seconds, "loop": self.loop.get_state()}
        with writing_to(run.folder):
            self._checkpoints.save(run.steps, state | {"attached": self._attached_states})
            with unless_in_use():
                save_model(self.loop.model, run.folder / "model.npz")
            with unless_in_use():
                catch_up(run.folder / BEST)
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
                if name in self._attached_states or not (state is None or (isinstance(state, dict) and not state)):
                    self._attached_states[name] = state
