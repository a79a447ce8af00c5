"""Runs that earlier releases stored: one for each kind of loop, stopped at step 55, and its model at step 110."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainerdqn
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.loops.base import Limit
from chainerdqn.ops.devices import Device
from chainerdqn.recipes import RECIPES
from chainerdqn.recipes.builder import Builder
from chainerdqn.training.checkpoints import read
from chainerdqn.training.folder import read_config

from ..loops.apex.direct import direct_loop
from ..support import DATA, Tiny, arrays, newest_checkpoint, records
from .test_callbacks import Counter

pytestmark = pytest.mark.usefixtures("no_curve")


@pytest.mark.parametrize(("name", "actions"), [("mspacman", 2), ("async", 2), ("curriculum", 4), ("quick", None)])
def test_version_1_goes_on_as_its_own_release_did(capsys, name, actions):
    shutil.copytree(DATA / "runs_v1" / name, "run")
    chainerdqn.resume("run", steps=110, model=Tiny(actions) if actions else None)
    assert "warning" not in capsys.readouterr().err
    assert [each["step"] for each in records("run", "evaluation")] == [50, 100]
    ours, theirs = arrays("run/model.npz"), arrays("run/model-at-110.npz")
    assert ours.pop("__chainerdqn__") == theirs.pop("__chainerdqn__")
    for entry, array in theirs.items():
        assert_allclose(ours[entry], array, atol=1e-4)  # rounding differs between processors


def test_quick_starts_from_a_model_of_version_1():
    file = DATA / "runs_v1" / "quick" / "model-at-110.npz"
    old, settings = chainerdqn.load_model(file), read_config(file.parent).settings
    shape = {name: settings[name] for name in ("env", "stack", "channels", "hidden")}
    new = chainerdqn.train("quick", init=str(file), steps=1, envs=1, **shape).model
    x = np.random.default_rng(0).integers(256, size=(3, *old.observation_shape), dtype=np.uint8)
    assert (old.quantiles, new.quantiles) == (0, 8)
    assert_allclose(new(x).array, old(x).array, atol=1e-5)


@pytest.mark.parametrize(
    ("given", "decay_steps", "eval_every"),
    [
        ({"steps": "500k"}, 500_000, 125_000),
        ({"steps": 100_000}, 400_000, 100_000),
        ({"episodes": 9}, 400_000, 100_000),
    ],
)
def test_a_quick_run_as_short_as_it_used_to_be_still_settles_and_is_evaluated(given, decay_steps, eval_every):
    recipe = RECIPES["quick"](**given)
    assert (recipe.optimizer.decay_steps, recipe.evaluation.eval_every) == (decay_steps, eval_every)


def test_quick_still_takes_the_smallest_settings_that_it_took():
    assert chainerdqn.train("quick", env="Pong", capacity=32, envs=1, warmup=20, steps=50, eval_every=0).steps == 50


def test_version_1_of_apex_goes_on():
    folder = DATA / "runs_v1" / "apex"
    recipe = RECIPES["apex"](**read_config(folder).settings)
    loop = direct_loop(recipe, Builder(0, EnvMaker(recipe.spec()), Device(), Path()))
    loop.set_state(read(newest_checkpoint(folder))["loop"])
    assert (loop.steps, len(loop.buffer)) == (55, 30) and loop.statistics()["updates"] == loop.learner.optimizer.t > 0
    while loop.steps < 80:
        loop.advance(Limit(80, math.inf))


def test_version_2_goes_on():
    shutil.copytree(DATA / "run_v2", "run")
    assert chainerdqn.resume("run", steps=110, callbacks=[counter := Counter()]).steps == 110
    assert counter.total[1] == len(records("run", "episode"))


def test_the_optimizer_of_version_1_cannot_be_exchanged():
    shutil.copytree(DATA / "runs_v1" / "async", "run")
    config = Path("run/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"own_optimizer": True}))
    with pytest.raises(chainerdqn.InputError, match="another optimizer than RMSpropGraves"):
        chainerdqn.resume("run", model=Tiny(), optimizer=chainerdqn.ops.RMSpropGraves())
