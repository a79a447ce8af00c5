"""Random play scores 22 on CartPole."""

import importlib.util
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import chainerdqn

from .support import ROOT, records

EXAMPLES = ROOT / "examples"

OFFLINE = """
import os, runpy, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print(event, arguments, file=sys.stderr, flush=True)
        os._exit(1)
sys.addaudithook(refuse)
runpy.run_path(sys.argv[1])
"""


def example(name):
    return runpy.run_path(EXAMPLES / f"{name}.py")


def test_each_example_is_tested_and_in_the_manual():
    for path in EXAMPLES.glob("*.py"):
        assert f"test_{path.stem}" in globals()
        assert f"../examples/{path.name}" in (ROOT / "docs" / "extending.md").read_text()


def test_stop_at_a_score():
    run = example("stop_at_a_score")["run"]
    *earlier, last = records(run.folder, "evaluation")
    assert last["step"] == run.steps < 60_000
    assert last["score"] >= 150 and all(each["score"] < 150 for each in earlier)


@pytest.mark.slow
def test_own_loss():
    assert chainerdqn.evaluate(example("own_loss")["run"].model, 5).mean > 60


@pytest.mark.slow
def test_search_with_optuna():
    pytest.importorskip("optuna")
    study = example("search_with_optuna")["study"]
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}


@pytest.mark.slow
def test_track_with_mlflow(tmp_path):
    if not importlib.util.find_spec("mlflow"):
        pytest.skip("needs MLflow")
    subprocess.run([sys.executable, "-c", OFFLINE, EXAMPLES / "track_with_mlflow.py"], check=True, timeout=200)
    with closing(sqlite3.connect("mlflow.db")) as database:
        assert database.execute("select status from runs").fetchall() == [("FINISHED",)]
        logged = database.execute(
            "select step, value from metrics where key = 'episode/score' order by step"
        ).fetchall()
    (folder,) = tmp_path.glob("runs/*")
    assert logged == [(each["step"], each["score"]) for each in records(folder, "episode")]


def test_agent_in_your_loop():
    assert example("agent_in_your_loop")["score"] > 1000


def test_own_training_loop():
    assert chainerdqn.evaluate(example("own_training_loop")["model"], 5, env="CartPole-v1").mean > 60
