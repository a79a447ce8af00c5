import pytest

from chainerdqn.envs.rewards import REWARDS

signs = pytest.mark.parametrize("sign", [1, -1])


@signs
@pytest.mark.parametrize("name", ["clip", "root", "power"])
def test_small_rewards_are_clipped(sign, name):
    assert [sign * REWARDS[name](sign * reward) for reward in (0, 0.25, 1, 8)] == [0, 0.25, 1, 1]


@signs
@pytest.mark.parametrize(("name", "reward", "learnt"), [("clip", 99, 1), ("root", 99, 4.5), ("power", 128, 8)])
def test_large_rewards_shrink(sign, name, reward, learnt):
    assert REWARDS[name](sign * reward) == pytest.approx(sign * learnt)
