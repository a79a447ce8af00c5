"""Tests of the CuPy path. They run on a real GPU, or on the stand-in through test_standin.py."""

import json
import math
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import chainerdqn
from chainerdqn.agent.learner import Learner
from chainerdqn.bench.cases import built
from chainerdqn.legacy import DQN, EpsilonGreedy
from chainerdqn.loops.base import Limit
from chainerdqn.networks.inference import predict
from chainerdqn.networks.serialization import arrays_of
from chainerdqn.ops.devices import select_device, to_host, working_on
from chainerdqn.recipes import RECIPES
from chainerdqn.training.checkpoints import read

from ..loops.apex.direct import direct_loop
from ..support import (
    BEACON,
    COMMAND,
    LEGACY,
    arrays,
    assert_same_run,
    building,
    flags,
    legacy_screens,
    newest_checkpoint,
    records,
)

pytestmark = pytest.mark.gpu

# Actions are random, so that a difference in rounding cannot lead two devices into different games.
REPLAY = {"capacity": 100, "warmup": 24, "batch_size": 4, "update_every": 4, "target_every": 16, "n_step": 2}
REPLAY |= {"epsilon_start": 1, "epsilon_end": 1}
PIXELS = REPLAY | {"env": BEACON}
RUNS = {
    "mspacman": ("mspacman", {"capacity": 4, "batch_size": 2, "sweep_every": 16, "target_every": 16}),
    "dueling": ("dueling", REPLAY | {"goals": "corners", "hidden": 16}),
    "curriculum": (
        "dueling",
        REPLAY | {"goals": "corners", "agent_per_goal": True, "mastery": 0, "mastery_tries": 3, "hidden": 16},
    ),
    "async": (
        "async",
        {"env": BEACON, "stack": 1, "actors": 2, "round_robin": True, "update_every": 8, "target_every": 16},
    ),
    "mlp": ("mlp", REPLAY),
    "nature": ("nature", PIXELS),
    "rainbow": ("rainbow", PIXELS | {"hidden": 16}),
    "quick": ("quick", PIXELS | {"envs": 2}),
    "qr-dqn": ("mlp", REPLAY | {"quantiles": 4}),
    "iqn": ("mlp", REPLAY | {"quantiles": 4, "implicit": True}),
    "pqn": ("pqn", {"env": BEACON, "stack": 1, "envs": 2, "rollout": 8, "batch_size": 8, "hidden": 16}),
}


def train(name, device, steps, out, **changes):
    recipe, settings = RUNS[name]
    settings = {"eval_every": 0} | settings | changes  # whole games take the stand-in minutes
    return chainerdqn.train(recipe, device=device, steps=steps, out=out, quiet=True, **settings)


@pytest.mark.parametrize("name", [name for name in RUNS if name != "curriculum"])
def test_several_updates_agree_with_the_cpu(gpu, name):
    start = arrays_of(train(name, "cpu", 1, "start").model)
    on_cpu, on_gpu = (train(name, device, 40, out).model for device, out in (("cpu", "cpu"), (gpu, "gpu")))
    assert on_gpu.xp is not np
    cpu_step, gpu_step = (
        np.concatenate([(array - start[key]).ravel() for key, array in arrays_of(model).items() if "avg" not in key])
        for model in (on_cpu, on_gpu)
    )
    # Adam turns a gradient within rounding of zero into a whole step either way, so the norm is compared.
    assert np.linalg.norm(gpu_step - cpu_step) < 0.05 * np.linalg.norm(cpu_step)
    cpu_loss, gpu_loss = (read(newest_checkpoint(out))["loop"]["learner"]["loss"] for out in ("cpu", "gpu"))
    assert gpu_loss == pytest.approx(cpu_loss, rel=5e-3) and cpu_loss[1] >= 4


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_bit_for_bit(gpu, quick_start, name):
    train(name, gpu, 40, "whole")
    train(name, gpu, 34, "parts")
    chainerdqn.resume("parts", steps=40, quiet=True)
    assert_same_run("whole", "parts")


