"""The user's own objects in a study: how they reach each run, and how each run gets a model of its own."""

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import chainer
import cloudpickle
import numpy as np

from chainerdqn._support import seeds
from chainerdqn._support.errors import InputError, first_line
from chainerdqn.envs.maker import EnvMaker, registration_of
from chainerdqn.envs.trial import Trial
from chainerdqn.networks import as_network
from chainerdqn.recipes import find_recipe
from chainerdqn.recipes.builder import UserObjects
from chainerdqn.training.folder import Config

ARGUMENTS = tuple(field.name for field in dataclasses.fields(UserObjects))
_MAKE_IT = "pass its class or a function that makes a new one, which each run calls under its own seed"
# Two draws of so many weights from one initializer never differ in their size by that factor.
_ENOUGH_WEIGHTS, _FACTOR = 32, 4


def is_own(argument: str, value: object = ...) -> bool:
    """Whether this argument of `train` is an object of the user's, or with no `value`, whether it can be."""
    return argument in ARGUMENTS and value is not None and not (argument == "env" and isinstance(value, str))


def among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if is_own(name, value)}


def name_of(argument: str, value: Any) -> str:
    if isinstance(value, functools.partial):
        given = [*map(repr, value.args), *(f"{name}={each!r}" for name, each in value.keywords.items())]
        return f"{name_of(argument, value.func)}({', '.join(given)})"
    return UserObjects(**{argument: value}).names()[argument]


def pack(objects: Mapping[str, Any]) -> bytes:
    """One pickle of them all, so that a loss which refers to the model still does so in the run."""
    try:
        return cloudpickle.dumps(dict(objects))
    except Exception as error:
        culprits = [name for name, value in objects.items() if not _can_travel(value)]
        cause = f"your {' and '.join(culprits)} cannot be sent to another process ({first_line(error)})"
        remedy = "open files and connections where they are used, and pass env and model as functions that make them"
        raise InputError(cause, remedy) from error


def _can_travel(value: object) -> bool:
    with contextlib.suppress(Exception):
        return bool(cloudpickle.dumps(value))
    return False


def require_same_task_elsewhere(config: Config, env: Any) -> None:
    """Refuse an environment of the user's program that would be another task in a run's process."""
    if env is None and not callable(getattr(registration_of(config.settings["env"]), "entry_point", None)):
        return
    spec = find_recipe(config.recipe)(**config.settings).spec()
    with contextlib.closing(EnvMaker(spec, env, config.settings["seed"])) as maker:
        if obstacle := Trial(maker, several=False).why_no_child():
            remedy = "pass a function that makes it and sets all that it needs"
            raise InputError(f"the environment does not carry over to a run's process: {obstacle}", remedy)


def for_seed(objects: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """The arguments of one run, from its own copy of the objects. Its model's weights follow from `seed`."""
    return _with_fresh_model(objects, seed, lambda model: model)


def for_trial(objects: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """The same in the user's own process, where all but the environment must be left as it was.

    Unpickling here would cut the user's classes off from their globals.
    """
    parts = {name: value for name, value in objects.items() if name not in ("env", "model")}
    return _with_fresh_model({**objects, **copy.deepcopy(parts)}, seed, copy.deepcopy)


def _with_fresh_model(objects: Mapping[str, Any], seed: int, take: Callable[[Any], Any]) -> dict[str, Any]:
    given = objects.get("model")
    if not callable(given):
        return dict(objects)
    with seeds.global_seed(seeds.draw_seed(seeds.generator(seed, "own model"))):
        made = given if isinstance(given, chainer.Link) else _made_by(given)
        is_shared, model = made is given or made is given(), take(made)
        if is_shared:
            _draw_again(model)
    # Two functions may make one class in two sizes, and runs are told apart by the names of their objects.
    if isinstance(given, functools.partial) or (inspect.isfunction(given) and given.__name__.isidentifier()):
        model.__name__ = name_of("model", given)
    return {**objects, "model": model}


def _made_by(make: Any) -> chainer.Link:
    try:
        inspect.signature(make).bind()
    except TypeError as error:
        raise InputError(f"the model cannot be made ({error})", "pass a function that needs no arguments") from None
    return as_network(make()).chain


def _draw_again(model: chainer.Link) -> None:
    """Weights that were learnt, loaded or set by hand may be meant as every run's start or not, so they are refused."""
    remedy = f"{_MAKE_IT}; to start every run from these weights, save them and give init="
    if as_network(model).environment:
        raise InputError("the model has been trained or loaded, and each seed needs a new one", remedy)
    for name, parameter in model.namedparams():
        if hasattr(parameter.initializer, "rng"):
            parameter.initializer.rng = None  # every run's copy of it would draw the same
        if parameter.array is not None and not _is_drawn_again(parameter):
            raise InputError(f"the model's {name} was not drawn by its initializer, so no seed can draw it", remedy)


def _is_drawn_again(parameter: chainer.Parameter) -> bool:
    if not callable(parameter.initializer):  # an array
        return False
    before, draws = chainer.backends.cuda.to_cpu(parameter.array), []
    for _ in range(2):
        parameter.initialize(parameter.shape)
        draws.append(chainer.backends.cuda.to_cpu(parameter.array))
    if np.array_equal(*draws):
        is_given = np.ndim(getattr(parameter.initializer, "fill_value", 0)) and np.ptp(before)
        return np.array_equal(before, draws[0]) and not is_given
    old, new = np.linalg.norm(before), np.linalg.norm(draws[0])
    return before.size < _ENOUGH_WEIGHTS or bool(new / _FACTOR < old < new * _FACTOR)
