"""Clock fails on any forbidden action, so a run that ends has taken none."""

import math

import numpy as np
import pytest

import chainerdqn
from chainerdqn import RunError
from chainerdqn.agent.objectives import CategoricalQLearning, QLearning
from chainerdqn.loops.base import Limit
from chainerdqn.loops.sweep import TargetValues
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.replay import Batch

from ..loops.apex.direct import direct_loop
from ..support import SHORT_RUNS, Tiny, assert_same_run, building
from .support import SHORT, Clock, assert_trains_resumes_and_plays, mask_at, stored_items


def assert_masks_go_with_their_observations(batch):
    assert np.array_equal(batch.extras["mask"], [mask_at(time) for time, _ in batch.observations])
    assert np.array_equal(batch.extras["next_mask"], [mask_at(time) for time, _ in batch.next_observations])


@pytest.mark.parametrize(("source", "exploration"), [("info", "epsilon"), ("method", "boltzmann")])
def test_masks_hold_in_training_and_playing_and_reach_the_replay(source, exploration):
    settings = {"exploration": exploration, "n_step": 3, "envs": 3, "detours": 0.5, "random_warmup": True}
    assert_trains_resumes_and_plays("mlp", lambda: Clock(source), **SHORT | settings | {"eval_every": 25})
    assert_masks_go_with_their_observations(stored_items("whole"))


@pytest.mark.parametrize("recipe", ["quick", "async", "mspacman", "pqn"])
def test_the_other_loops_keep_to_masks_and_resume(recipe):
    settings = SHORT_RUNS[recipe] | {"env": Clock}
    chainerdqn.train(recipe, model=Tiny(4), steps=60, out="whole", **settings)
    chainerdqn.train(recipe, model=Tiny(4), steps=37, out="parts", **settings)
    chainerdqn.resume("parts", env=Clock, model=Tiny(4), steps=60, quiet=True)
    assert_same_run("whole", "parts")


def test_apex_sends_its_masks():
    settings = {"stack": 1, "capacity": 200, "warmup": 50, "hidden": 8, "envs": 2, "chunk_steps": 8, "n_step": 3}
    with building("apex", {"env": Clock}, **settings) as parts:
        loop = direct_loop(*parts)
    while loop.steps < 100:
        loop.advance(Limit(100, math.inf))
    assert_masks_go_with_their_observations(loop.buffer.sample(64))


class Late(Clock):
    """Gives no mask until its step number `first`, over all episodes."""

    def __init__(self, first):
        super().__init__(None)
        self._first, self._steps = first, 0

    def reset(self, **options):
        self._masks = None
        return super().reset(**options)

    def step(self, action):
        *outcome, _ = super().step(action)
        self._steps += 1
        self._masks = "info" if self._steps >= self._first else None
        return *outcome, self._info()


def test_a_mask_that_first_comes_after_the_reset_holds_or_the_run_stops():
    run = chainerdqn.train("mlp", env=lambda: Late(1), steps=60, n_step=1, **SHORT)
    batch = stored_items(run)
    assert np.array_equal(batch.extras["next_mask"], [mask_at(time) for time, _ in batch.next_observations])
    with pytest.raises(RunError, match=r"action mask only now.*saved at step"):
        chainerdqn.train("mlp", env=lambda: Late(60), steps=60, out="late", **SHORT)
    assert chainerdqn.evaluate("late", 30, env=lambda: Late(20), epsilon=1).lengths


@pytest.mark.parametrize(
    "objective", [QLearning(), QLearning(double=True), QLearning(munchausen=0.5), CategoricalQLearning(), "remembered"]
)
def test_a_forbidden_action_is_as_if_the_network_lacked_it(objective):
    atoms, rng = 5 if isinstance(objective, CategoricalQLearning) else 1, np.random.default_rng(0)
    whole, short = (QNetwork(Layout(observation=(3,), actions=actions, atoms=atoms), rng) for actions in (6, 2))
    for kept, parameter in zip(short.params(), whole.params(), strict=True):
        kept.array[...] = parameter.array[: 2 * atoms]
    (now, then), ones = rng.normal(size=(2, 16, 3)).astype(np.float32), np.ones(16, np.float32)
    plain = Batch(np.arange(16), now, np.arange(16) % 2, ones, ones / 2, then, ones)
    masked = plain._replace(extras=dict.fromkeys(["mask", "next_mask"], np.tile(np.arange(6) < 2, (16, 1))))

    def errors(network, batch):
        if objective == "remembered":
            return next(TargetValues().completed(network, [batch], np.asarray)).returns
        return objective.compute(network, network, batch, None)[1].errors

    assert np.allclose(errors(whole, masked), errors(short, plain), atol=1e-5)
    assert not np.allclose(errors(whole, plain), errors(short, plain), atol=1e-3)


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        ([0] * 4, "allows nothing"),
        ([1] * 3, "each of its 4 actions"),
        ([0, 1, 2, 3], "holds 2"),
        ([0, -math.inf, 0, 0], "holds -inf"),
    ],
)
def test_a_mask_that_cannot_be_used_is_named_and_can_be_switched_off(mask, words):
    def broken():
        env = Clock(None)
        env.action_masks = lambda: mask
        return env

    with pytest.raises(RunError, match=words):
        chainerdqn.train("mlp", env=broken, **SHORT)
    run = chainerdqn.train("mlp", env=broken, steps=30, masks=False, **SHORT)
    assert not stored_items(run.folder).extras
    assert "masks ignored" in chainerdqn.evaluate(run.folder, 1, env=broken).protocol


def test_a_mask_may_be_a_property_and_a_steps_info_none():
    class Terse(Clock):
        action_masks = property(lambda self: self.latest)

        def reset(self, **options):
            observation, info = super().reset(**options)
            self.latest = info["action_mask"]
            return observation, {}

        def step(self, action):
            *outcome, info = super().step(action)
            self.latest = info["action_mask"]
            return *outcome, None

    chainerdqn.train("mlp", env=Terse, steps=60, out="run", **SHORT | {"quiet": True})
    assert_masks_go_with_their_observations(stored_items("run"))
