"""Starting and resuming runs."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import chainer

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath, as_path
from chainerdqn._support.messages import tell
from chainerdqn.agent.own import ExplorerFunction, LossFunction
from chainerdqn.envs.maker import OwnEnv
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.choosing import choose
from chainerdqn.recipes.general import General
from chainerdqn.recipes.groups.run import LENGTHS
from chainerdqn.recipes.own import UserObjects
from chainerdqn.training.callbacks import Callback, by_name
from chainerdqn.training.checkpoints import NoCheckpoint
from chainerdqn.training.folder import Config, claim, default_folder, read_config, require_unused, restart_command
from chainerdqn.training.request import Request, recipe_of
from chainerdqn.training.session import Run, open_session


def train(
    recipe: str | None = None,
    *,
    out: StrPath | None = None,
    env: str | OwnEnv | None = None,
    model: chainer.Link | None = None,
    loss: LossFunction | None = None,
    explorer: ExplorerFunction | None = None,
    optimizer: chainer.Optimizer | None = None,
    callbacks: Callback | Iterable[Callback] | None = None,
    config: StrPath | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train by a recipe into the new folder `out`. `settings` are the recipe's flags, with underscores.

    With no recipe, one is chosen for `env`, and so are the settings that you leave out.
    `env` is an id, a `gymnasium.Env` or a function that makes one. `config` is an earlier run's config.json, which
    the other arguments override. These take the place of the recipe's own parts:

        model       a `chainer.Chain`, which is trained in place
        loss        loss(online, target, batch) -> (a scalar Variable, an error for each transition)
        explorer    explorer(q_values, step, rng) -> an action for each row
        optimizer   a Chainer optimizer, with its own learning rate and hooks
    """
    stored = Config() if config is None else read_config(config)
    if recipe and stored.recipe not in (None, recipe):
        raise InputError(f"{config} is for the recipe {stored.recipe!r:.40}, not {recipe}", "leave the recipe out")
    stored = dataclasses.replace(stored, recipe=recipe or stored.recipe, chosen_device=None)
    if isinstance(env, str):
        settings["env"], env = env, None
    own = UserObjects(env, model, loss, explorer, optimizer)
    choice = None
    if stored.recipe is None and (env is not None or "env" in stored.settings | settings):
        # A length of none would bring back the recipe's own, in place of the chosen one.
        settings = {name: each for name, each in settings.items() if name not in LENGTHS or str(each).lower() != "none"}
        choice = choose(stored.settings | settings, own.env)
        stored = dataclasses.replace(stored, recipe=choice.recipe, settings=choice.settings | stored.settings)
    chosen, name = recipe_of(stored, settings, own), str(stored.recipe)
    folder = default_folder(name) if out is None else as_path(out)
    request = Request(name, chosen, folder, own, by_name(callbacks), quiet, stored)
    require_unused(folder)
    with open_session(request, chosen.run.init) as session, claim(folder):
        require_unused(folder)
        if choice and not quiet:
            tell(choice.explain(chosen))
        for setting, reason in chosen.without_effect(settings, own.names()).items():
            tell(f"warning: {setting} has no effect, since {reason}")
        _warn_if_schedules_end_early(chosen, settings, "give --env in place of a recipe or --config to stretch them")
        return session.finish()


def resume(
    run: StrPath,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    device: str | None = None,
    threads: int | None = None,
    env: OwnEnv | None = None,
    model: chainer.Link | None = None,
    loss: LossFunction | None = None,
    explorer: ExplorerFunction | None = None,
    optimizer: chainer.Optimizer | None = None,
    callbacks: Callback | Iterable[Callback] | None = None,
    quiet: bool = False,
) -> Run:
    """Continue a run from its newest sound checkpoint. `steps` or `episodes` is the new total.

    No code is ever stored, so a run that began with objects of your own needs them again. They may be new ones:
    the weights, the optimizer's moments and the callbacks' states come from the checkpoint.
    """
    folder, own = as_path(run), UserObjects(env, model, loss, explorer, optimizer)
    if os.path.isfile(folder):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise InputError(f"{run} is a file", "give the run's folder")
    stored = read_config(folder)
    if env is not None and (isinstance(env, str) or stored.settings.get("env") is not None):
        raise InputError("env= takes only your own environment, for a run that began on it", "leave it out")
    for argument in own.names().keys() - stored.own.keys() - {"env"}:
        raise InputError(f"this run did not begin with your own {argument}", f"leave {argument}= out")
    given = {"steps": steps, "episodes": episodes, "device": device, "threads": threads}
    changes = {name: value for name, value in given.items() if value is not None}
    stored = stored if device is None else dataclasses.replace(stored, chosen_device=None)
    recipe = recipe_of(stored, changes, own)
    request = Request(str(stored.recipe), recipe, folder, own, by_name(callbacks), quiet, stored)
    with claim(folder):
        # Once there is a checkpoint, the file of initial weights may well be gone.
        was_saved = any(folder.glob("checkpoints/[0-9]*")) or (folder / "model.npz").exists()
        with open_session(request, None if was_saved else recipe.run.init) as session:
            try:
                session.restore()
            except NoCheckpoint as error:
                remedy = f"restore a copy, or start a new run from its model: {restart_command(folder)}"
                raise InputError(error, remedy) from None
            for name in changes.keys() & LENGTHS:
                if getattr(recipe.run, name) < (made := getattr(session.loop, name)):
                    raise InputError(f"the run has made {made:,} {name} already", "give a larger total")
            if session.driver.is_done and not session.loop.finished and not quiet:
                tell("The run has reached its length; --steps N extends it to N steps in all.")
            _warn_if_schedules_end_early(recipe, changes, f"raise decay_steps in {folder / 'config.json'}")
            return session.finish()


def _warn_if_schedules_end_early(recipe: Recipe, given: dict[str, Any], remedy: str) -> None:
    """Those who know `general` from a chosen run expect its schedules to follow a new length."""
    if not isinstance(recipe, General) or "steps" not in given or "decay_steps" in given:
        return
    end, rate = recipe.optimizer.decay_steps, recipe.optimizer.final_learning_rate
    if rate is not None and rate < recipe.optimizer.learning_rate and end < (recipe.run.steps or 0):
        tell(f"warning: the schedules end at step {end:,}, and leave a learning rate of only {rate:g}; {remedy}")
