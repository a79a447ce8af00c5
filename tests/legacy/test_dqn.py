import copy
import json

import ale_py
import chainer
import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from chainerdqn import load_model
from chainerdqn.legacy import DQN, EpsilonGreedy
from chainerdqn.networks.serialization import arrays_of

from ..support import LEGACY, StockConvNet, arrays, legacy_screens


def test_one_update_matches_chainer_1():
    agent, data = DQN(EpsilonGreedy(), 9, device="cpu"), arrays(LEGACY / "update_batch.npz")
    for network in (agent.q_func, agent.target_q_func):
        chainer.serializers.load_npz(LEGACY / "convnet_chainer1.24.0.npz", network)
    before, after = (data[name].reshape(-1, 3, 210, 160).astype(np.float32) for name in ("obs", "obs_next"))
    agent.q_func.cleargrads()
    loss = agent.forward(before, data["act"], data["reward"], after, data["is_term"])
    loss.backward()
    agent.optimizer.update()

    assert loss.item() == pytest.approx(json.loads((LEGACY / "update_chainer1.24.0.json").read_text())["loss"], 1e-5)
    gradients, weights = (arrays(LEGACY / f"update_{what}_chainer1.24.0.npz") for what in ("grads", "after"))
    for name, parameter in agent.q_func.namedparams():
        assert_allclose(parameter.grad, gradients[name[1:]], atol=1e-4 * abs(gradients[name[1:]]).max())
        assert_allclose(parameter.array, weights[name[1:]], atol=1e-6)


def old_style_training(dtype):
    gymnasium.register_envs(ale_py)
    with pytest.warns(DeprecationWarning, match="out of date"):
        env = gymnasium.make("MsPacman-v0")
    # The memory is no multiple of the batch, which the original could not take.
    agent = DQN(EpsilonGreedy(), env.action_space.n, 30, device="cpu")
    agent.n_batch, agent.strategy.n_search = 20, 60
    screen = env.reset(seed=0)[0].reshape([3, 210, 160]).astype(dtype)
    for _ in range(101):
        action = agent.get_action(screen)
        observation, reward, terminated, truncated, _ = env.step(action)
        following = observation.reshape([3, 210, 160]).astype(dtype)
        agent.stock_experience(screen, action, reward, following, terminated or truncated)
        agent.train()
        screen = following
    return agent


@pytest.mark.filterwarnings("ignore:to_cpu is deprecated")
def test_old_code_trains_and_saves_alike_on_floats_and_bytes():
    agent = old_style_training(np.float32)
    assert (agent.step, len(agent.memory), agent.optimizer.t, agent.strategy.epsilon) == (101, 30, 4, 0.999)
    assert_equal(arrays_of(agent.target_q_func), arrays_of(agent.q_func))
    assert_equal(arrays_of(old_style_training(np.uint8).q_func), arrays_of(agent.q_func))

    model = copy.deepcopy(agent.q_func)
    model.to_cpu()
    chainer.serializers.save_npz("saved.npz", model)
    screen = legacy_screens()[0].astype(np.float32)
    assert agent.get_action(screen, False) == load_model("saved.npz", into=StockConvNet(9))(screen[None]).array.argmax()


def test_the_first_target_equals_the_network():
    agent = DQN(EpsilonGreedy(), 9, device="cpu")
    assert_equal(arrays_of(agent.target_q_func), arrays_of(agent.q_func))


def test_epsilon_stops_at_its_minimum():
    strategy = EpsilonGreedy()
    for _ in range(1005):
        strategy.forward_step(1001)
    assert strategy.epsilon == 0


def test_memory_is_a_deque_of_whatever_was_stocked():
    agent, rng = DQN(EpsilonGreedy(), 9, 5, device="cpu"), np.random.default_rng(0)
    # No transition continues the one before, and the last ones do not fit in bytes.
    screens = rng.integers(0, 256, (8, 2, 3, 4, 4)).astype(np.float32)
    screens[6:] /= 255
    stocked = [(pair[0], index, float(index), pair[1], index == 4) for index, pair in enumerate(screens)]
    for transition in stocked:
        agent.stock_experience(*transition)
    assert_equal(list(agent.memory), stocked[-5:])
