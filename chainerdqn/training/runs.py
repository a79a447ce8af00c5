"""Starting and resuming runs."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from chainerdqn import ops
from chainerdqn._support.errors import InputError, RunError
from chainerdqn._support.files import StrPath
from chainerdqn._support.messages import tell
from chainerdqn._support.seeds import draw_seed
from chainerdqn.envs.spec import EnvMaker, OwnEnv
from chainerdqn.evaluation.scores import mean_score
from chainerdqn.loops.base import Limit, Loop, OutsideFailure
from chainerdqn.networks.qnetwork import set_frozen_statistics
from chainerdqn.ops.devices import select_device, working_on
from chainerdqn.recipes import Recipe, find_recipe
from chainerdqn.recipes.parts import Parts
from chainerdqn.training import folder as folders
from chainerdqn.training.checkpoints import NoCheckpoint
from chainerdqn.training.curves import plot
from chainerdqn.training.driver import Driver, Plan
from chainerdqn.training.live import live_display
from chainerdqn.training.signals import stop_on_signals

_LENGTH = ("steps", "episodes")


class Run(NamedTuple):
    folder: Path
    model: Any
    steps: int
    episodes: int

    def __str__(self) -> str:
        length = f"{self.steps:,} steps and {self.episodes:,} episodes"
        return f"trained for {length}; the model is {self.folder / 'model.npz'}"


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, which was saved first."""


@dataclasses.dataclass(frozen=True)
class _Request:
    name: str
    recipe: Recipe
    folder: Path
    own_env: OwnEnv | None
    own_model: Any
    quiet: bool

    def write_config(self) -> None:
        values = {"recipe": self.name, **dataclasses.asdict(self.recipe)}
        folders.write_config(self.folder, values | ({} if self.own_model is None else {"own_model": True}))

    @property
    def how_to_resume(self) -> str:
        own = [f", {name}=..." for name in ("env", "model") if getattr(self, f"own_{name}") is not None]
        return f"chainerdqn.resume({str(self.folder)!r}{''.join(own)})" if own else folders.resume_command(self.folder)


