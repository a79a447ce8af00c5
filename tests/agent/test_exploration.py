import numpy as np
import pytest

from chainerdqn.agent.exploration import Boltzmann, EpsilonGreedy
from chainerdqn.agent.schedules import Exponential, Linear, Tanh

DRAWS = 40_000


def frequencies(explorer, values, level):
    batch = np.tile(np.array(values, np.float32), (DRAWS, 1))
    actions = explorer(level)(batch, 0, np.random.default_rng(0))
    return np.bincount(actions, minlength=len(values)) / DRAWS


def test_epsilon_greedy():
    assert frequencies(EpsilonGreedy, [0, 1, 0, 0], 0.4) == pytest.approx([0.1, 0.7, 0.1, 0.1], abs=0.01)


def test_boltzmann_follows_the_softmax():
    assert frequencies(Boltzmann, 2 * np.log([1, 3, 6]), 2.0) == pytest.approx([0.1, 0.3, 0.6], abs=0.01)


@pytest.mark.parametrize("temperature", [0.0, 1e-300, 1.0])
def test_boltzmann_does_not_overflow(temperature):
    assert frequencies(Boltzmann, [-3e38, 3e38, 1e30], temperature).tolist() == [0, 1, 0]


@pytest.mark.parametrize("shape", [Linear, Tanh])
def test_schedules_meet_their_ends_and_stay(shape):
    schedule = shape(1.0, 0.2, 100, delay=10)
    assert [schedule(step) for step in (0, 10, 60, 110, 10**9)] == pytest.approx([1, 1, 0.6, 0.2, 0.2])
    assert all(schedule(step) > schedule(step + 1) for step in range(10, 110))


def test_tanh_restarts_by_period():
    schedule = Tanh(1.0, 0.2, 100)
    early = schedule(20)
    assert early > Linear(1.0, 0.2, 100)(20)
    assert early == Tanh(1.0, 0.2, 100, period=300)(620)


def test_exponential():
    assert [Exponential(0.5, 0.1, 0.5)(step) for step in (0, 2, 10**9)] == [0.5, 0.125, 0.1]
