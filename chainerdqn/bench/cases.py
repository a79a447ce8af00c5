"""What the benchmarks run: each recipe's own loop and learner, a batch, and their arithmetic."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import chainer
import chainer.links as L
import numpy as np

from chainerdqn import ops
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.policy import Actor, random_policy
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.base import Limit
from chainerdqn.networks import Network
from chainerdqn.networks.inference import predict
from chainerdqn.ops.devices import Device
from chainerdqn.ops.dispatch import kernels_switched
from chainerdqn.recipes import RECIPES, find_recipe
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.builder import UserObjects
from chainerdqn.recipes.fitting import fitted
from chainerdqn.replay import Batch

ENDLESS = Limit(math.inf, math.inf)
# An update needs neither a large replay nor many emulators.
_SMALL: dict[str, Any] = {"capacity": 500, "envs": 1, "env_processes": 0, "actors": 1}
# A few games' worth, so that a batch's screens differ as they do in a replay.
_PLAYED_STEPS = 1500


@contextlib.contextmanager
def on_threads(count: int) -> Iterator[None]:
    before = ops.get_threads()
    ops.set_threads(count)
    try:
        yield
    finally:
        ops.set_threads(before)


@contextlib.contextmanager
def built(recipe: Recipe, device: Device | None = None, model: Any = None) -> Iterator[Any]:
    """The recipe's loop. Whether lives count is left to the environment, as in `train`."""
    name = next(name for name, kind in RECIPES.items() if kind is type(recipe))
    settings = {setting: value for setting, value in recipe.settings.items() if setting != "life_loss"}
    if "aim_steps" in settings:  # aiming takes half a minute, and the kernels only gain by it
        settings["aim_steps"] = 0
    with fitted(name, settings, UserObjects(model=model)) as fit:
        fit.builder.device = device or Device()
        yield fit.recipe.build(fit.builder)


def learner_and_batch(name: str, noise: bool = False) -> tuple[Learner, Batch]:
    """The same at every call. The screens are those of the recipe's game, or with `noise`, random pixels."""
    kind = find_recipe(name)
    recipe = kind(**{setting: value for setting, value in _SMALL.items() if setting in kind.rules()})
    with built(recipe) as loop:
        learner = loop.learner
    size = recipe.settings.get("batch_size") or recipe.settings["update_every"]
    batch = random_batch(learner.model, size)
    if recipe.spec().game and not noise:
        now, then = _played_screens(recipe.spec(), size)
        batch = batch._replace(observations=now.copy(), next_observations=then.copy())
    return learner, batch


@functools.cache
def _played_screens(spec: EnvSpec, size: int) -> np.ndarray:
    """Two batches of observations, from moments spread evenly over random play."""
    rng, seen = np.random.default_rng(0), []
    with contextlib.closing(EnvMaker(spec)) as maker:
        signature = maker.signature()
        actor = Actor(maker.batch(signature, [rng]), random_policy(signature, 1, rng))
        for _ in range(2 * size):
            for _ in range(_PLAYED_STEPS // (2 * size)):
                actor.step()
            seen.append(actor.policy.seen.frames[0])
    return rng.permutation(np.array(seen)).reshape(2, size, *signature.observation_shape)


def random_batch(model: Network, size: int) -> Batch:
    rng = np.random.default_rng(0)
    assert model.observation_shape
    shape, pixels = (2, size, *model.observation_shape), len(model.observation_shape) > 1
    now, then = rng.integers(256, size=shape, dtype=np.uint8) if pixels else rng.standard_normal(shape, np.float32)
    return Batch(
        keys=np.arange(size),
        observations=now,
        actions=rng.integers(model.layout.actions, size=size),
        returns=rng.standard_normal(size, np.float32),
        discounts=np.full(size, 0.99, np.float32),
        next_observations=then,
        weights=rng.random(size, np.float32),
    )


class _LayerCosts(chainer.LinkHook):
    def __init__(self) -> None:
        self.operations: list[int] = []

    def forward_postprocess(self, call: Any) -> None:
        if isinstance(call.link, L.Convolution2D | L.Linear):
            self.operations.append(2 * call.out.size * call.link.W.array[0].size)


def operations_per_update(learner: Any, batch: Batch) -> int:
    """The multiplications and additions of the update's matrix products, done in full."""
    with kernels_switched(False), _LayerCosts() as costs:
        predict(learner.model, batch.observations[:1], None)
    forward_passes = 3 if learner.objective.double else 2
    # Backward, each layer has two products, but the first layer's input needs no gradient.
    return len(batch.actions) * ((forward_passes + 2) * sum(costs.operations) - costs.operations[0])
