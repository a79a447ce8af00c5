"""N steps equal K steps and a resume, bit for bit."""

import json
import shutil
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import chainerdqn
from chainerdqn.recipes import RECIPES
from chainerdqn.training.checkpoints import read
from chainerdqn.training.games import Game, Sample

from ..support import BEACON, COMMAND, DATA, assert_same_run, newest_checkpoint, records

PONG = {
    "env": "Pong",
    "sticky": 0.25,
    "max_steps": 70,
    "capacity": 90,
    "warmup": 40,
    "batch_size": 4,
    "target_every": 30,
}
GRID = {"capacity": 90, "warmup": 40, "batch_size": 4, "target_every": 30, "hidden": 16, "epsilon_steps": 50}
EVALUATED = {"eval_every": 50, "eval_episodes": 1}
# By default, this follows the length that a run starts with.
AIMED = {"aim_steps": 30}
RUNS = {
    "mspacman": (
        "mspacman",
        {"capacity": 30, "batch_size": 8, "max_steps": 70, "explore_steps": 0, "epsilon_drop": 0.3},
    ),
    "dueling": ("dueling", PONG | {"n_step": 3, "hidden": 16, "schedule": "tanh", "exploration": "boltzmann"}),
    "goals": ("dueling", GRID | EVALUATED | {"goals": "corners", "envs": 3}),
    "curriculum": ("dueling", GRID | {"goals": "corners", "agent_per_goal": True, "mastery": 0, "mastery_tries": 5}),
    "async": ("async", EVALUATED | {"env": BEACON, "round_robin": True, "actors": 3, "target_every": 30}),
    "mlp": ("mlp", GRID | EVALUATED | {"alpha": 0.5}),
    "nature": ("nature", PONG | {"update_every": 20}),
    "rainbow": ("rainbow", PONG | {"hidden": 16, "update_every": 3}),
    "quick": (
        "quick",
        PONG | {"envs": 2, "update_every": 1, "epsilon_steps": 50, "detours": 0.9} | AIMED,
    ),
    "qr-dqn": ("mlp", GRID | EVALUATED | {"quantiles": 4, "alpha": 0.5}),
    "iqn": ("quick", PONG | {"envs": 2, "hidden": 16, "quantiles": 4, "implicit": True} | AIMED),
    "pqn": ("pqn", {"env": "Pong", "max_steps": 40, "envs": 3, "rollout": 8, "batch_size": 10, "hidden": 16}),
}


