"""Runs that earlier releases stored: one for each kind of loop, stopped at step 55, and its model at step 110."""

import json
import math
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainerdqn
from chainerdqn.loops.base import Limit
from chainerdqn.training.checkpoints import read
from chainerdqn.training.folder import read_config

from ..loops.apex.direct import direct_loop
from ..support import DATA, Tiny, arrays, building, newest_checkpoint, records
from .test_callbacks import Counter


@pytest.mark.parametrize(("name", "actions"), [("mspacman", 2), ("async", 2), ("curriculum", 4)])
def test_version_1_goes_on_as_its_own_release_did(capsys, name, actions):
    shutil.copytree(DATA / "runs_v1" / name, "run")
    chainerdqn.resume("run", steps=110, model=Tiny(actions))
    assert "warning" not in capsys.readouterr().err
    assert [each["step"] for each in records("run", "evaluation")] == [50, 100]
    ours, theirs = arrays("run/model.npz"), arrays("run/model-at-110.npz")
    del theirs["__chainerdqn__"]
    for entry, array in theirs.items():
        assert_allclose(ours[entry], array, atol=1e-4)  # rounding differs between processors


@pytest.mark.parametrize(
    "name", ["runs_v1/quick", "runs_v2/quick", "runs_v2/pqn", "runs_v2/general", "runs_v2/vector", "run_v3"]
)
def test_a_run_of_several_environments_goes_on_from_the_middle_of_a_round(capsys, name):
    shutil.copytree(DATA / name, "run")
    own = {"env": gymnasium.make_vec("CartPole-v1", 3, "sync")} if "vector" in name else {}
    stored, before = read(newest_checkpoint("run"))["loop"], records("run")
    items = 0 if "pqn" in name else len(stored["buffer"]())
    chainerdqn.resume("run", steps=55, **own)
    kept = read(newest_checkpoint("run"))["loop"]
    np.testing.assert_equal(kept["learner"], stored["learner"])
    assert "pqn" in name or len(kept["buffer"]()) == items > 0
    assert "warning" not in capsys.readouterr().err
    assert chainerdqn.resume("run", steps=110, **own).steps == 110
    assert records("run")[: len(before)] == before
    assert read(newest_checkpoint("run"))["loop"]["learner"]["optimizer"]["t"] > stored["learner"]["optimizer"]["t"]


def test_quick_starts_from_a_model_of_version_1():
    file = DATA / "runs_v1" / "quick" / "model-at-110.npz"
    old, settings = chainerdqn.load_model(file), read_config(file.parent).settings
    task = {name: settings[name] for name in ("env", "stack")}
    new = chainerdqn.train("quick", init=str(file), steps=1, envs=1, **task).model
    x = np.random.default_rng(0).integers(256, size=(3, *old.observation_shape), dtype=np.uint8)
    assert (old.quantiles, new.quantiles) == (0, 8)
    assert_allclose(new(x).array, old(x).array, atol=1e-5)


def test_quick_goes_on_from_the_shipped_agent_with_its_network_and_its_screens():
    shipped = chainerdqn.load_model(file := Path(chainerdqn.__file__).parent / "models" / "quick_mspacman.npz")
    chainerdqn.train("quick", init=file, steps=1, envs=1, capacity=100, eval_every=0, out="run")
    model = chainerdqn.resume("run", steps=2).model
    assert model.layout == shipped.layout and model.environment.atari.background == "opening"


def test_quick_still_takes_the_smallest_settings_that_it_took():
    assert chainerdqn.train("quick", env="Pong", capacity=32, envs=1, warmup=20, steps=50, eval_every=0).steps == 50


def test_version_1_of_apex_goes_on():
    folder = DATA / "runs_v1" / "apex"
    with building("apex", **read_config(folder).settings) as parts:
        loop = direct_loop(*parts)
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
