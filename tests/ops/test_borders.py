"""Odd input gets stock Chainer's answer or an exception, never a crash."""

import chainer
import chainer.links as L
import numpy as np
import pytest
from chainer.utils.type_check import InvalidType

from chainerdqn import ops
from chainerdqn._ext import kernels
from chainerdqn.ops.autograd.nodes import LayerNode

from .oracle import assert_close, normal

X = normal(np.random.default_rng(0), 2, 4, 9, 9)


class Doubled(L.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def in_double_precision():
    with chainer.using_config("dtype", np.float64):
        return ops.dense(X.astype(np.float64), L.Linear(324, 3, initialW=1))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ops.conv_block(X, L.Convolution2D(None, 3, 2, initialW=1)),
        lambda: ops.conv_block((X > 0).astype(np.uint8), L.Convolution2D(None, 3, 2, initialW=1), scale=0.5),
        lambda: ops.conv_block(X.astype(np.int32), L.Convolution2D(4, 3, 2, initialW=1)),
        lambda: ops.conv_block(X, L.Convolution2D(4, 2, 2, initialW=1, dilate=2)),
        lambda: ops.conv_block(X, L.Convolution2D(4, 2, 2, initialW=1, groups=2)),
        lambda: ops.conv_block(X, L.Convolution2D(4, 2, 3, initialW=1), pool=(1, 3)),
        lambda: ops.conv_block(X, L.Convolution2D(4, 2, 2, initialW=1), slope=-0.5),
        lambda: ops.dense(X, L.Linear(None, 3, initialW=1)),
        lambda: ops.dense(X, Doubled(324, 3, initialW=1)),
        lambda: ops.dense(X, L.Linear(324, 3, initialW=1).add_hook(chainer.LinkHook())),
        lambda: ops.batch_norm(X[:, :, 0], L.BatchNormalization(4)),
        lambda: ops.batch_norm(X, L.BatchNormalization(axis=(0, 1, 2))),
        lambda: ops.batch_norm(X, L.BatchNormalization(4, use_gamma=False)),
        lambda: ops.layer_norm(X[0, 0], L.LayerNormalization()),
        in_double_precision,
    ],
)
def test_other_cases_run_on_stock_chainer(call):
    y = call()
    assert not isinstance(y.creator_node, LayerNode)
    ops.set_kernels(False)
    assert_close(y.array, call().array)


def test_an_empty_batch():
    assert ops.conv_block(X[:0], L.Convolution2D(4, 3, 2), slope=0.0).shape == (0, 3, 8, 8)
    assert ops.dense(X[:0, 0, 0], L.Linear(9, 3)).shape == (0, 3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ops.conv_block(X, L.Convolution2D(3, 3, 2)),
        lambda: ops.conv_block(X[0], L.Convolution2D(4, 3, 2)),
        lambda: ops.conv_block(X, L.Convolution2D(4, 3, 10)),
        lambda: ops.conv_block(X, L.Convolution2D(4, 3, 2, stride=0)),
        lambda: ops.conv_block(X, L.Convolution2D(4, 3, 2), pool=(20, 2)),
        lambda: ops.conv_block(X, L.Convolution2D(4, 3, 2), pool=(2, 0)),
        lambda: ops.dense(X, L.Linear(323, 3)),
        lambda: ops.dense(X.astype(">f4"), L.Linear(324, 3)),
        lambda: ops.noisy_dense(X, L.Linear(324, 3), L.Linear(324, 3), X[0, 0, 0], X[0, 0, 0]),
        lambda: ops.batch_norm(X, L.BatchNormalization(5)),
        lambda: ops.layer_norm(X[0, 0], L.LayerNormalization(8)),
        lambda: ops.dueling(X[0, 0, :3, :1], X[0, 0]),
    ],
)
def test_wrong_shapes_raise(call):
    with pytest.raises((InvalidType, ValueError, AssertionError, ZeroDivisionError, RuntimeError)):
        call()


def test_the_kernels_refuse_sizes_that_would_overflow():
    w = np.ones((3, 4, 2, 2), np.float32)
    for stride, pad in (2**62, 0), (1, 2**62), (1, 30_000), (1, -1):
        with pytest.raises(kernels.Unsupported):
            kernels.Convolution(X, w, None, stride, pad, None, None, 1.0, True)


@pytest.mark.parametrize("gy", [None, np.ones((2, 2), np.float32), np.ones((2, 3)), np.ones(6, np.float32)])
def test_a_wrong_gradient_is_refused(gy):
    with pytest.raises(ValueError, match="gradient"):
        kernels.Dense(X, np.ones((3, 324), np.float32), None, None).backward(gy, True)


@pytest.mark.parametrize("name", kernels.instruction_sets())
@pytest.mark.parametrize("filters", [3, 16])
@pytest.mark.parametrize("pool", [None, (3, 2)])
def test_a_nan_reaches_exactly_the_outputs_that_depend_on_it(name, filters, pool):
    kernels.use_instruction_set(name)
    link = L.Convolution2D(4, filters, 1)
    for row, column in np.ndindex(4, 4):
        x = X.copy()
        x[1, 2, row, column] = np.nan
        ops.set_kernels(False)
        expected = np.isnan(ops.conv_block(x, link, pool=pool).array)
        ops.set_kernels(True)
        np.testing.assert_array_equal(np.isnan(ops.conv_block(x, link, slope=0.0, pool=pool).array), expected)


def test_a_nan_survives_the_other_blocks():
    link = L.Linear(324, 20)
    link.W.array[3, 5] = np.nan
    h = ops.dense(X, link, slope=0.0)
    assert np.isnan(h.array[:, 3]).all()
    assert np.isnan(ops.layer_norm(h, L.LayerNormalization(20), slope=0.0).array).all()
    assert np.isnan(ops.batch_norm(h, L.BatchNormalization(20), slope=0.0).array[:, 3]).all()