@pytest.mark.parametrize("name", ["mlp", "rainbow"])
def test_a_run_moves_to_the_cpu_and_back(gpu, quick_start, name):
    train(name, gpu, 32, "run", eval_every=30, eval_episodes=1)
    shutil.copytree("run", "copy")
    for device in ("cpu", gpu):
        chainerdqn.resume("run", device=device, quiet=True)
        # The final evaluation is played anew, and another device rounds its values otherwise.
        assert records("copy")[:-2] == records("run")[:-2]
        np.testing.assert_equal(*(read(newest_checkpoint(each))["loop"]["learner"] for each in ("copy", "run")))
        np.testing.assert_equal(arrays("copy/model.npz"), arrays("run/model.npz"))
    assert chainerdqn.resume("run", steps=36, device="cpu", quiet=True).steps == 36
    assert chainerdqn.resume("run", steps=40, device=gpu, quiet=True).steps == 40
    assert chainerdqn.evaluate("run", 1, device=gpu).scores == chainerdqn.evaluate("run", 1).scores


@pytest.mark.parametrize("slow", ["cpu", "cuda:0"])
def test_auto_takes_the_faster_device_and_a_resume_keeps_it(gpu, quick_start, monkeypatch, capsys, slow):
    # The clock is the test's own: it moves only in updates, and further in those of one device.
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    backpropagate = Learner._backpropagate

    def timed(learner, batch):
        clock.now += 5 if (learner.model.xp is np) == (slow == "cpu") else 1
        return backpropagate(learner, batch)

    monkeypatch.setattr("chainerdqn.agent.cuda.start.time", clock)
    monkeypatch.setattr(Learner, "_backpropagate", timed)
    # A graph would skip the clock.
    settings = REPLAY | {"hidden": 8, "kernels": False}
    run = chainerdqn.train("mlp", steps=30, out="run", **settings)
    fast = "cuda:0" if slow == "cpu" else "cpu"
    assert re.search(f"device: {fast}.* takes 1,000 ms there, and 5,000 ms on {slow}", capsys.readouterr().err)
    assert (run.model.xp is np) == (fast == "cpu")
    slow = fast
    assert (chainerdqn.resume("run", steps=40, quiet=True).model.xp is np) == (fast == "cpu")
    chainerdqn.train("mlp", steps=40, out="whole", device=fast, quiet=True, **settings)
    assert_same_run("whole", "run")
    assert (chainerdqn.resume("run", device="auto", quiet=True).model.xp is np) == (fast != "cpu")


def test_running_out_of_gpu_memory_loses_nothing(gpu, quick_start):
    import cupy

    class Greedy(chainerdqn.Callback):
        def on_step(self, run):
            if run.steps == 30:
                cupy.empty(2**46, np.uint8)

    with pytest.raises(chainerdqn.RunError, match="GPU is out of memory") as raised:
        train("mlp", gpu, 40, "run", callbacks=Greedy())
    assert "Saved at step 30" in raised.value.__notes__[0]
    chainerdqn.resume("run", quiet=True)
    train("mlp", gpu, 40, "whole")
    assert_same_run("whole", "run")


def test_the_apex_learner_agrees_with_the_cpu(gpu):
    def loss(device):
        settings = {"env": BEACON, "capacity": 100, "warmup": 16, "batch_size": 4, "envs": 1, "chunk_steps": 8}
        with (
            building("apex", epsilon=1, **settings) as (recipe, parts),
            working_on((place := select_device(device)).chainer),
        ):
            parts.device = place
            loop = direct_loop(recipe, parts)
            while loop.steps < 64:
                loop.advance(Limit(64, math.inf))
            return loop.statistics()["loss"]

    assert loss(gpu) == pytest.approx(loss("cpu"), rel=5e-3)


