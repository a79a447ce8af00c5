import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import chainerdqn
from chainerdqn import RunError
from chainerdqn.envs import trial
from chainerdqn.envs.atari.game import AtariProtocol
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.envs.spec import EnvSpec

from ..support import IS_WINDOWS, ROOT, assert_same_run, wait_for
from .support import SHORT, Clock


@pytest.fixture(autouse=True)
def _children_find_these_tests(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def batch_of(maker, count, processes):
    return contextlib.closing(maker.batch(maker.signature(), np.random.default_rng(0).spawn(count), 0, processes))


@pytest.mark.parametrize(
    "spec", [EnvSpec(id="Pong", atari=AtariProtocol(sticky=0.25)), EnvSpec(id="chainerdqn/Room-v0", goals="corners")]
)
def test_environments_in_children_give_the_same_records(spec):
    with batch_of(EnvMaker(spec), 3, 0) as here, batch_of(EnvMaker(spec), 3, 2) as away:
        for actions in np.random.default_rng(0).integers(4, size=(30, 3)):
            np.testing.assert_equal(away.begin(), here.begin())
            here.send(actions)
            away.send(actions)
            np.testing.assert_equal(away.receive(), here.receive())


def test_a_run_is_the_same_however_its_environments_are_spread(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Clock-v0", gymnasium.envs.registration.EnvSpec("Clock-v0", Clock))
    settings = SHORT | {"env": "Clock-v0", "envs": 3}
    chainerdqn.train("mlp", steps=80, out="here", **settings)
    chainerdqn.train("mlp", steps=41, out="away", env_processes=2, **settings)
    chainerdqn.resume("away", steps=80, quiet=True)
    assert_same_run("here", "away")


class Large(gymnasium.Env):
    """A round of these is far more than a pipe holds. It prints, reads its input, and fails on action 2."""

    observation_space, action_space = gymnasium.spaces.Box(0, np.inf, (3000,)), gymnasium.spaces.Discrete(3)

    def reset(self, **options):
        os.write(1, b"")
        print("é", end=sys.stdin.read())
        return np.zeros(3000), {}

    def step(self, action):
        return np.full(3000, os.getpid()), 1 / (2 - action), False, False, {}


def test_requests_that_are_given_up_never_stall_and_output_and_failures_come_through(capsys, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/nowhere")
    with batch_of(EnvMaker(EnvSpec(), Large), 256, 1) as envs:
        envs.begin()
        assert capsys.readouterr().out == "é" * 256
        for _ in range(3):
            envs.send(np.zeros(256, int))
        assert os.getpid() not in envs.receive()["next_frame"]
        envs.send(np.full(256, 2))
        with pytest.raises(RunError, match=r"ZeroDivisionError in step at .*:\d+"):
            envs.receive()
        envs.send(np.zeros(256, int))


SLEEP = [sys.executable, "-S", "-c", "import time; time.sleep(100)"]
# On Windows, a process that is killed ends with a status of its killer's choice.
KILL, KILLED = (9, 9) if IS_WINDOWS else (signal.SIGKILL, -9)


class Host(Clock):
    """Starts a simulator at its first reset in a child, keeps a log open, and takes its time to close."""

    log, _steps_here = None, 0

    def __init__(self, parent, trouble=None):
        super().__init__(None)
        self._is_child, self._trouble, self._simulator = os.getpid() != parent, trouble, None

    def reset(self, **options):
        if self._is_child and not self._simulator:
            self._simulator = subprocess.Popen(SLEEP)
            context = multiprocessing.get_context("spawn" if IS_WINDOWS else "fork")
            forked = context.Process(target=time.sleep, args=[100], daemon=True)
            forked.start()
            Host.log = Host.log or Path("log").open("a")  # noqa: SIM115
            Host.log.write("text")
            with Path("pids").open("a") as pids:
                print(os.getpid(), self._simulator.pid, forked.pid, file=pids)
            self._forked = forked
        return super().reset(**options)

    def step(self, action):
        self._steps_here += self._is_child
        if self._steps_here > trial.STEPS and self._trouble == "exits":
            sys.exit(3)
        if self._steps_here > trial.STEPS and self._trouble == "killed":
            os.kill(os.getpid(), KILL)
        if self._is_child and self._trouble == "stuck":
            Path("stuck").touch()
            time.sleep(1000)
        return super().step(action)

    def close(self):
        if self._simulator:
            time.sleep(0.3)
            self._simulator.terminate()
            self._forked.terminate()
            self._forked.join()
            with Path("closed").open("a") as closed:
                print(self._simulator.wait(), self._forked.exitcode, file=closed)


def still_running():
    def runs(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    return [pid for pid in map(int, Path("pids").read_text().split()) if runs(pid)]


def assert_all_end():
    deadline = time.monotonic() + 60
    while still_running():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_simulators_logs_and_slow_closes_are_as_in_one_process():
    chainerdqn.train("mlp", env=lambda parent=os.getpid(): Host(parent), envs=3, env_processes=1, steps=20, **SHORT)  # noqa: B008
    statuses = [str(1 if IS_WINDOWS else -signal.SIGTERM), str(-signal.SIGTERM)]
    assert Path("closed").read_text().split() == statuses * 4  # the trial has a child too
    assert Path("log").read_text() == "text" * 4 and not still_running()


@pytest.mark.parametrize(("trouble", "words"), [("killed", f"with status {KILLED}"), ("exits", "raised SystemExit")])
def test_a_child_that_ends_is_noticed_and_leaves_nothing_behind(trouble, words):
    parent = os.getpid()
    with pytest.raises(RunError, match=f"{words}.*saved at step {trial.STEPS}"):
        chainerdqn.train("mlp", env=lambda: Host(parent, trouble), env_processes=1, **SHORT)
    assert_all_end()


def test_a_stuck_child_does_not_keep_its_batch_from_closing(monkeypatch):
    parent = os.getpid()
    with batch_of(EnvMaker(EnvSpec(), lambda: Host(parent, "stuck")), 1, 1) as envs:
        envs.begin()
        envs.send(np.zeros(1, int))
        monkeypatch.setattr("chainerdqn.envs.process.PATIENCE_SECONDS", 0.2 - 2 * envs._slowest)
    assert_all_end()


STUCK = """
import os, chainerdqn
from tests.envs.test_process import Host
parent = os.getpid()
chainerdqn.train("mlp", env=lambda: Host(parent, "stuck"), env_processes=1, **{settings})
"""


def test_a_stuck_child_does_not_outlive_a_killed_run():
    program = STUCK.format(settings=SHORT)
    with subprocess.Popen([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": str(ROOT)}) as run:
        wait_for(Path("stuck").exists, run)
        run.kill()
    assert_all_end()
