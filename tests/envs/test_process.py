import contextlib
import os

import gymnasium
import numpy as np
import pytest

import chainerdqn
from chainerdqn import InputError, RunError
from chainerdqn.envs.atari.game import AtariProtocol
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.envs.process import MOST_ROWS, EnvProcess
from chainerdqn.envs.spec import EnvSpec

from ..support import ROOT, assert_same_run
from .support import SHORT, Clock

pytestmark = pytest.mark.usefixtures("no_curve")


@pytest.fixture(autouse=True)
def _children_find_these_tests(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


@pytest.mark.parametrize(
    "spec", [EnvSpec(id="Pong", atari=AtariProtocol(sticky=0.25)), EnvSpec(id="chainerdqn/Room-v0", goals="corners")]
)
def test_a_remote_environment_is_the_same_environment(spec):
    maker = EnvMaker(spec)
    local = spec.reader(maker())
    with contextlib.closing(EnvProcess(maker, local.env, 1)) as process:
        (remote,) = process.readers
        np.testing.assert_equal(remote.reset(3), local.reset(3))
        for action in [2, 3, 3, 2] * 5:
            np.testing.assert_equal(remote.step(action), local.step(action))


def test_a_run_is_the_same_however_its_environments_are_spread(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Clock-v0", gymnasium.envs.registration.EnvSpec("Clock-v0", Clock))
    settings = SHORT | {"env": "Clock-v0", "envs": 3}
    chainerdqn.train("mlp", steps=80, out="here", **settings)
    chainerdqn.train("mlp", steps=41, out="away", env_processes=2, **settings)
    chainerdqn.resume("away", steps=80, quiet=True)
    assert_same_run("here", "away")


def test_unread_requests_never_stall_and_a_failure_in_the_child_is_named():
    class Endless(gymnasium.Env):
        observation_space, action_space, steps = gymnasium.spaces.Box(0, np.inf, (3000,)), Clock.action_space, 0

        def step(self, action):
            self.steps += 1
            return np.full(3000, self.steps), 1 / (6 - action), False, False, {"lives": os.getpid()}

    with contextlib.closing(EnvProcess(EnvMaker(EnvSpec(), Endless), Endless(), MOST_ROWS)) as process:
        for reader in process.readers * 3:
            reader.announce(0)
            reader.dispatch()
        outcomes = [reader.step(0) for reader in process.readers]
        assert all((outcome.frame == 3).all() and outcome.lives != os.getpid() for outcome in outcomes)
        with pytest.raises(RunError, match=r"ZeroDivisionError at .*:\d+"):
            process.readers[0].step(3)


def test_an_environment_that_cannot_be_sent_is_refused():
    env = Clock()
    env.pending = (step for step in range(3))
    with pytest.raises(InputError, match="pass a function"):
        chainerdqn.train("mlp", env=env, env_processes=1, **SHORT)
