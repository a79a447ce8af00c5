import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest
from chainer import computational_graph

from chainerdqn import ops

from .oracle import assert_close, eighths, filled


def forked_gradients(between, passes=1, **options):
    """A fork, a link used twice, a constant, a frozen bias and a concatenation."""
    rng = np.random.default_rng(0)
    conv, shared = filled(L.Convolution2D(2, 3, 2), rng), filled(L.Linear(14, 14), rng)
    value, x = filled(L.Linear(14, 1), rng), chainer.Variable(eighths(rng, 4, 2, 3, 3))
    value.b = chainer.Variable(value.b.array, requires_grad=False)
    for link in conv, shared, value:
        link.cleargrads()
    for _ in range(passes):
        h = F.concat([ops.conv_block(x, conv, slope=0.2).reshape(4, -1), eighths(rng, 4, 2)])
        h = between(ops.dense(h, shared, slope=0.0))
        y = ops.dueling(ops.dense(h, value), ops.dense(h, shared))
        y.grad = eighths(rng, *y.shape)
        y.backward(**options)
    assert value.b.grad is None
    return [variable.grad for variable in (x, value.W, *conv.params(), *shared.params())]


@pytest.mark.parametrize("between", [lambda h: h, F.tanh])
@pytest.mark.parametrize("options", [{}, {"passes": 2}, {"retain_grad": True}])
def test_both_backward_passes_agree_with_stock_chainer(between, options):
    actual = forked_gradients(between, **options)
    ops.set_kernels(False)
    for ours, expected in zip(actual, forked_gradients(between, **options), strict=True):
        assert_close(ours, expected)


def test_compiled_layers_do_not_need_chainers_backward_pass(monkeypatch):
    monkeypatch.delattr(chainer.Variable, "backward")
    assert all(gradient.any() for gradient in forked_gradients(lambda h: h))


def test_chainer_can_differentiate_and_draw_the_graph():
    link, x = L.Linear(2, 1, initialW=3), chainer.Variable(np.ones((1, 2), np.float32))
    y = F.sum(ops.dense(x, link))
    assert chainer.grad([y], [x])[0].array.tolist() == [[3, 3]]
    assert "Dense" in computational_graph.build_computational_graph([y]).dump()


def test_second_derivatives_are_refused_rather_than_wrong():
    y = F.sum(ops.dense(np.ones((1, 2), np.float32), L.Linear(2, 1)))
    with pytest.raises(NotImplementedError, match="set_kernels"):
        y.backward(enable_double_backprop=True)


def test_a_later_call_leaves_earlier_results_alone():
    rng = np.random.default_rng(0)
    link = L.Convolution2D(2, 16, 3)
    first = ops.conv_block(eighths(rng, 4, 2, 20, 20), link).array[1:]
    kept = first.copy()
    for _ in range(3):
        ops.conv_block(eighths(rng, 4, 2, 20, 20), link)
    np.testing.assert_array_equal(first, kept)
