"""Holding a compiled block against the same block on stock Chainer."""

import copy

import chainer
import numpy as np

from chainerdqn import ops
from chainerdqn._ext import kernels
from chainerdqn.ops.autograd.nodes import CompiledNode
from chainerdqn.replay import Batch

SLOPES = (None, 0.0, 0.2, 1.5)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def eighths(rng, *shape):
    """Sums of their products are exact in any order, so signs and ties are the same on both paths."""
    return (rng.integers(-8, 9, shape) / 8).astype(np.float32)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def filled(link, rng, draw=eighths):
    for parameter in link.params():
        parameter.array[...] = draw(rng, *parameter.shape)
    return link


def transitions(actions, returns, discounts, weights):
    return Batch(None, None, actions, returns, discounts, None, weights)


def quantile_arguments(rng):
    """The positional arguments of `quantile_loss`, and the others."""
    rows, actions, size = pick(rng, 1, 5, 64, 70), pick(rng, 1, 2, 18), pick(rng, 1, 8, 33)
    quantiles, following = 3 * eighths(rng, 2, rows, actions, size)
    fractions, chooser = rng.random((pick(rng, 1, rows), size), np.float32), following.mean(axis=2)
    if pick(rng, False, True):  # as masks do
        chooser[:, 1::2] = -np.inf
    batch = transitions(rng.integers(actions, size=rows), *normal(rng, 3, rows))
    options = {"fractions": fractions, "chooser": chooser, "values": quantiles.mean(axis=2)}
    options |= {"huber": pick(rng, None, 1.0, 0.3), "munchausen": pick(rng, None, 0.03, 2.0)}
    return (quantiles, following, batch), options


def in_any_layout(rng, array):
    layout = pick(rng, "c", "c", "channels last", "channels last", "strided", "reversed", "misaligned")
    if layout == "channels last":
        array = np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)
    elif layout == "strided":
        array = np.repeat(array, 2, axis=-1)[..., ::2]
    elif layout == "reversed":
        array = array[::-1].copy()[::-1]
    elif layout == "misaligned":
        array = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    array.flags.writeable = False
    return array


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(1, abs(expected).max()))


def outcome(block, inputs, links, seed):
    """The output, every gradient and every running statistic, from fresh copies of the links."""
    rng, links = np.random.default_rng(seed), copy.deepcopy(links)
    inputs = [chainer.Variable(x) if x.dtype == np.float32 else x for x in inputs]
    for link in links:
        link.cleargrads()
    y = block(*inputs, *links)
    assert isinstance(y.creator_node, CompiledNode) == ops.kernels_enabled()
    y.grad = in_any_layout(rng, normal(rng, *y.shape))
    y.backward()
    variables = [x for x in inputs if isinstance(x, chainer.Variable)] + [p for k in links for p in k.params()]
    statistics = [getattr(link, name) for link in links for name in ("avg_mean", "avg_var") if hasattr(link, name)]
    return [y.array, *(variable.grad for variable in variables), *statistics]


def check_against_stock(block, inputs, links, rng, tolerance=1e-5):
    """On every instruction set; and threads must not change a bit."""
    seed = rng.integers(2**32)
    inputs = [in_any_layout(rng, x) for x in inputs]
    ops.set_kernels(False)
    expected = outcome(block, inputs, links, seed)
    ops.set_kernels(True)
    for name in kernels.instruction_sets():
        kernels.use_instruction_set(name)
        kernels.set_threads(1)
        alone = outcome(block, inputs, links, seed)
        kernels.set_threads(3)
        shared = outcome(block, inputs, links, seed)
        for one, several, wanted in zip(alone, shared, expected, strict=True):
            assert_close(one, wanted, tolerance)
            np.testing.assert_array_equal(one, several)
        with chainer.no_backprop_mode():
            y = block(*inputs, *copy.deepcopy(links))
        assert y.creator_node is None
        np.testing.assert_array_equal(y.array, alone[0])
