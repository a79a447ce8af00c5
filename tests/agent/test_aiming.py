from pathlib import Path

import chainer.functions as F
import gymnasium
import numpy as np
import pytest

import chainerdqn
from chainerdqn.agent.aiming import aim
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.recipes import quick


class Walkers(gymnasium.Env):
    """Two dots that walk on a torus. The joystick moves the dimmer one."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places, self.steps = self.np_random.integers(16, size=(2, 2)), 0
        return self.frame(), {}

    def step(self, action):
        moves = np.array([divmod(action, 3), self.np_random.integers(3, size=2)]) - 1
        self.places, self.steps = (self.places + moves) % 16, self.steps + 1
        return self.frame(), 0.0, False, self.steps == 50, {}

    def frame(self):
        frame = np.zeros((16, 16), np.uint8)
        frame[tuple(self.places.T)] = 30, 60
        return frame


def view_of_the_player(torso, game):
    """The mean share of the gaze that is within three pixels of the player."""
    shares = []
    for seed in range(45):
        maps = torso._layer(0, np.array([[game.reset(seed=seed)[0], game.step(seed % 9)[0]]]))
        scores = torso.fovea.SHARPNESS * F.convolution_2d(maps, torso.fovea.W, pad=1)
        is_near = (abs(np.indices((16, 16)) - game.places[0, :, None, None]) <= 3).all(axis=0)
        shares.append(F.softmax(scores.reshape(1, -1)).array[0, is_near.ravel()].sum())
    return np.mean(shares)


@pytest.mark.parametrize("channel_norm", [False, True])
def test_the_gaze_comes_to_rest_on_what_the_actions_move(channel_norm):
    rng, convolutions = np.random.default_rng(0), ((16, 3, 1, 1), (4, 3, 3, 0))
    layers = {"scale": 1 / 16, "convolutions": convolutions, "fovea": (0, 1), "channel_norm": channel_norm}
    network = QNetwork(Layout(observation=(2, 16, 16), actions=9, **layers), rng)
    before = {name: each.array.copy() for name, each in network.namedparams()}
    assert view_of_the_player(network.conv_torso, Walkers()) < 0.2
    aim(network.conv_torso, Walkers(), 9, 2, 12000, rng)
    assert view_of_the_player(network.conv_torso, Walkers()) > 0.7
    changed = {name for name, each in network.namedparams() if not np.array_equal(each.array, before[name])}
    assert changed >= {"/fovea/W", "/conv/0/W"}
    assert all("/0/" in name or "fovea" in name for name in changed)
    assert all(each.update_rule is None for each in network.params())


def test_only_a_new_network_is_aimed(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(quick, "aim", lambda *arguments: calls.append(arguments[-2]))
    settings = {"env": "Pong", "steps": 100, "envs": 1, "env_processes": 0, "eval_every": 0, "quiet": True}
    run = chainerdqn.train("quick", out=tmp_path / "first", **settings)
    chainerdqn.resume(run, steps=120, quiet=True)
    chainerdqn.train("quick", out=tmp_path / "second", init=run.folder / "model.npz", **settings)
    chainerdqn.train("quick", out=tmp_path / "third", fovea=False, **settings)
    assert calls == [6]


@pytest.mark.parametrize("quiet", [False, True])
def test_the_wait_for_the_aiming_is_announced(quiet, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(quick, "aim", interrupt)
    with pytest.raises(KeyboardInterrupt):
        chainerdqn.train("quick", env="Pong", out="run", quiet=quiet)
    assert ("from 24,000 random steps" in capsys.readouterr().err) != quiet
    assert not Path("run").exists()
