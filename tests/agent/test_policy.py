import itertools
import json

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from chainerdqn.agent.exploration import Detours
from chainerdqn.agent.policy import random_policy
from chainerdqn.agent.rewards import REWARDS
from chainerdqn.envs.encoding import Encoding
from chainerdqn.envs.signature import Signature

# Among so many actions, each detour has one of its own, and none is the chosen one.
ACTIONS, CHOSEN = 2**62, -1


def play(detours, envs, steps, rng):
    return np.array([detours.apply(np.full(envs, CHOSEN), rng) for _ in range(steps)])


def test_later_envs_stray_less_and_lengths_follow_the_zeta_distribution():
    actions = play(Detours(0.5, 3, ACTIONS), 3, 20_000, np.random.default_rng(0))
    lengths = [[len(list(run)) for held, run in itertools.groupby(env) if held != CHOSEN] for env in actions.T]
    starts, free_steps = np.array([len(each) for each in lengths]), (actions == CHOSEN).sum(axis=0)
    assert starts / (starts + free_steps) == pytest.approx([0.5, 0.5 * 0.05**0.5, 0.5 * 0.05], rel=0.1)
    shares = np.bincount(lengths[0]) / len(lengths[0])
    assert shares[1:4] == pytest.approx(6 / (np.pi * np.arange(1, 4)) ** 2, abs=0.02)
    assert max(lengths[0]) == 32


def test_a_detour_goes_on_after_a_restore():
    first, second, rng = Detours(1, 50, ACTIONS), Detours(1, 50, ACTIONS), np.random.default_rng(0)
    play(first, 50, 10, rng)
    assert any(first.get_state()["steps_left"])
    second.set_state(json.loads(json.dumps(first.get_state())))
    np.testing.assert_array_equal(*(play(each, 50, 10, np.random.default_rng(1)) for each in (first, second)))


@pytest.mark.parametrize("state", [{"held": [4, 0]}, {"held": [0, 0, 0]}, {"steps_left": [-1, 0]}])
def test_refuses_an_impossible_state(state):
    detours = Detours(0.1, 2, 4)
    with pytest.raises(ValueError):
        detours.set_state(detours.get_state() | state)


def test_random_actions_are_uniform_among_the_allowed():
    signature = Signature(encoding=Encoding.of(Discrete(2)), actions=4, has_masks=True)
    policy = random_policy(signature, 2000, np.random.default_rng(0))
    policy.seen.context["mask"][:] = False, True, True, False
    assert np.bincount(policy.act(0), minlength=4).tolist() == pytest.approx([0, 1000, 1000, 0], rel=0.08)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("name", "large", "learnt"), [("clip", 99, 1), ("root", 99, 4.5), ("power", 128, 8)])
def test_small_rewards_are_clipped_and_large_ones_shrink(sign, name, large, learnt):
    assert sign * REWARDS[name](sign * np.array([0, 0.25, 1, 8, large])) == pytest.approx([0, 0.25, 1, 1, learnt])
