import pytest

from chainerdqn.loops.recording import REWARDS


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("reward", "clipped", "rooted"),
    [(0, 0, 0), (0.25, 0.25, 0.25), (1, 1, 1), (8, 1, 1), (15, 1, 1.5), (1599, 1, 19.5)],
)
def test_small_rewards_count_in_full_and_large_ones_less(sign, reward, clipped, rooted):
    assert REWARDS["clip"](sign * reward) == sign * clipped
    assert REWARDS["root"](sign * reward) == sign * rooted
