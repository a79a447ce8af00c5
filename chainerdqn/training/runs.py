"""Starting and resuming runs."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

import chainer

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath, as_path
from chainerdqn._support.messages import tell
from chainerdqn._support.schema import convert
from chainerdqn.agent.own import ExplorerFunction, LossFunction
from chainerdqn.envs.maker import OwnEnv
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.models.files import read_model
from chainerdqn.networks import Layout, as_network
from chainerdqn.recipes import find_recipe
from chainerdqn.recipes.builder import UserObjects
from chainerdqn.recipes.fitting import fitted
from chainerdqn.recipes.groups.run import LENGTHS
from chainerdqn.training.callbacks import Callback, by_name
from chainerdqn.training.driver import Driver, Run
from chainerdqn.training.folder import Config, claim, default_folder, read_config, require_unused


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
    With `data`, it learns from that log alone, and `env` only evaluates.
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
    if stored.recipe is None and env is None and not {"env", "data"} & (stored.settings | settings).keys():
        find_recipe(None)  # refuses, and lists the recipes
    given, hooks = _with_changes(stored, settings, own), by_name(callbacks)
    if out is not None:
        require_unused(as_path(out))
    source = convert("init", given.get("init"), StrPath | None) or model
    learnt, layout = _origin_of(source)
    with fitted(stored.recipe, given, own, learnt, layout=layout) as fit:
        folder = default_folder(fit.name) if out is None else as_path(out)
        driver = Driver(fit, folder, stored, fit.recipe.run.init, hooks, quiet)
        with claim(folder):
            require_unused(folder)
            for notice in [*fit.notices, *([fit.choice] if fit.choice and not quiet else [])]:
                tell(notice)
            used = [*own.names(), *["VectorEnv"] * bool(fit.builder.maker.lanes)]
            for setting, reason in fit.recipe.without_effect(settings, used).items():
                tell(f"warning: {setting} has no effect, since {reason}")
            return driver.finish()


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

    The schedules of `general`, `quick` and `pqn` stretch to the new `steps`.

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
    settings, hooks = _with_changes(stored, changes, own), by_name(callbacks)
    find_recipe(stored.recipe)  # a resume never chooses one
    with claim(folder), fitted(stored.recipe, settings, own, _origin_of(folder)[0], resumes=True) as fit:
        # Once there is a checkpoint, the file of initial weights may well be gone.
        was_saved = fit.builder.was_saved = any(folder.glob("checkpoints/[0-9]*")) or (folder / "model.npz").exists()
        driver = Driver(fit, folder, stored, None if was_saved else fit.recipe.run.init, hooks, quiet)
        driver.restore()
        for name in changes.keys() & LENGTHS:
            if getattr(fit.recipe.run, name) < (made := getattr(driver.loop, name)):
                raise InputError(f"the run has made {made:,} {name} already", "give a larger total")
        if driver.is_done and not driver.loop.finished and not quiet:
            tell("The run has reached its length; --steps N extends it to N steps in all.")
        return driver.finish()


def _with_changes(stored: Config, changes: Mapping[str, Any], own: UserObjects) -> dict[str, Any]:
    """The stored settings with the caller's changes, provided that the user's objects are there again."""
    settings = stored.settings | (dict.fromkeys(LENGTHS) if changes.keys() & LENGTHS else {})
    if stored.recipe and "steps" in changes:
        settings |= find_recipe(stored.recipe).stretched(stored.settings, changes["steps"])
    settings |= changes
    needed = {argument: name for argument, name in stored.own.items() if argument != "env"}
    if str(settings.get("env", "")).lower() == "none" and ("env" in stored.own or not settings.get("data")):
        needed["env"] = stored.own.get("env")
    if missing := [argument for argument in needed if getattr(own, argument) is None]:
        described = [each + (f" ({needed[each]:.60})" if isinstance(needed[each], str) else "") for each in missing]
        raise InputError(
            f"this run needs your own {' and '.join(described)}, since no code is stored",
            f"call chainerdqn.resume or train in Python, with {', '.join(f'{each}=' for each in missing)}",
        )
    return settings


def _origin_of(source: chainer.Link | StrPath | None) -> tuple[EnvSpec | None, Layout | None]:
    """Where a chain or a file has learnt, and a file's network, if it says. Whoever loads the file names its faults."""
    if isinstance(source, str | os.PathLike):
        with contextlib.suppress(InputError):
            described = read_model(source)[0]
            return described.environment, described.layout if isinstance(described.layout, Layout) else None
    return (as_network(source).environment if isinstance(source, chainer.Link) else None), None