def train(
    recipe: str | None = None,
    *,
    out: StrPath | None = None,
    env: str | OwnEnv | None = None,
    model: Any = None,
    config: StrPath | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train by a recipe into the new folder `out`. `settings` are the recipe's flags, with underscores.

    `env` is an id, a `gymnasium.Env` or a function that makes one. `model` is your own `chainer.Chain`, which
    is trained in place. `config` is an earlier run's config.json, which the other arguments override.
    """
    stored = {} if config is None else folders.read_config(config)
    if recipe and stored.get("recipe", recipe) != recipe:
        raise InputError(f"{config} is for the recipe {stored['recipe']!r:.40}, not {recipe}; leave the recipe out")
    request = _request({"recipe": recipe} | stored, settings, out, env, model, quiet)
    folders.require_unused(request.folder)
    with _assembled(request, request.recipe.init) as (driver, loop), folders.claim(request.folder):
        folders.require_unused(request.folder)
        return _finish(request, driver, loop)


def resume(
    run: StrPath,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    device: str | None = None,
    threads: int | None = None,
    env: OwnEnv | None = None,
    model: Any = None,
    quiet: bool = False,
) -> Run:
    """Continue a run from its newest sound checkpoint. `steps` or `episodes` is the new total.

    A run on your own environment or chain needs them again, since no code is ever stored.
    """
    if os.path.isfile(run):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise InputError(f"{run} is a file; give the run's folder")
    stored = folders.read_config(run)
    if env is not None and (isinstance(env, str) or stored.get("env") is not None):
        raise InputError("env= takes only your own environment, for a run that began on it; leave it out")
    if model is not None and not stored.get("own_model"):
        raise InputError("this run did not begin with a chain of yours; leave model= out")
    changes = {"steps": steps, "episodes": episodes, "device": device, "threads": threads}
    changes = {name: value for name, value in changes.items() if value is not None}
    request = _request(stored, changes, run, env, model, quiet)
    with folders.claim(request.folder):
        # Once there is a checkpoint, the file of initial weights may well be gone.
        was_saved = any(request.folder.glob("checkpoints/[0-9]*")) or (request.folder / "model.npz").exists()
        init = None if was_saved else request.recipe.init
        with _assembled(request, init) as (driver, loop):
            try:
                driver.restore()
            except NoCheckpoint as error:
                anew = folders.restart_command(request.folder)
                raise InputError(f"{error}; restore a copy, or start a new run from its model: {anew}") from None
            for name in _LENGTH:
                if name in changes and getattr(request.recipe, name) < getattr(loop, name):
                    raise InputError(f"the run has made {getattr(loop, name):,} {name} already; give a larger total")
            if driver.is_done and not loop.finished and not quiet:
                tell("The run has reached its length; --steps N extends it to N steps in all.")
            return _finish(request, driver, loop)


def _request(
    stored: dict[str, Any], changes: dict[str, Any], out: StrPath | None, env: Any, model: Any, quiet: bool
) -> _Request:
    name = stored.pop("recipe", None)
    recipe_type = find_recipe(name)
    if stored.pop("own_model", False) and model is None:
        raise InputError("this run trains your own chain; call chainerdqn.resume or train in Python, with model=")
    if any(length in changes for length in _LENGTH):
        stored |= dict.fromkeys(_LENGTH)
    if env is not None:
        changes = changes | {"env": env if isinstance(env, str) else None}
    recipe = recipe_type.from_mapping(stored | changes)
    own_env = None if isinstance(env, str) else env
    if recipe.env is None and own_env is None:
        raise InputError("this run is on your own environment; call chainerdqn.resume or train in Python, with env=")
    return _Request(name, recipe, folders.default_folder(name) if out is None else Path(out), own_env, model, quiet)


@contextlib.contextmanager
def _assembled(request: _Request, init: str | None) -> Iterator[tuple[Driver, Loop]]:
    """Build everything that can be refused, without touching the run's folder."""
    recipe, device = request.recipe, select_device(request.recipe.device)
    if recipe.tensorboard_dir and os.path.isfile(recipe.tensorboard_dir):  # noqa: PTH113
        raise InputError(f"{recipe.tensorboard_dir} is a file; give a folder for tensorboard_dir")
    spec = recipe.environment()
    parts = Parts(recipe.seed, EnvMaker(spec, request.own_env), device, request.folder, request.own_model, init)
    with parts.resources, working_on(device.chainer):
        parts.resources.callback(ops.set_threads, ops.get_threads())
        parts.resources.callback(ops.set_kernels, ops.kernels_enabled())
        ops.set_threads(recipe.threads or ops.get_threads())
        ops.set_kernels(recipe.kernels and ops.kernels_enabled())
        loop = recipe.build(parts)
        test_env = parts.env() if recipe.eval_every else None
        test_seed = draw_seed(parts.generator("evaluation"))

        def evaluator(model: Any, give_up: Callable[[], bool]) -> float | None:
            assert test_env is not None
            return mean_score(model, test_env, spec, recipe.eval_episodes, test_seed, give_up)

        kernels = f"{ops.instruction_set()} kernels" if ops.kernels_enabled() else "stock Chainer"
        work = f"; {kernels}, threads: {ops.get_threads()}" if device.gpu is None else ""
        plan = Plan(
            headline=f"{request.name} on {parts.env_name} in {request.folder}\ndevice: {device.description}{work}",
            task=recipe.task(),
            limit=Limit(recipe.steps or math.inf, recipe.episodes or math.inf),
            eval_every=recipe.eval_every,
            checkpoint_seconds=recipe.checkpoint_seconds,
            keep_checkpoints=recipe.keep_checkpoints,
            events_folder=Path(recipe.tensorboard_dir) if recipe.tensorboard_dir else None,
            flush_seconds=recipe.flush_seconds,
            quiet=request.quiet,
        )
        yield Driver(loop, request.folder, spec, plan, evaluator), loop


def _finish(request: _Request, driver: Driver, loop: Loop) -> Run:
    try:
        with stop_on_signals() as stop, live_display(request.recipe.shows_training) as watch:
            request.write_config()
            driver.run(stop, watch)
        if stop.is_set and not driver.is_done:
            raise Interrupted(f"Saved at step {loop.steps:,}. To continue: {request.how_to_resume}")
        with contextlib.suppress(InputError):  # no episode has ended yet
            plot([request.folder], request.folder / "curve.png")
    except OSError as error:
        if error.errno is None:
            raise
        raise RunError(
            f"cannot write {error.filename or request.folder}: {error.strerror}; "
            f"mend that, then go on from the last good checkpoint with: {request.how_to_resume}"
        ) from error
    except OutsideFailure as error:
        raise RunError(f"{error}; saved at step {loop.steps:,}. To continue: {request.how_to_resume}") from error
    except RunError as error:
        raise RunError(
            f"stopped at step {loop.steps:,}, leaving the last good checkpoint as it was: {error}"
        ) from error
    trained = driver.model
    set_frozen_statistics(trained, True)
    return Run(request.folder, trained, loop.steps, loop.episodes)
