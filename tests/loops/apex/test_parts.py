import math

import chainer
import numpy as np
import pytest

from chainerdqn.loops.apex.collector import initial_priorities
from chainerdqn.loops.base import Limit

from ...support import building
from ...training.test_own_parts import squared
from .counting import SETTINGS, Counting, assert_sound
from .direct import direct_loop


def test_initial_priorities_by_hand():
    values = np.float32([[1, 0], [2, 4], [8, 0], [3, 16], [32, 0]])[:, None]
    column = lambda *items: np.array(items)[:, None]  # noqa: E731
    steps = {"action": column(1, 0, 0, 0), "reward": column(1, 2, 3, 4), "stops": column(0, 0, 1, 0) > 0}
    steps["truncated"] = column(0, 0, 0, 0) > 0
    expected = [1 + 2 / 2 + 8 / 4 - 0, 2 + 3 / 2 - 2, 8 - 3, 4 + 32 / 2 - 3]
    assert initial_priorities(values, steps, 0.5, 2)[:, 0].tolist() == expected
    cut = steps | {"truncated": column(1, 0, 0, 0) > 0}
    assert initial_priorities(values, cut, 0.5, 2)[0, 0] == 1 + 1 / 2


@pytest.mark.parametrize(("slowness", "ratio"), [(1, 40), (50, 20)])
def test_the_ratio_is_held_whichever_side_is_slower(slowness, ratio):
    with building("apex", {"env": Counting}, **SETTINGS) as parts:
        loop, episodes = direct_loop(*parts, slowness), []
    while loop.steps < 3001:
        episodes += loop.advance(Limit(3001, math.inf))
        learnable, updates = max(loop.steps - 200, 0), loop.learner.optimizer.t
        assert 20 * updates <= learnable <= 40 * (updates + 1) + 64
    assert learnable / updates == pytest.approx(ratio, 0.05)
    assert_sound(loop.buffer, 3001)
    assert {(each["actor"], each["epsilon"]) for each in episodes} == {(0, 0.4), (1, 0.4**8)}
    assert all(each["score"] == math.comb(each["length"] + 1, 2) for each in episodes)


def test_the_users_explorer_acts_and_their_loss_and_optimizer_learn():
    optimizer = chainer.optimizers.SGD(1e-9)
    own = {"env": Counting, "loss": squared, "explorer": lambda q, step, rng: [2] * len(q), "optimizer": optimizer}
    with building("apex", own, **SETTINGS | {"capacity": 500}) as parts:
        loop = direct_loop(*parts)
    while loop.steps < 400:
        loop.advance(Limit(400, math.inf))
    assert set(loop.buffer.sample(100).actions) == {2} and optimizer.t > 0
