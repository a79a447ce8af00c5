"""Quantile regression against the paper's formula, and against plain Q-learning where the two must agree."""

import chainer
import chainer.functions as F
import numpy as np
import pytest
from numpy.testing import assert_allclose

from chainerdqn import ops
from chainerdqn.agent.losses import MASK, NEXT_MASK, quantile_regression
from chainerdqn.agent.objectives import QLearning
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.replay import Batch


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@pytest.mark.parametrize("huber", [None, 0.1, 1.0])
@pytest.mark.parametrize("own_fractions", [False, True])
def test_the_loss_and_its_gradient_follow_the_formula(huber, own_fractions):
    rng = np.random.default_rng(0)
    quantiles, targets, actions = chainer.Variable(normal(rng, 3, 2, 4)), normal(rng, 3, 5), np.array([1, 0, 1])
    fractions, weights = rng.random((3 if own_fractions else 1, 4), np.float32), rng.random(3, np.float32)
    total = 0
    for row, i, j in np.ndindex(3, 4, 5):
        error = F.reshape(targets[row, j] - quantiles[row, actions[row], i], (1, 1))
        size = F.sum(error**2 if huber is None else F.huber_loss(error, 0 * error.array, huber))
        total += 2 * weights[row] * abs(fractions[row * own_fractions, i] - (error.item() < 0)) * size / 60
    total.backward()
    loss = quantile_regression(quantiles.array, fractions, actions, targets, weights, huber)
    assert loss.value == pytest.approx(total.item(), rel=1e-5)
    assert_allclose(loss.gradient, quantiles.grad, atol=1e-6)
    assert_allclose(loss.errors, abs(quantiles.array[range(3), actions].mean(1) - targets.mean(1)), atol=1e-6)


def batch_of(rng, masks):
    actions, allowed = rng.integers(3, size=8), rng.random((8, 3)) < 0.5
    allowed[range(8), actions] = True
    extras = {MASK: allowed, NEXT_MASK: allowed[::-1]} if masks else None
    discounts, weights = rng.random((2, 8), np.float32)
    return Batch(
        np.arange(8), normal(rng, 8, 5), actions, normal(rng, 8), discounts, normal(rng, 8, 5), weights, extras=extras
    )


def network(seed, **head):
    return QNetwork(Layout(observation=(5,), actions=3, hidden=(6,), dueling=True, **head), np.random.default_rng(seed))


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("objective", [QLearning(), QLearning(double=True, huber=0.5), QLearning(munchausen=0.3)])
def test_one_quantile_is_plain_q_learning(objective, masks):
    batch = batch_of(np.random.default_rng(0), masks)
    plain, single = (
        objective.compute(network(1, **head), network(2, **head), batch, None)[1] for head in ({}, {"quantiles": 1})
    )
    assert_allclose(single.value, plain.value, rtol=1e-5)
    assert_allclose(single.gradient[:, :, 0], plain.gradient, atol=1e-6)
    assert_allclose(single.errors, plain.errors, atol=1e-5)


@pytest.mark.parametrize("implicit", [False, True])
def test_an_update_runs_on_the_kernels_and_agrees_with_stock_chainer(implicit):
    def gradients(on_kernels):
        ops.set_kernels(on_kernels)
        online, target = (network(seed, quantiles=4, implicit=implicit) for seed in (1, 2))
        rng = np.random.default_rng(0)
        output, loss = QLearning(double=True).compute(online, target, batch_of(rng, masks=False), rng)
        assert isinstance(output.creator_node, ops.autograd.nodes.LayerNode) == on_kernels
        online.cleargrads()
        output.grad = loss.gradient
        output.backward()
        return np.concatenate([parameter.grad.ravel() for parameter in online.params()])

    stock = gradients(False)
    ops.clear_fallbacks()
    assert_allclose(gradients(True), stock, atol=1e-6)
    assert not ops.fallbacks()
