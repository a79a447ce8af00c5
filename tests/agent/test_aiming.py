import gymnasium
import numpy as np
import pytest

import chainerdqn
from chainerdqn.agent.aiming import aim
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.recipes import quick


class Walkers(gymnasium.Env):
    """Two dots on a ring of pixels each. Only the dimmer one obeys."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places, self.steps = self.np_random.integers(12, size=2), 0
        return self.frame(), {}

    def step(self, action):
        moves = np.array([action, self.np_random.integers(5)]) - 2
        self.places, self.steps = (self.places + moves) % 12, self.steps + 1
        return self.frame(), 0.0, False, self.steps == 50, {}

    def frame(self):
        frame = np.zeros((12, 12), np.uint8)
        frame[8, self.places[0]], frame[2, self.places[1]] = 30, 60
        return frame


def view_of_the_player(torso, game):
    """The gaze's share on the player's row or within two of it, after one step of each of some games."""
    stacks = np.array([[game.reset(seed=seed)[0], game.step(seed % 5)[0]] for seed in range(30)])
    maps = torso._layer(0, stacks).array
    # A channel that marks those rows, and that the gaze ignores, shows in the middle cell how much of it is there.
    rows = np.broadcast_to(np.isin(np.arange(12), range(6, 11))[:, None], (30, 1, 12, 12)).astype(np.float32)
    fovea, weights = torso.fovea, np.pad(torso.fovea.W.array, [(0, 0), (0, 1), (0, 0), (0, 0)])
    everywhere = np.ones((12, 1, 12), np.float32)
    given = np.concatenate([maps, rows], 1), weights, np.eye(12, dtype=np.float32)[:, None], everywhere / 12
    return chainerdqn.ops.fovea(*given, fovea.SHARPNESS).array[:, -1].mean()


@pytest.mark.parametrize("channel_norm", [False, True])
def test_the_gaze_comes_to_rest_on_what_the_actions_move(channel_norm):
    rng, convolutions = np.random.default_rng(0), ((16, 5, 1, 2), (4, 3, 3, 0))
    layers = {"scale": 1 / 16, "convolutions": convolutions, "fovea": (0, 1), "channel_norm": channel_norm}
    network = QNetwork(Layout(observation=(2, 12, 12), actions=5, **layers), rng)
    before = {name: each.array.copy() for name, each in network.namedparams()}
    assert view_of_the_player(network.conv_torso, Walkers()) == pytest.approx(5 / 12)
    aim(network.conv_torso, Walkers(), 5, 2, 9000, rng)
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