def test_apex_trains_and_resumes_on_the_gpu(gpu, monkeypatch, tmp_path):
    pytest.importorskip("ray")
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray keeps a token there
    small = flags({"env": BEACON, "capacity": 100, "warmup": 16, "batch-size": 4, "actors": 1, "chunk-steps": 2})
    for argv in (["train", "apex", "--out", "run", "--steps", "40", *small], ["resume", "run", "--steps", "80"]):
        subprocess.run([*COMMAND, *argv, "--device", gpu], check=True)
    assert read(newest_checkpoint("run"))["loop"]["updates_made"] >= 6
    assert chainerdqn.evaluate("run", 2, device=gpu).scores == chainerdqn.evaluate("run", 2).scores


def test_free_threads_share_the_gpu(gpu, quick_start):
    assert train("async", gpu, 24, "run", round_robin=False).steps == 24


@pytest.mark.parametrize("version", ["1.24.0", "2.0.2"])
def test_old_files_give_their_old_q_values(gpu, version):
    model = chainerdqn.load_model(LEGACY / f"convnet_chainer{version}.npz", device=gpu)
    with working_on(model.device):
        values = predict(model, legacy_screens(), None)
    assert_allclose(values, json.loads((LEGACY / f"q_chainer{version}.json").read_text())["q"], atol=1e-2)
    chainerdqn.save_model(model, "copy.npz")
    assert_equal(arrays_of(chainerdqn.load_model("copy.npz")), arrays(LEGACY / f"convnet_chainer{version}.npz"))


def test_the_legacy_agents_update_matches_chainer_1(gpu):
    agent, data = DQN(EpsilonGreedy(), 9, 8, device=gpu), arrays(LEGACY / "update_batch.npz")
    for network in (agent.q_func, agent.target_q_func):
        chainerdqn.load_model(LEGACY / "convnet_chainer1.24.0.npz", gpu, into=network)
    before, after = (data[name].reshape(-1, 3, 210, 160) for name in ("obs", "obs_next"))
    for transition in zip(before, data["act"], data["reward"], after, data["is_term"], strict=True):
        agent.stock_experience(*transition)
    agent.train()
    gradients = arrays(LEGACY / "update_grads_chainer1.24.0.npz")
    for name, parameter in agent.q_func.namedparams():
        assert_allclose(to_host(parameter.grad), gradients[name[1:]], atol=1e-3 * abs(gradients[name[1:]]).max())
    assert agent.target_q_func.device == agent.q_func.device and agent.get_action(before[0], False) in range(9)


@pytest.mark.parametrize("name", [name for name in RUNS if name not in ("curriculum", "pqn")])
def test_what_crosses_the_bus(gpu, quick_start, ledger, name):
    kind, settings = RUNS[name]
    greedy = {"epsilon_start": 0, "epsilon_end": 0, "random_warmup": False} if "warmup" in settings else {}
    greedy |= {"epsilon_drop": 1, "explore_steps": 0} if name == "mspacman" else {}
    recipe, device = RECIPES[kind](**settings | greedy), select_device(gpu)
    with working_on(device.chainer), built(recipe, device) as loop:
        while loop.steps < 50:
            if loop.steps == 32:
                ledger.synchronisations, ledger.uploads, updates = 0, [], loop.learner.optimizer.t
            loop.advance(Limit(math.inf, math.inf))
    updates = loop.learner.optimizer.t - updates
    action_batches = 18 // recipe.settings.get("envs", 1)
    assert updates >= 2
    # The targets were copied meanwhile, and that cost nothing.
    assert ledger.synchronisations == action_batches + updates * bool(recipe.settings.get("alpha", 0))
    # All else goes through pinned memory; only noise is drawn on the host during a pass.
    assert bool(ledger.uploads) == (name in ("rainbow", "iqn"))
    assert loop.learner.target.device == device.chainer
