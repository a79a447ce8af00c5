"""Games of two players, from `train` to a match against a person."""

import functools
import json
from typing import ClassVar

import numpy as np
import pytest
from gymnasium import spaces

import chainerdqn
from chainerdqn import InputError
from chainerdqn.envs.players import TwoPlayers
from chainerdqn.evaluation.matches import board

from ..support import SHORT_RUNS, SMALL, assert_same_run

pettingzoo = pytest.importorskip("pettingzoo")
SHORT = SHORT_RUNS["general"] | {"steps": 90}


class Stones(pettingzoo.AECEnv):
    """Take one stone or two, and win with the last. Whoever leaves exactly three moves again."""

    metadata: ClassVar = {"name": "stones"}

    def __init__(self, players=2, loss=-1):
        self.possible_agents, self.loss = [f"p{number}" for number in range(players)], loss

    def observation_space(self, agent):
        return spaces.Discrete(9)

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = self.possible_agents[:], "p0"
        self.stones = int(np.random.default_rng(seed).integers(1, 9))
        self.terminations = self.truncations = self.rewards = dict.fromkeys(self.agents, False)
        self.infos = {agent: {"action_mask": np.array([1, self.stones > 1])} for agent in self.agents}

    def observe(self, agent):
        return self.stones

    def step(self, action):
        assert 1 <= action <= self.stones
        self.stones -= action
        self.infos = {agent: {"action_mask": np.array([1, self.stones > 1])} for agent in self.agents}
        if not self.stones:
            self.rewards = {agent: 1 if agent == self.agent_selection else self.loss for agent in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)
        if self.stones != 3:
            self.agent_selection = "p1" if self.agent_selection == "p0" else "p0"


@functools.cache
def worth(stones, taken):
    left = stones - taken
    best = max((worth(left, each) for each in (1, 2) if each <= left), default=None)
    return 1 if best is None else best if left == 3 else -best


def perfect(stones):
    return max((each for each in (1, 2) if each <= stones), key=lambda each: worth(stones, each))


def test_values_change_sign_only_where_the_turn_passes():
    settings = {"hidden": 32, "batch_size": 32, "update_every": 4, "target_every": 64, "learning_rate": 5e-3}
    run = chainerdqn.train(env=Stones, steps=3000, munchausen=None, gamma=1, **SMALL | settings)
    values = run.model(np.eye(9, dtype="f")[2:]).array
    np.testing.assert_allclose(values, [[worth(stones, 1), worth(stones, 2)] for stones in range(2, 9)], atol=0.3)
    policy = chainerdqn.load_agent(run).policy()
    assert [policy(stones, {"action_mask": [1, 1]}) for stones in (2, 5)] == [perfect(2), perfect(5)]
    # Each game is won by one who is dealt a won position, so both sides must have been played.
    result = chainerdqn.evaluate(run, 40, env=Stones, opponent=perfect)
    assert result.wins > 10 < result.losses and result.wins + result.losses == 40
    assert chainerdqn.evaluate(run, 40, env=Stones).wins > result.wins
    with pytest.raises(InputError, match="the opponent chose 3, which is not allowed"):
        chainerdqn.evaluate(run, env=Stones, opponent=lambda stones: 3)


class Heap(Stones):
    """A long game for high stakes."""

    def observation_space(self, agent):
        return spaces.Discrete(41)

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.stones = 40

    def step(self, action):
        super().step(action)
        self.rewards = {agent: 100 * reward for agent, reward in self.rewards.items()}


def test_a_long_game_explores_at_a_temperature_in_the_unit_of_its_rewards():
    run = chainerdqn.train(env=Heap, steps=200, hidden=8, batch_size=8, eval_every=0, quiet=True, device="cpu")
    settings = (run.folder / "config.json").read_text()
    assert '"exploration": "boltzmann"' in settings and '"epsilon_end": 15.0' in settings


class Stop(chainerdqn.Callback):
    def on_step(self, run):
        if run.steps == 51:
            run.stop()


def test_a_game_by_name_resumes_exactly_and_is_matched_against_its_past(cli, monkeypatch):
    settings = SHORT | {"env": "tictactoe_v3", "eval_every": 45, "eval_episodes": 4}
    run = chainerdqn.train("general", out="whole", **settings)
    chainerdqn.train("general", out="parted", callbacks=Stop(), **settings)
    chainerdqn.resume("parted", callbacks=Stop(), quiet=True)
    assert_same_run("whole", "parted")
    assert run.model.observation_shape == (2, 3, 3)
    assert sum(run.final.results) == sum(run.final.earlier) == 4
    assert "Against the best of its earlier versions, it won" in str(run.final)

    result = json.loads(cli("eval", "whole", "--opponent", "whole/best.npz", "--episodes", 6, "--json").out)
    assert result["wins"] + result["draws"] + result["losses"] == 6
    assert result["wins"] - result["losses"] == sum(result["scores"])

    typed = iter(["x", *"012345678" * 5])
    monkeypatch.setattr("builtins.input", lambda prompt: next(typed))
    shown = cli("play", "whole", "--opponent", "human").out
    assert shown.startswith("0 1 2\n3 4 5\n6 7 8\n'x' is not one of those.\nThe agent plays")
    assert "\nX " in shown and ("win" in shown or "draw" in shown)

    game = pettingzoo.make("aec", "classic/tictactoe-v3")
    game.reset()
    game.step(4)
    assert chainerdqn.load_agent("whole").policy()(game.last()[0]) != 4
    pytest.importorskip("onnxruntime")
    assert chainerdqn.export_onnx("whole", "game.onnx", raw=True).exists()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"env": functools.partial(Stones, 3)}, "has 3 players"),
        ({"env": functools.partial(Stones, loss=0)}, "gave its player 1 and the other 0, so the game is not zero-sum"),
        ({"env": "rps"}, "move at the same time"),
        ({"env": lambda: pettingzoo.make("parallel", "classic/rps-v2")}, "move at the same time"),
        ({"env": Stones, "recipe": "mlp"}, "cannot learn a game of two players"),
        ({"env": Stones, "stack": 2}, "cannot remember"),
        ({"env": Stones, "trace_decay": None}, "add up both players' rewards"),
    ],
)
def test_what_self_play_cannot_learn_is_refused(given, words):
    with pytest.raises(InputError, match=words):
        chainerdqn.train(steps=64, **SMALL, **given)


def test_a_board_that_the_game_prints_is_shown_once(capsys):
    class Printing(Stones):
        metadata: ClassVar = {"render_modes": ["ansi"]}

        def render(self):
            print("|||")

    assert board(TwoPlayers(Printing()), 3, None) == "|||" and not capsys.readouterr().out


def test_a_task_for_one_has_no_opponent():
    run = chainerdqn.train("general", **SHORT)
    with pytest.raises(InputError, match="no game of two players"):
        chainerdqn.evaluate(run, opponent="random")
