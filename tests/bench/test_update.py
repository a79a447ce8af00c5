import importlib.util
import itertools
import json
import runpy
import subprocess
import sys

import chainer
import numpy as np
import pytest

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn.bench import update
from chainerdqn.bench.cases import learner_and_batch, operations_per_update
from chainerdqn.bench.peers import plain_program
from chainerdqn.ops.dispatch import kernels_switched
from chainerdqn.recipes.mspacman import MsPacman
from chainerdqn.replay import Batch

from ..support import COMMAND, ROOT


def test_measures_and_names_a_missing_peer(monkeypatch, capsys):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: None if n in ("torch", "optax") else find_spec(n, *a)
    )
    switches = ops.get_threads(), ops.kernels_enabled()
    result = json.loads(json.dumps(update.run(["mlp"], threads=[1], seconds=0.01)))
    (case,) = result["cases"]
    assert list(case["update_ms"]) == list(case["action_ms"]) == ["chainerdqn", "stock Chainer"]
    assert "Skipped PyTorch" in update.table(result)
    assert (ops.get_threads(), ops.kernels_enabled()) == switches
    assert not capsys.readouterr().out


def test_a_contender_is_built_without_minutes_of_play(monkeypatch):
    monkeypatch.setattr("chainerdqn.agent.aiming._random_play", lambda *_: pytest.fail("the fovea was aimed"))
    learner, _ = learner_and_batch("quick", noise=True)
    assert learner.model.conv_torso.fovea is not None


# JAX runs in children only: once it has started its threads, it warns at every fork.
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("optax"), reason="needs JAX")


@needs_jax
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
@pytest.mark.slow
def test_measures_the_peers():
    command = [*COMMAND, "bench", "update", "--networks", "mlp", "--threads", "1", "--seconds", "0.01", "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert result["cases"][0]["update_ms"].keys() >= {"PyTorch", "JAX"}
    assert not result["skipped"]


def test_the_table_compares_with_the_quicker_pytorch():
    times = {"chainerdqn": 2, "stock Chainer": 50, "PyTorch": 9, "PyTorch channels-last": 7, "JAX": 3}
    case = {"network": "quick", "threads": 1, "batch": 32, "update_ms": times, "action_ms": times}
    loop = {
        "threads": 1,
        "chainerdqn": {"steps_per_second": 120, "peak_mb": 200},
        "chainerdqn, kernels off": {"steps_per_second": 4, "peak_mb": 800},
        "stock Chainer": {"steps_per_second": 3, "peak_mb": 900},
    }
    result = {"hardware": {"cpu": "", "instruction_set": ""}, "versions": {}, "skipped": [], "loops": [loop]}
    result["screens"] = "random pixels"
    result["nature_loops"] = [{"threads": 2, "chainerdqn": 180, "Stable-Baselines3": 80}]
    text = update.table(result | {"cases": [case | {"gflops": 30, "peak_gflops": 50}]}).replace(" ", "")
    assert "|quick|1|32|2|50|7|3|25.0x|3.5x|1.5x|60%|" in text
    assert "|stockChainer|1|3|40.0x|900|" in text
    assert "|MsPacman|2|180|80|2.2x|" in text


@pytest.mark.parametrize("name", update.NETWORKS)
@pytest.mark.slow
def test_pytorch_does_the_same_work(name):
    pytest.importorskip("torch")
    from chainerdqn.bench.peers.torch_twin import Agent

    learner, batch = learner_and_batch(name)
    batch = Batch(*(column if column is None else column[:4] for column in batch))
    for path, parameter in [*learner.model.namedparams(), *learner.target.namedparams()]:
        if "/sigma/" in path:
            parameter.array[...] = 0  # The two libraries draw different noise.
    agent = Agent(learner.model, learner.optimizer, learner.objective, channels_last=name != "mlp")
    loss = agent.update(batch).item()
    learner.update(batch)
    assert loss == pytest.approx(learner.mean_loss(), rel=1e-4)


SAME_WORK = """
import json
from chainerdqn.bench.peers.jax_twin import Agent
from chainerdqn.bench.update import JAX_NETWORKS, learner_and_batch
for name in JAX_NETWORKS:
    learner, batch = learner_and_batch(name, noise=True)
    learner.optimizer.eps = 1e-8  # the two Adams place it differently
    agent = Agent(learner.model, learner.optimizer, learner.objective)
    for _ in range(2):
        learner.update(batch)
        print(json.dumps([learner.mean_loss(), agent.update(batch).item()]))
"""


@needs_jax
@pytest.mark.slow
def test_jax_does_the_same_work():
    lines = subprocess.run([sys.executable, "-c", SAME_WORK], capture_output=True, check=True).stdout.splitlines()
    ours, theirs = np.array([json.loads(line) for line in lines]).T
    np.testing.assert_allclose(theirs[::2], ours[::2], rtol=1e-4)
    np.testing.assert_allclose(theirs[1::2], ours[1::2], rtol=0.02)


def test_a_batch_holds_different_screens_of_a_game_unless_noise_is_asked_for():
    screens, noise = (learner_and_batch("rainbow", noise)[1].observations for noise in (False, True))
    assert (screens.shape, screens.dtype) == (noise.shape, noise.dtype)
    assert 0.01 < np.mean(screens != screens[0]) < 0.2 < np.mean(noise != noise[0])


def test_counts_the_operations_of_the_legacy_update():
    first, rest = 51 * 51 * 10 * 300, 16 * 16 * 10 * 90 + 160 * 160 + 160 * 9
    assert operations_per_update(*learner_and_batch("mspacman")) == 100 * 2 * (3 * first + 4 * rest)


@pytest.mark.slow
def test_nature_runs_beside_stable_baselines(monkeypatch):
    pytest.importorskip("stable_baselines3")
    monkeypatch.setattr(update, "LOOP_ROUNDS", 1)
    assert set(update.measure_nature(1, 0.01)) == {"chainerdqn", "Stable-Baselines3"}


def test_an_apex_step_costs_little_more_than_its_frame():
    run = runpy.run_path(str(ROOT / "scripts" / "benchmark_apex.py"))["run"]
    assert 84 * 84 < run(0.01, capacity=1000)["bytes a step"] < 1.05 * 84 * 84


def test_the_plain_program_trains(monkeypatch):
    updates = []
    monkeypatch.setattr(chainer.optimizers.Adam, "update", lambda adam: updates.append(adam.target.c1.W.grad.any()))
    with kernels_switched(False):
        list(itertools.islice(plain_program.steps(MsPacman(capacity=4, batch_size=2, sweep_every=4)), 9))
    assert updates == [True] * 4


def test_the_training_loop_runs_in_a_child():
    result = update.in_new_process(update.measure_mspacman, "chainerdqn", 1, 0.01)
    assert result["steps_per_second"] > 0
    assert result["peak_mb"] > 500 * 210 * 160 * 3 / 1e6


@pytest.mark.parametrize("wrong", [{"networks": ["quik"]}, {"threads": []}, {"threads": [0]}, {"seconds": np.nan}])
def test_refuses_bad_arguments(wrong):
    with pytest.raises(InputError):
        update.run(**wrong)
