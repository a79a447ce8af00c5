"""What a run says of its final model."""

import shlex

import gymnasium
import numpy as np
import pytest

import chainerdqn

from .known import Coins, Table, always
from .test_scores import Rotation, train


@pytest.mark.parametrize(
    ("chances", "action", "findings"),
    [((0, 1), 1, []), ((0, 1), 0, ["worse than random"]), ((0.5, 0.5), 0, ["no better than random"])],
)
def test_the_agent_is_set_beside_random_play(chances, action, findings):
    run = train(always(action), lambda: Coins(chances), 3000, 10**6)
    assert run.final.findings == findings
    assert all(f"The agent is {each} play" in str(run.final) and each in str(run) for each in findings)


def test_a_task_that_never_paid_is_named_as_the_cause():
    run = chainerdqn.train("mlp", env="MountainCar-v0", steps=1000, warmup=900, hidden=8, quiet=True)
    assert run.final.findings[0] == "no better than random" and "Every game had the same score" in str(run.final)


def test_the_advice_is_a_command_that_works(cli):
    said = cli("train", "mlp", "--env", "MountainCar-v0", "--steps", 10, "--out", "my run")
    command = shlex.split(said.err.partition("To go on: ")[2].splitlines()[0])
    assert "no better than random" in said.out and "20 steps" in cli(*command[1:]).out


class Ring(gymnasium.Env):
    """Action 0 stays, 1 goes back and forth, and 2 goes on. The end pays 1, and every step costs `cost`."""

    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(3)

    def __init__(self, cost=0.0, prize=1.0):
        self.cost, self.prize = cost, prize

    def reset(self, **options):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place = [self.place, self.place ^ 1, self.place + 1][action]
        return self.place, self.prize * (self.place == 3) - self.cost, self.place == 3, False, {}


@pytest.mark.parametrize("cost", [0, 0.1])
@pytest.mark.parametrize("action", [0, 1, 2])
def test_going_round_in_circles_is_being_stuck(action, cost):
    run = train(Table(np.eye(3)[[action] * 4]), lambda: Ring(cost), 800, 10**6, max_steps=30)
    assert ("stuck" in run.final.findings) == ("The agent is stuck" in str(run.final)) == (action < 2)
    assert records_stuck(run) == (run.final.games if action < 2 else None)


def records_stuck(run):
    return run.metrics[-1].get("stuck")


def test_standing_still_is_no_fault_where_it_is_the_best_play():
    run = train(Table(np.eye(3)[[0] * 4]), lambda: Ring(prize=-1), 3000, 10**6, max_steps=30)
    assert records_stuck(run) and not run.final.findings


@pytest.mark.parametrize(
    ("actions", "findings"),
    [([0, 0, 0, 1, 1], ["still improving"]), ([1] * 5, []), ([1, 1, 0, 0, 0], ["worse than random", "past its best"])],
)
def test_the_course_of_the_run_is_told(actions, findings):
    # The model changes after an evaluation here, so that the fourth one still sees the old one.
    rotation = Rotation(actions, 800)
    run = train(always(actions[0]), lambda: Coins((0.05, 0.9)), 4000, 799, callbacks=rotation)
    assert run.final.findings == findings
    if "still improving" in findings:
        assert "chainerdqn.resume('run', steps=8000, env=..., model=..., callbacks=...)" in str(run.final)


@pytest.mark.parametrize(("steps", "findings"), [(320, []), (40, ["too few games to tell"])])
def test_two_games_beat_random_play_only_if_the_first_episodes_back_it_up(steps, findings):
    class Paid(Coins):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action), *rest

    run = train(always(1), lambda: Paid(length=20), steps, 10**6, envs=1, epsilon_end=1)
    assert (run.final.games, run.final.random.games, run.final.findings) == (2, 2, findings)
