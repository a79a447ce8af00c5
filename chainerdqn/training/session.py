"""One stretch of training: building all that a request needs, restoring it, and driving it to an end."""

import contextlib
import copy
import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import chainer
import threadpoolctl

from chainerdqn import ops
from chainerdqn._support.errors import InputError, RunError
from chainerdqn._support.files import StrPath
from chainerdqn._support.messages import printable, tell
from chainerdqn._support.seeds import draw_seed, global_seed
from chainerdqn._support.state import State
from chainerdqn._support.system import on_signals
from chainerdqn.envs.batch import UNREPEATABLE
from chainerdqn.ops.devices import device_of_run, working_on
from chainerdqn.recipes import Recipe
from chainerdqn.recipes.builder import LEARNING_PARTS, Builder, UserObjects
from chainerdqn.recipes.fitting import Fit
from chainerdqn.training import curves
from chainerdqn.training.callbacks import Callback, LiveRun, Progress
from chainerdqn.training.checkpoints import NoCheckpoint
from chainerdqn.training.driver import Driver, LoopFailed
from chainerdqn.training.evaluator import Evaluator
from chainerdqn.training.folder import CannotWrite, Config, resume_command, writing_to
from chainerdqn.training.metrics import METRICS, Metrics, read_metrics


class Run(NamedTuple):
    folder: Path
    model: chainer.Link
    steps: int
    episodes: int

    def __fspath__(self) -> str:
        """A run stands for its folder wherever a path is taken."""
        return str(self.folder)

    def __str__(self) -> str:
        length = f"{self.steps:,} steps and {self.episodes:,} episodes"
        return f"trained for {length}; the model is {self.folder / 'model.npz'}"


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, which was saved first."""


@dataclasses.dataclass(frozen=True)
class Request:
    """What a call of `train` or `resume` asks for."""

    name: str
    recipe: Recipe
    folder: Path
    own: UserObjects
    callbacks: dict[str, Callback]
    quiet: bool
    # The config that it continues or repeats.
    stored: Config

    @property
    def how_to_resume(self) -> str:
        arguments = [f"{name}=..." for name in [*self.own.names(), *(["callbacks"] if self.callbacks else [])]]
        if not arguments:
            return resume_command(self.folder)
        return f"chainerdqn.resume({str(self.folder)!r}, {', '.join(arguments)})"

    def edits_since(self, began: Mapping[str, Any]) -> list[str]:
        """The settings that differ from those in a checkpoint. Refuses an edit of one that is fixed."""
        now, rules = json.loads(json.dumps(self.recipe.settings)), self.recipe.rules()
        edits = [name for name, value in began.items() if now.get(name, value) != value]
        for name in edits:
            if rules[name].fixed:
                raise InputError(
                    f"the run began with {name} {json.dumps(began[name]):.80}", "put that back in config.json"
                )
        return edits


@contextlib.contextmanager
def open_session(request: Request, fit: Fit, init: StrPath | None) -> Iterator["Session"]:
    """Builds everything that can be refused, without touching the run's folder."""
    settings, builder = request.recipe.run, fit.builder
    if settings.tensorboard_dir and os.path.isfile(settings.tensorboard_dir):  # noqa: PTH113
        raise InputError(f"{settings.tensorboard_dir} is a file", "give a folder for tensorboard_dir")
    builder.device = device_of_run(settings.device, request.stored.chosen_device)
    builder.folder, builder.init = request.folder, init
    with builder.resources as resources, working_on(builder.device.chainer):
        resources.enter_context(threadpoolctl.threadpool_limits())  # puts BLAS's threads back
        resources.callback(ops.set_threads, ops.get_threads())
        resources.callback(ops.set_kernels, ops.kernels_enabled())
        ops.set_threads(settings.threads or ops.get_threads())
        ops.set_kernels(settings.kernels and ops.kernels_enabled())
        yield Session(request, builder, fit.is_alone)