@pytest.mark.parametrize("in_new_process", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", RUNS)
def test_a_resumed_run_is_the_same_run(name, in_new_process, cli):
    recipe, settings = RUNS[name]
    settings = {"device": "cpu", "eval_every": 0} | settings
    if "env_processes" in RECIPES[recipe].rules() and not in_new_process:
        settings["env_processes"] = 0
    chainerdqn.train(recipe, steps=200, out="whole", **settings)
    # Before the first update and in mid-episode; then after the ring has wrapped.
    chainerdqn.train(recipe, steps=23, out="parts", **settings)
    chainerdqn.resume("parts", steps=157)
    if in_new_process:
        result = subprocess.run([*COMMAND, "resume", "parts", "--steps", "200"], capture_output=True, text=True)
        status, said = result.returncode, result.stderr
    else:
        status, _, said = cli("resume", "parts", "--steps", 200)
    assert status == 0 and "warning" not in said.lower(), said
    assert records("whole", "episode")
    assert_same_run("whole", "parts")


def test_a_config_repeats_its_run_and_another_seed_does_not(cli):
    chainerdqn.train("mlp", steps=300, out="first", device="cpu", **GRID)
    text = Path("first/config.json").read_text()
    Path("edited.json").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert cli("train", "--config", "edited.json", "--out", "second").status == 0
    assert_same_run("first", "second")
    assert cli("train", "--config", "first", "--seed", 1, "--out", "third").status == 0
    assert records("third") != records("first")


@pytest.mark.parametrize(
    ("name", "edits"),
    [
        ("quick", {"env": "Alien", "rewards": "clip", "subtract_background": False, "envs": 3}),
        ("rainbow", {"support": [-1, 1]}),
        ("async", {"actors": 2, "width": 83}),
        ("goals", {"goal_count": 1}),
        ("curriculum", {"agent_per_goal": False}),
    ],
)
@pytest.mark.slow
def test_a_run_cannot_change_what_its_state_means(cli, name, edits):
    recipe, settings = RUNS[name]
    chainerdqn.train(recipe, steps=20, out="run", **settings)
    config = Path("run/config.json")
    original = config.read_text()
    for setting, value in edits.items():
        config.write_text(json.dumps(json.loads(original) | {setting: value}))
        cli("resume", "run", "--steps", 30).refused(f"began with {setting}")
    config.write_text(original)
    assert cli("resume", "run", "--steps", 30).status == 0


def test_a_length_in_episodes_is_extended_in_steps(cli):
    steps = chainerdqn.train("mlp", episodes=3, out="run").steps
    said = cli("resume", "run").err
    assert "reached its length" in said
    assert "steps/s" not in said
    cli("resume", "run", "--steps", 5).refused(f"made {steps} steps already")
    assert cli("resume", "run", "--steps", "0.3k").out.startswith("trained for 300 steps")


class Unrepeatable(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.default_rng().normal(0, 0.01, 4)


def test_what_cannot_be_restored_restarts_and_the_user_is_told(capsys):
    env = Unrepeatable(gymnasium.make("CartPole-v1"))
    chainerdqn.train("mlp", env=env, steps=100, out="run", **GRID)
    before = read(newest_checkpoint("run"))["loop"]
    chainerdqn.resume("run", env=env)
    assert "open episode starts again" in capsys.readouterr().err
    after = read(newest_checkpoint("run"))["loop"]
    np.testing.assert_equal(after["learner"], before["learner"])
    assert len(after["buffer"]()) == 90
    assert chainerdqn.resume("run", env=env, steps=150).steps == 150


def test_free_threads_resume_and_the_user_is_told(cli):
    chainerdqn.train("async", env=BEACON, steps=100, out="run")
    outcome = cli("resume", "run", "--steps", 200)
    assert "not continue bit for bit" in outcome.err and "200 steps" in outcome.out


def test_a_worse_model_does_not_replace_a_best_one_that_is_newer_than_the_checkpoint(monkeypatch):
    def every_game_scores(score):
        sample = Sample([Game(score, 100, 0, 0, 0, False)] * 2, 200)
        monkeypatch.setattr("chainerdqn.training.games.Arena.play", lambda *_: sample)

    every_game_scores(1.0)
    chainerdqn.train("async", env=BEACON, steps=100, eval_every=100, out="run")
    every_game_scores(9.0)
    chainerdqn.resume("run", steps=200)
    every_game_scores(5.0)
    best = Path("run/best.npz").read_bytes()
    shutil.rmtree(newest_checkpoint("run"))
    chainerdqn.resume("run")
    assert Path("run/best.npz").read_bytes() == best and records("run", "evaluation")[-1]["score"] == 5


def test_init_starts_from_a_model_that_may_later_vanish():
    chainerdqn.train("mlp", steps=100, out="teacher", **GRID)
    pupil = chainerdqn.train("mlp", steps=1, seed=1, device="cpu", init="teacher", out="pupil", **GRID)
    teacher = chainerdqn.load_model("teacher")
    assert np.array_equal(teacher.dense_torso.hidden[0].W.array, pupil.model.dense_torso.hidden[0].W.array)
    Path("teacher").rename("gone")
    assert chainerdqn.resume("pupil", steps=2).steps == 2


@pytest.mark.parametrize(("subtracted", "flag"), [(True, "--subtract"), (False, "--no-subtract")])
def test_init_refuses_a_model_that_saw_other_screens(subtracted, flag):
    settings = RUNS["quick"][1] | {"steps": 1, "emulator_processes": 0}
    teacher = chainerdqn.train("quick", subtract_background=subtracted, out="teacher", **settings).model
    assert teacher.layout.scale == (1 / 16 if subtracted else 1 / 255)
    with pytest.raises(chainerdqn.InputError, match=f"add {flag}-background"):
        chainerdqn.train("quick", subtract_background=not subtracted, init="teacher", out="pupil", **settings)
    assert chainerdqn.train("quick", init="teacher", out="pupil", **settings).model.layout == teacher.layout


@pytest.mark.parametrize(
    ("recipe", "env", "own"),
    [
        ("general", "CartPole-v1", {"stack": 3, "differences": True}),
        (None, "Pendulum-v1", {"levels": 9}),
        ("pqn", "CartPole-v1", {"hidden": (3,), "stack": 1}),
        ("mlp", "CartPole-v1", {"implicit": True, "quantiles": 4}),
    ],
)
def test_init_starts_from_the_models_very_q_values(recipe, env, own):
    settings = {"env": env, "steps": 1, "eval_every": 0, "quiet": True}
    teacher = chainerdqn.train(recipe, out="teacher", seed=1, **settings, **own).model
    pupil = chainerdqn.train(recipe, init="teacher", **settings).model
    x = np.random.default_rng(0).random((3, *teacher.observation_shape), np.float32)
    assert pupil.layout == teacher.layout and np.array_equal(pupil(x).array, teacher(x).array)


@pytest.mark.parametrize("recipe", ["mlp", None])
def test_init_takes_over_the_models_sizes_unless_others_are_given(recipe):
    settings = {"env": "CartPole-v1", "steps": 1, "eval_every": 0, "quiet": True}
    teacher = chainerdqn.train(recipe, hidden=(5, 3), dueling=False, out="teacher", **settings).model
    assert chainerdqn.train(recipe, init="teacher", **settings).model.layout == teacher.layout
    with pytest.raises(chainerdqn.InputError, match="give a file of the same network"):
        chainerdqn.train(recipe, init="teacher", hidden=(5, 4), **settings)


def test_a_run_stored_in_format_1_opens_whole(tmp_path):
    shutil.copytree(DATA / "run_v1", "run")
    assert chainerdqn.load_model("run").environment.id == "CartPole-v1"
    state = read(newest_checkpoint("run"))["loop"]
    assert (state["steps"], len(state["buffer"]()), state["learner"]["optimizer"]["t"]) == (100, 60, 16)
    before = records("run")
    assert chainerdqn.resume("run", steps=200).steps == 200
    assert records("run")[: len(before)] == before


@pytest.mark.parametrize("recipe", ["general", None])
def test_init_takes_over_the_models_memory(recipe):
    settings = {"env": "CartPole-v1", "steps": 1, "eval_every": 0, "quiet": True}
    teacher = chainerdqn.train(recipe, out="teacher", seed=1, memory=True, state_size=5, **settings).model
    pupil = chainerdqn.train(recipe, init="teacher", **settings).model
    assert pupil.layout == teacher.layout
    assert all(
        np.array_equal(ours.array, theirs.array) for ours, theirs in zip(pupil.params(), teacher.params(), strict=True)
    )
