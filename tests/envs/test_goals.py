import numpy as np

from chainerdqn.envs import Goal, GoalWrapper
from chainerdqn.envs.atari.game import AtariProtocol
from chainerdqn.envs.grid import Grid
from chainerdqn.envs.maker import make_env
from chainerdqn.envs.spec import EnvSpec

from .montezuma_route import ROUTE


def test_goals_come_in_order_and_patience_runs_out():
    goals = [Goal("top", lambda grid: grid.position[0] == 0), Goal("nowhere", lambda grid: False)]
    env = GoalWrapper(Grid(), goals, patience=3)
    assert env.reset(seed=0)[0]["goal"].tolist() == [1, 0]
    env.unwrapped.position = (1, 1)
    steps = [env.step(0) for _ in range(4)]
    assert steps[0][0]["goal"].tolist() == [0, 1]
    assert [step[1:4] for step in steps] == [(1, False, False), (0, False, False), (0, False, False), (0, False, True)]


def play(route):
    env = make_env(EnvSpec(id="MontezumaRevenge", goals="montezuma", atari=AtariProtocol(noops=0)))
    env.reset(seed=0)
    events = []
    for action in np.repeat(*zip(*route, strict=True)):
        _, reward, terminated, _, info = env.step(env.unwrapped.action_names.index(action))
        if reward:
            events.append((reward, info["extrinsic_reward"], terminated))
        if terminated:
            break
    return events


def test_a_route_through_montezumas_first_room_reaches_the_four_goals():
    # The game itself pays 100 for the key and 300 for the door.
    assert play(ROUTE) == [(1, 0, False), (1, 100, False), (1, 0, False), (1, 300, True)]


def test_falling_is_death():
    assert play([("RIGHT", 40)]) == [(-1, 0, True)]