class Session:
    def __init__(self, request: Request, builder: Builder, is_alone: bool) -> None:
        self._request, self._builder, recipe = request, builder, request.recipe
        functions: dict[str, Any] = {"loss": request.own.loss, "explorer": request.own.explorer}
        with_state = {name: each for name, each in functions.items() if hasattr(each, "get_state")}
        untried = {name: copy.deepcopy(each.get_state()) for name, each in with_state.items()}
        has_choice = builder.device.is_candidate
        self.loop = recipe.build(builder)
        self._chosen_device = builder.device.name if has_choice else request.stored.chosen_device
        for name, state in untried.items():
            with_state[name].set_state(state)

        self._metrics = Metrics(request.folder, recipe.run.tensorboard_dir, recipe.run.flush_seconds)
        callbacks: dict[str, Callback] = {"metrics": self._metrics}
        if not request.quiet:
            callbacks["progress"] = Progress(self._headline(), recipe.run.limit())
        callbacks |= request.callbacks
        self._evaluator = None
        if recipe.evaluation.eval_every:
            # Last, since it may report as soon as it starts.
            seed = draw_seed(builder.generator("evaluation"))
            instance, lender = (0, self.loop if builder.steps_here else None) if is_alone else (builder.instances, None)
            self._evaluator = Evaluator(recipe.evaluation, builder.maker, instance, seed, lender)
            callbacks["evaluation"] = self._evaluator
        self._run = LiveRun(self.loop, request.folder, recipe.settings, callbacks.values())
        drawn = builder.resources.enter_context(global_seed(draw_seed(builder.generator("global generators"))))
        self.driver = Driver(self.loop, self._run, recipe, callbacks | with_state | {"global generators": drawn})

    def _headline(self) -> str:
        request, device = self._request, self._builder.device
        kernels = f"{ops.instruction_set()} kernels" if ops.kernels_enabled() else "stock Chainer"
        work = f"; {kernels}, threads: {ops.get_threads()}" if device.gpu is None else ""
        name = self._builder.maker.name
        return f"{request.name} on {name} in {printable(request.folder)}\ndevice: {device.description}{work}"

    def restore(self) -> None:
        request, folder = self._request, self._request.folder
        edits = self.driver.checkpoints.restore(self._set_state)
        if edits is None:
            if (folder / "model.npz").exists():
                raise NoCheckpoint(f"the checkpoints of {folder} are gone")
            tell("The run has no checkpoint yet, so it starts again from step 0.")
            return
        for name in self.driver.attached_states:
            if name.startswith("callback ") and name not in request.callbacks:
                tell(f"warning: the run goes on without your {name}, whose state is kept; callbacks= brings it back")
        for argument, name in request.own.names().items():
            if argument in LEARNING_PARTS and isinstance(began := request.stored.own[argument], str) and began != name:
                tell(f"warning: the run's {argument} was {began:.200}, and is {name} from here on")
        caveats = list(dict.fromkeys(self.loop.caveats()))
        for caveat in caveats:
            if caveat == UNREPEATABLE and (
                edited := [name for name in edits if name in request.recipe.environment.schema()]
            ):
                caveat = f"{' and '.join(edited)} changed in config.json, so the open episode starts again"
            tell(f"warning: all that was learnt is back, but the run will not continue bit for bit: {caveat}")
        if caveats and self._evaluator and (folder / METRICS).exists():
            # best.npz may be newer than the checkpoint, and this run will not come upon that model again.
            self._evaluator.keep_best_of(read_metrics(folder, self._metrics.position))

    def _set_state(self, state: State) -> list[str]:
        edits = self._request.edits_since(state["settings"])
        self.driver.set_state(state)
        return edits

    def finish(self) -> Run:
        request, run = self._request, self._run
        own = request.own.names()
        if request.own.env is not None:
            own["env"] = self._builder.maker.name
        try:
            with on_signals(run.interrupt):
                with writing_to(run.folder):
                    Config(request.name, run.settings, own, self._chosen_device).write(run.folder)
                self.driver.drive()
            if not run.error and (self.driver.is_done or not run.is_interrupted):
                with writing_to(run.folder), contextlib.suppress(curves.NoEpisode):
                    label = f"{request.name} on {request.recipe.environment.env or own['env']}"
                    curves.save(curves.draw({label: [run.folder]}), run.folder / "curve.png")
        except Exception as obstacle:
            raise self._unsaved(obstacle)  # noqa: B904 (it sets the cause)
        if isinstance(run.error, LoopFailed):
            saved = f"saved at step {run.steps:,}. To continue: {request.how_to_resume}"
            raise RunError(run.error, saved) from run.error.__cause__
        farewell = f"Saved at step {run.steps:,}. To continue: {request.how_to_resume}"
        if run.error:
            run.error.add_note(farewell)
            raise run.error
        if run.is_interrupted and not self.driver.is_done:
            raise Interrupted(farewell)
        trained = self.loop.model
        trained.freeze_statistics(True)
        return Run(run.folder, trained.chain, run.steps, run.episodes)

    def _unsaved(self, obstacle: Exception) -> BaseException:
        """The error for a run that `obstacle` kept from being saved."""
        run, request = self._run, self._request
        kept = "the last good checkpoint as it was" if self.driver.checkpoints.newest_first() else "no checkpoint"
        if run.error not in (None, obstacle) and not isinstance(run.error, CannotWrite):
            assert run.error
            run.error.add_note(f"The run could not be saved ({obstacle}), which leaves {kept}.")
            return run.error
        if isinstance(obstacle, CannotWrite):
            error = RunError(obstacle, f"mend that, then go on with: {request.how_to_resume}")
        elif isinstance(obstacle, RunError):
            error = RunError(f"stopped at step {run.steps:,}, leaving {kept}: {obstacle.cause}", obstacle.remedy)
        else:
            return obstacle
        error.__cause__ = obstacle
        return error
