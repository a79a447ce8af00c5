"""What each setting declares about itself is true."""

import dataclasses
import json
import shutil
import typing
from pathlib import Path

import pytest

import chainerdqn
from chainerdqn.recipes import RECIPES
from chainerdqn.studies.comparison import group_runs
from chainerdqn.training.folder import read_config

from ..support import DATA, SHORT_RUNS, records

RELEASED = json.loads((DATA / "runs_v1" / "configs.json").read_text())

# Where a small change would not be a valid value. Goals need their own environment, as test_resume.py has it.
EDITS = {"device": "auto", "init": "gone.npz", "tensorboard_dir": "events", "episodes": 999, "env": "Acrobot-v1"}
EDITS |= {"munchausen": None, "epsilon_end": 0.0, "epsilon_start": 0.9, "support": [-1, 1], "env_processes": 0}
EDITS |= {"env_args": {"sutton_barto_reward": True}}
NOT_EDITED = {"goals", "goal_count", "agent_per_goal", "demonstrations"}


def another(name, kind, value):
    if name in EDITS:
        return EDITS[name]
    if typing.get_origin(kind) is typing.Literal:
        return next(choice for choice in typing.get_args(kind) if choice != value)
    if isinstance(value, list):
        return [size + 1 for size in value]
    return {bool: lambda: not value, int: lambda: value + 1, float: lambda: value / 2 or 0.25}.get(
        type(value), lambda: 1
    )()


def settings_first_met_in(recipe):
    earlier = [*SHORT_RUNS][: [*SHORT_RUNS].index(recipe)]
    met = {id(rule) for other in earlier for rule in RECIPES[other].rules().values()}
    fields = [item for group in RECIPES[recipe].groups().values() for item in group.schema().items()]
    return [(name, kind, rule) for name, (kind, rule) in fields if id(rule) not in met and name not in NOT_EDITED]


@pytest.mark.parametrize("recipe", SHORT_RUNS)
def test_an_edit_is_refused_by_name_if_the_setting_is_fixed_and_else_the_run_goes_on(recipe):
    chainerdqn.train(recipe, steps=32, out="begun", **SHORT_RUNS[recipe])
    stored = json.loads(Path("begun/config.json").read_text())
    for name, kind, rule in settings_first_met_in(recipe):
        shutil.copytree("begun", name)
        edit = {name: another(name, kind, stored[name])}
        Path(name, "config.json").write_text(json.dumps(stored | edit))
        if edit[name] != stored[name]:
            assert len(group_runs([Path("begun"), Path(name)])) == (1 if rule.incidental else 2), name
        if rule.fixed:
            with pytest.raises(
                chainerdqn.InputError, match=f"began with {name} |mlp for vectors|need pixels|with memory"
            ):
                chainerdqn.resume(name, steps=40, quiet=True)
        else:
            assert chainerdqn.resume(name, steps=40, quiet=True).steps == 40, name


def test_incidental_settings_do_not_change_what_is_learnt():
    settings = SHORT_RUNS["quick"] | {"steps": 60}
    chainerdqn.train("quick", out="plain", **settings)
    changes = {"threads": 2, "compress": False, "checkpoint_seconds": 0.01, "flush_seconds": 0, "eval_every": 25}
    chainerdqn.train("quick", out="other", **settings | changes)
    assert records("plain", "episode") == records("other", "episode")
    assert Path("plain/model.npz").read_bytes() == Path("other/model.npz").read_bytes()


@pytest.mark.parametrize("released", RELEASED, ids=lambda config: config["recipe"])
def test_a_released_config_keeps_its_values_and_gets_the_former_ones_of_newer_settings(released):
    Path("config.json").write_text(json.dumps(released))
    config = read_config("config.json")
    kind = RECIPES[config.recipe]
    settings = json.loads(json.dumps(kind(**config.settings).settings))
    assert released.keys() - settings.keys() <= {"version", "recipe", "emulator_processes", "huber"}
    for name, rule in kind.rules().items():
        assert name in released or rule.formerly is not dataclasses.MISSING, f"{name} must declare `formerly`"
        assert settings[name] == released.get(rule.synonym or name, rule.formerly)


def test_only_a_whole_config_is_taken_for_an_old_one():
    (quick,) = (config for config in RELEASED if config["recipe"] == "quick")
    Path("old.json").write_text(json.dumps({name: value for name, value in quick.items() if name != "detours"}))
    Path("by-hand.json").write_text('{"version": 1, "recipe": "quick"}')
    assert read_config("old.json").settings["detours"] == 0
    assert read_config("by-hand.json").settings == {}


@pytest.mark.parametrize("recipe", RECIPES)
def test_no_two_groups_of_a_recipe_share_a_setting(recipe):
    kind = RECIPES[recipe]
    assert sum(len(group.schema()) for group in kind.groups().values()) == len(kind.rules())


def test_the_count_of_processes_has_two_spellings(cli):
    assert RECIPES["quick"](env_processes=3, emulator_processes=5).parallel.env_processes == 5
    cli("train", "nature", "--emulator-processes", 2).refused("env_processes (2) is more than envs (1)")


@pytest.mark.parametrize(("cores", "busy", "expected"), [(1, 1, 0), (2, 1, 2), (16, 4, 12), (16, 1, 15), (96, 1, 32)])
def test_the_emulators_take_the_cores_that_the_learner_leaves(monkeypatch, cores, busy, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("chainerdqn.recipes.groups.environment.usable_cores", lambda: cores)
    recipe = RECIPES["quick"]()
    assert recipe.parallel.processes(recipe.spec(), busy) == expected
    assert recipe.parallel.processes(RECIPES["mlp"]().spec(), busy) == 0


@pytest.mark.parametrize("argv", ["train mlp --mode x", "train mlp --env Sokoban-small-v0", "train xyzzy"])
def test_nothing_is_suggested_unless_it_is_close(cli, argv):
    outcome = cli(*argv.split())
    assert outcome.status == 2 and "did you mean" not in outcome.err


def test_a_model_with_another_support_or_background_is_refused():
    chainerdqn.train("rainbow", steps=1, out="teacher", **SHORT_RUNS["rainbow"])
    with pytest.raises(chainerdqn.InputError, match="same --support"):
        chainerdqn.train("rainbow", init="teacher", support=(-1, 1), **SHORT_RUNS["rainbow"])
    with pytest.raises(chainerdqn.InputError, match="add --subtract-background"):
        chainerdqn.train("nature", model=chainerdqn.load_agent().model, capacity=100)
