import itertools
import shlex
from pathlib import Path

import numpy as np
import pytest

import chainerdqn
from chainerdqn.studies import grid, workers
from chainerdqn.training.folder import read_config

from ..support import SHORT_RUNS, assert_same_run, flags

MLP = {name: value for name, value in SHORT_RUNS["mlp"].items() if name != "quiet"}
RATES = ["learning-rate=0.001", "learning-rate=0.0001"]
SIZES = ["hidden=64x64", "hidden=128x128"]


@pytest.fixture
def unstarted(monkeypatch):
    """The study is laid out, and no run is trained."""
    monkeypatch.setattr(workers.LocalPool, "finish", lambda *arguments: None)


def folders(vary, recipe="mlp", **fixed):
    return [cell.folder.as_posix() for cell in grid.cells(vary, {"recipe": recipe, **fixed})]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("learning-rate=1e-3,1e-4", RATES),
        ("learning_rate=0.001,.0001,", RATES),
        ("learning-rate=1e-3, 1e-4", RATES),
        ("learning-rate=1e-3 1e-4", RATES),
        ("'learning-rate = [1e-3, 1e-4]'", RATES),
        ("learning-rate=1e-3 learning-rate=1e-4", RATES),
        ("steps=10k,2e4", ["steps=10000", "steps=20000"]),
        ("huber=none,1", ["huber=none", "huber=1.0"]),
        ("double=True,no", ["double=true", "double=false"]),
        ("hidden=64,128", ["hidden=64", "hidden=128"]),
        ("hidden=64x64,128", ["hidden=64x64", "hidden=128"]),
        ("hidden=64,64 128,128", SIZES),
        ("'hidden=64 64,128 128'", SIZES),
        ("'hidden=64,64;128,128'", SIZES),
        ("'hidden=(64, 64),(128, 128)'", SIZES),
        ("hidden=[[64,64],[128,128]]", SIZES),
        ("hidden=64,64 hidden=128,128", SIZES),
        ("hidden=[64,64]", SIZES[:1]),
        ("'env=ALE/Pong-v5,Ms. Pac-Man'", ["env=ALE_Pong-v5", "env=Ms._Pac-Man"]),
        ("init=../a/b,../a_b,../A_B", ["init=.._a_b", "init=.._a_b-2", "init=.._A_B-3"]),
        ("recipe=mlp,general", ["recipe=mlp", "recipe=general"]),
        ("env-arg=is_slippery=true,false", ["is-slippery=true", "is-slippery=false"]),
        ("env-arg=size=(1,2),size=3", ["size=_tuple_1_2", "size=3"]),
        ("n-step=1,2 gamma=0.5", ["n-step=1/gamma=0.5", "n-step=2/gamma=0.5"]),
    ],
)
def test_values_as_they_are_typed(typed, expected):
    assert folders(shlex.split(typed), None if typed.startswith("recipe") else "mlp") == expected


def test_values_as_python_has_them():
    for rates in ([1e-3, 1e-4], ("1e-3", 1e-4), np.array([1e-3, 1e-4]), iter([1e-3, 1e-4]), "1e-3,1e-4"):
        assert folders({"learning_rate": rates}) == folders({"learning-rate": [1e-3, 1e-4]}) == RATES
    assert folders({"hidden": [(64, 64), [128, 128]]}) == SIZES
    assert folders({"n_step": range(1, 3), "huber": [None]}) == ["n-step=1/huber=none", "n-step=2/huber=none"]
    for values, words in [(3, "give a list"), ([], "no values"), (itertools.count(1), "too many")]:
        with pytest.raises(chainerdqn.InputError, match=words):
            folders({"n_step": values})


def test_a_varied_argument_of_the_environment_joins_the_others():
    (first, _) = grid.cells({"env_args.a": ["1", 2], "env_args.b": "(3,4),"}, {"recipe": "mlp", "env_args": ["c=5"]})
    assert first.arguments["env_args"] == {"a": "1", "b": {"$tuple": [3, 4]}, "c": 5}


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("learning-rate=1e-3,0.001", "0.001 twice"),
        ("steps=10k,10000", "10000 twice"),
        ("hidden=64,64", "64x64"),
        ("hidden=64,32 16", "two ways"),
        ("warmup=1,000", "thousands"),
        ("lerning-rate=1,2", "did you mean 'learning_rate'"),
        ("learning-rate 1 2", "NAME=VALUE"),
        ("n-step=", "no values"),
        ("n-step=1,2,many", "n_step must be"),
        ("n-step=1,2 --n-step 3", "both set and varied"),
        ("seed=1,2", "--seeds"),
        ("threads=1,2", "repeats"),
        ("model=a,b", "Python"),
        ("n-step=1,2,3,4,5,6,7 --vary batch-size=1,2,3,4,5,6,7 warmup=1,2,3,4,5,6", "294 cells"),
        ("env=CartPole-v1,cartpole", "nothing would tell"),
        ("env=CartPole-v1,CartPolle-v1", "with env=CartPolle-v1, unknown environment"),
        ("batch-size=8,200 --capacity 100", "with batch-size=200, "),
    ],
)
def test_a_fault_in_any_cell_is_refused_before_anything_is_written(cli, typed, words):
    cli("train", "mlp", "--seeds", 1, 2, "--quiet", "--vary", *shlex.split(typed)).refused(words)
    assert not list(Path().iterdir())


def test_a_grid_ends_with_its_comparison_and_each_run_is_the_one_that_it_would_be_alone(cli):
    outcome = cli("train", "mlp", *flags(MLP), "--steps", 90, "--vary", "n_step=1,3", "--seed", 4, "--out", "grid")
    assert outcome.status == 0 and "n_step=1 " in outcome.out and "n_step=3 " in outcome.out, outcome
    chainerdqn.train("mlp", **MLP, steps=90, n_step=3, seed=4, out="alone", quiet=True)
    assert_same_run("grid/n-step=3/seed-4", "alone")


def test_with_no_recipe_each_environment_gets_its_own_choice(cli, unstarted):
    assert (
        cli("train", "--vary", "env=CartPole-v1,ALE/Pong-v5", "--steps", "1k", "--seeds", 1, 2, "--out", "a").status
        == 0
    )
    configs = [read_config(f"a/env={name}/seed-2") for name in ("CartPole-v1", "ALE_Pong-v5")]
    assert [(each.recipe, each.settings["seed"]) for each in configs] == [("general", 2), ("quick", 2)]


def test_a_notice_that_every_cell_has_is_given_once(cli, unstarted):
    outcome = cli("train", "nature", *flags(SHORT_RUNS["nature"])[4:], "--sticky", 0.5, "--vary", "gamma=0.5,0.6")
    assert outcome.status == 0 and outcome.err.count("sticky has no effect") == 1, outcome
