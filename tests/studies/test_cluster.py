"""Real Ray, on loopback."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import chainerdqn

from ..loops.apex.test_ray import _own_home  # noqa: F401
from ..support import assert_same_run
from .on_a_cluster import RUNS, SETTINGS


@pytest.mark.slow
def test_a_grid_outlives_a_lost_node_and_a_stop_and_comes_back_as_if_it_had_run_here(monkeypatch):
    Path("not on the nodes").mkdir()
    registration = "gymnasium.register('Far-v0', 'gymnasium.envs.classic_control:CartPoleEnv', max_episode_steps=500)"
    Path("not on the nodes/far_env.py").write_text(
        f"import gymnasium\nif 'Far-v0' not in gymnasium.registry: {registration}"
    )
    monkeypatch.syspath_prepend("not on the nodes")
    initial = chainerdqn.train("mlp", **SETTINGS | {"steps": 1}, seed=9, quiet=True).model
    chainerdqn.save_model(initial, "initial.npz")
    chainerdqn.train("mlp", **SETTINGS, seed=1, n_step=3, init="initial.npz", out="alone", quiet=True)

    with Path("log").open("w") as output:
        program = subprocess.run([sys.executable, "-um", "tests.studies.on_a_cluster"], stdout=output, stderr=output)
    print(log := Path("log").read_text())  # shown if the test fails
    assert program.returncode == 0
    assert log.count("has lost its place on the cluster, and goes on from step 100") == 2
    assert re.search(r"resume_seeds\('study', address='\S+', callbacks=\.\.\.\) \[200, 200\] connected: False", log)
    assert "n_step=3" in log and "status 0" in log and "nodes with leftovers: 1" in log  # the one that was lost

    run = RUNS[1]
    starts = re.findall(r"began at (\d+) in (.*)", (run / "output.log").read_text())
    assert [step for step, _ in starts] == ["0", "100"] and len({folder for _, folder in starts}) == 2
    assert (run / "notes/large").read_bytes() == bytes(range(256)) * 20_000
    assert len(list(run.glob("checkpoints/*"))) == 2 and (run / "curve.png").exists()
    assert_same_run(run, "alone")


def test_what_cannot_go_to_a_cluster_is_refused_and_leaves_nothing_behind(cli, monkeypatch):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        study = ["train", "mlp", "--seeds", 1, 2, "--address", f"127.0.0.1:{ours.getsockname()[1]}"]
        cli(*study).refused("no Ray answers at")
        cli(*study[:1], "apex", *study[2:], "--env", "CartPole-v1").refused("no Ray answers at")
        monkeypatch.setattr("ray.is_initialized", lambda: True)
        cli(*study, "--tensorboard-dir", "events").refused("another machine")
    assert not list(Path().iterdir())
