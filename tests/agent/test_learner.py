import copy
import json

import chainer
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import chainerdqn
from chainerdqn import ops
from chainerdqn.agent.learner import Diverged, Learner
from chainerdqn.agent.objectives import CategoricalQLearning, QLearning
from chainerdqn.networks import Layout, QNetwork, as_network
from chainerdqn.networks.inference import predict
from chainerdqn.networks.serialization import arrays_of
from chainerdqn.replay import Batch

from ..support import LEGACY, arrays


def batch_of(observations, actions, returns, discounts, following, weights=None):
    weights = np.ones(len(actions)) if weights is None else weights
    returns, discounts, weights = (np.array(column, np.float32) for column in (returns, discounts, weights))
    return Batch(np.arange(len(actions)), observations, np.array(actions), returns, discounts, following, weights)


def learner_of(model, objective, optimizer=None):
    return Learner(model, optimizer or ops.Adam(), objective, np.random.default_rng(0))


def test_one_update_matches_chainer_1():
    data = arrays(LEGACY / "update_batch.npz")
    before, after = (data[name].reshape(-1, 3, 210, 160) for name in ("obs", "obs_next"))
    model = chainerdqn.load_model(LEGACY / "convnet_chainer1.24.0.npz")
    learner = learner_of(model, QLearning(mean_over_actions=True))
    learner.update(batch_of(before, data["act"], data["reward"], 0.99 * ~data["is_term"], after))

    assert learner.mean_loss() == pytest.approx(
        json.loads((LEGACY / "update_chainer1.24.0.json").read_text())["loss"], 1e-5
    )
    gradients, weights = (arrays(LEGACY / f"update_{what}_chainer1.24.0.npz") for what in ("grads", "after"))
    for name, parameter in model.namedparams():
        expected = gradients[name[1:]]
        assert_allclose(parameter.grad, expected, atol=1e-4 * abs(expected).max())
        assert_allclose(parameter.array, weights[name[1:]], atol=1e-6)


def table(values):
    """A network whose Q-values are `values` whatever it sees."""
    network = QNetwork(Layout(observation=(1,), actions=len(values)))
    network.head.advantage[0].W.array[...], network.head.advantage[0].b.array[...] = 0, values
    return network


@pytest.mark.parametrize(("double", "error"), [(False, 1 + 0.5 * 8 - 2), (True, 1 + 0.5 * 4 - 2)])
def test_double_q_lets_the_online_network_choose(double, error):
    learner = learner_of(table([2, 1]), QLearning(double))
    learner.target = table([4, 8])
    x = np.zeros((1, 1), np.float32)
    assert learner.update(batch_of(x, [0], [1], [0.5], x)).tolist() == [error]


def test_importance_weights_scale_the_step():
    model, x = table([0, 0]), np.zeros((2, 1), np.float32)
    learner_of(model, QLearning(), chainer.optimizers.SGD(1)).update(batch_of(x, [0, 1], [1, 1], [0, 0], x, [1, 0.25]))
    assert model.head.advantage[0].b.array.tolist() == [1, 0.25]


def test_a_categorical_noisy_network_learns_a_distribution():
    layout = Layout(observation=(1,), actions=2, branch=16, dueling=True, noise=0.1, atoms=5, support=(-2, 2))
    model, x = QNetwork(layout, np.random.default_rng(0)), np.ones((3, 1), np.float32)
    learner = learner_of(model, CategoricalQLearning(), ops.Adam(0.01))
    for rate in np.linspace(0.01, 0, 400):
        learner.set_learning_rate(rate)
        learner.update(batch_of(x, [0, 0, 1], [2, -1, -1.5], [0, 0, 0], x))
    assert_allclose(predict(model, x[:1], None), [[0.5, -1.5]], atol=0.1)


def test_the_target_is_a_bare_copy_and_acting_leaves_batch_norm_alone():
    layout = Layout(observation=(1, 6, 6), actions=2, convolutions=((2, 3, 1, 0),), batch_norm=True)
    model, x = QNetwork(layout), np.random.default_rng(0).integers(0, 256, (4, 1, 6, 6), np.uint8)
    learner = learner_of(model, QLearning(double=True))
    learner.update(batch_of(x, [0] * 4, [1] * 4, [0] * 4, x))
    learner.copy_target()
    assert all(parameter.update_rule is None and parameter.grad is None for parameter in learner.target.params())
    predict(model, x, None)
    assert_equal(arrays_of(model), arrays_of(learner.target))
    learner.update(batch_of(x, [0] * 4, [1] * 4, [0] * 4, x))
    assert not np.array_equal(model.conv_torso.batch_norm[0].avg_mean, learner.target.conv_torso.batch_norm[0].avg_mean)


def test_a_non_finite_loss_changes_no_weight():
    model, x = table([1, 2]), np.zeros((1, 1), np.float32)
    with pytest.raises(Diverged):
        learner_of(model, QLearning()).update(batch_of(x, [0], [3e38], [0], x))
    assert model.head.advantage[0].b.array.tolist() == [1, 2]


class Regularized(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.body = chainer.Sequential(chainer.links.BatchNormalization(2), chainer.functions.dropout)
            self.last = chainer.links.Linear(2, 2)

    def __call__(self, x):  # as Chainer 1 had it, which bypasses link hooks
        return self.last(self.features(x))

    def features(self, x):
        return chainer.functions.dropout(self.body(x))


@pytest.mark.parametrize(
    "ask",
    [
        lambda target, x: target(x),
        lambda target, x: copy.deepcopy(target)(x),
        lambda target, x: as_network(target).q_values(x),
        lambda target, x: target.last(target.body[len(target.body) - 1](target.body[0](x))),
        lambda target, x: target.last(target.features(x)),
        lambda target, x: target.last(target.body(x)),
        lambda target, x: target["last"](next(iter(target.body))(x)),
    ],
)
def test_an_own_loss_gets_its_target_in_test_mode(ask):
    def loss(online, target, batch):
        answers.append(ask(target, batch.next_observations).array)
        assert chainer.config.train
        return chainer.functions.sum(online(batch.observations)), batch.returns

    answers, x = [], np.float32([[1, 5], [2, 9], [4, 4]])
    learner = learner_of(Regularized(), loss)
    expected, before = predict(learner.model, x), copy.deepcopy(arrays_of(learner.target))
    learner.update(batch_of(x, [0] * 3, [1] * 3, [0] * 3, x))
    assert_allclose(answers[0], expected, rtol=1e-5)
    assert_equal(arrays_of(learner.target), before)
