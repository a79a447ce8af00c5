"""Expected values are worked out by hand; gradients are also checked against Chainer's."""

import math

import chainer
import chainer.functions as F
import numpy as np
import pytest
from numpy.testing import assert_allclose

from chainerdqn.agent import losses


def f32(values):
    return np.array(values, np.float32)


def test_q_targets_take_the_maximum_or_the_choosers_pick():
    returns, discounts, following = f32([1, 2]), f32([0.5, 0]), f32([[4, 8], [100, 200]])
    assert_allclose(losses.q_targets(returns, discounts, following), [1 + 0.5 * 8, 2])
    assert_allclose(losses.q_targets(returns, discounts, following, f32([[1, 0], [0, 1]])), [1 + 0.5 * 4, 2])


def test_the_soft_maximum_does_not_overflow():
    soft = losses.soft_maximum(f32([[2, 2], [1e30, 0]]), 0.5)
    assert_allclose(soft, [2 + 0.5 * math.log(2), 1e30], rtol=1e-6)
    assert soft.dtype == np.float32


def test_the_munchausen_bonus_is_the_clipped_log_policy():
    # At temperature 0.5 the policy of the first row is (1/4, 3/4).
    bonus = losses.munchausen_bonus(f32([[0, 0.5 * math.log(3)], [0, 1e30]]), np.array([0, 0]), 0.5)
    assert_allclose(bonus, [0.9 * 0.5 * math.log(1 / 4), -0.9], rtol=1e-6)
    assert bonus.dtype == np.float32


def test_squared_error():
    loss = losses.td_loss(f32([[1, 9], [9, 5]]), np.array([0, 1]), f32([1.5, 2]), f32([1, 0.5]))
    assert loss.value == pytest.approx((0.25 + 0.5 * 9) / 2)
    assert_allclose(loss.gradient, [[-0.5, 0], [0, 1.5]])
    assert_allclose(loss.errors, [0.5, 3])
    assert loss.gradient.dtype == np.float32


def test_huber_is_quadratic_inside_and_linear_outside():
    loss = losses.td_loss(f32([[1, 9], [9, 5]]), np.array([0, 1]), f32([1.5, 2]), f32([1, 0.5]), huber=1.0)
    assert loss.value == pytest.approx((0.125 + 0.5 * 2.5) / 2)
    assert_allclose(loss.gradient, [[-0.25, 0], [0, 0.25]])


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0, 1, [0.2, 0.3, 0.5]),  # every atom lands exactly on one
        (0, 0.5, [0.1, 0.65, 0.25]),
        (0.25, 0, [0, 0.75, 0.25]),
        (1, 1, [0, 0.2, 0.8]),
        (-7, 1, [1, 0, 0]),
    ],
)
def test_categorical_projection(reward, discount, expected):
    target = losses.categorical_targets(f32([reward]), f32([discount]), f32([[0.2, 0.3, 0.5]]), (-1.0, 1.0))
    assert_allclose(target, [expected], atol=1e-6)


def test_cross_entropy():
    logits = f32([[[9, 9], [1000, 1000 + math.log(3)]]])
    loss = losses.categorical_loss(logits, np.array([1]), f32([[0.5, 0.5]]), f32([0.5]))
    assert loss.errors[0] == pytest.approx(-0.5 * math.log(0.25) - 0.5 * math.log(0.75), abs=1e-4)
    assert loss.value == pytest.approx(0.5 * loss.errors[0])
    assert_allclose(loss.gradient, [[[0, 0], [-0.125, 0.125]]], atol=1e-4)


def test_gradients_agree_with_chainers():
    rng = np.random.default_rng(0)
    actions, weights = rng.integers(4, size=16), rng.random(16, np.float32)
    values, targets = chainer.Variable(f32(rng.normal(0, 2, (16, 4)))), f32(rng.normal(size=16))
    F.mean(F.huber_loss(F.select_item(values, actions), targets, 0.7, reduce="no") * weights).backward()
    assert_allclose(losses.td_loss(values.array, actions, targets, weights, 0.7).gradient, values.grad, atol=1e-7)

    logits, targets = chainer.Variable(f32(rng.normal(size=(16, 4, 5)))), f32(rng.dirichlet(np.ones(5), 16))
    F.mean(-F.sum(F.log_softmax(logits[np.arange(16), actions]) * targets, axis=1) * weights).backward()
    assert_allclose(losses.categorical_loss(logits.array, actions, targets, weights).gradient, logits.grad, atol=1e-7)
