"""Random graphs of ordinary Chainer calls give the same outputs and gradients, routed or not."""

import contextlib

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest

from chainerdqn import ops
from chainerdqn._ext import kernels

from .oracle import assert_close, eighths, filled, in_any_layout, normal, pick


class Square(chainer.Function):
    """A user's function in the style of Chainer 1."""

    def forward(self, inputs):
        return (inputs[0] ** 2 / 4,)

    def backward(self, inputs, gradients):
        return (inputs[0] * gradients[0] / 2,)


class Graph:
    """Each step takes the newest result, or any earlier one. The same seed builds the same graph.

    Until `smooth` has rounded a value, all arithmetic is exact, so ties and signs are the same on both paths.
    """

    def __init__(self, seed):
        self.rng, self.links = np.random.default_rng(seed), []
        shape = self.rng.integers(2, 4), pick(self.rng, 1, 3, 17), *self.rng.integers(5, 12, 2)
        x = in_any_layout(self.rng, eighths(self.rng, *shape))
        self.results = [chainer.Variable(x, requires_grad=bool(self.rng.integers(2)))]
        for _ in range(self.rng.integers(2, 7)):
            steps = self.convolve, self.convolve_and_pool, self.pool, self.activate, self.add, self.concat, self.unknown
            self.results.append(pick(self.rng, *steps)(pick(self.rng, self.results[-1], self.earlier())))
        heads = [self.head(self.results[-1]), self.head(self.earlier())]
        self.output = pick(self.rng, lambda: heads[0] + heads[1], lambda: F.concat(heads, -1), lambda: heads[0])()

    def earlier(self):
        return pick(self.rng, *self.results)

    def link(self, link, draw=lambda rng, *shape: rng.integers(-1, 2, shape) / 2):
        self.links.append(filled(link, self.rng, draw))
        link.cleargrads()
        return link

    def convolve(self, x):
        rng = self.rng
        options = {"stride": pick(rng, 1, 1, 2, (1, 2)), "dilate": pick(rng, 1, 1, 1, 2), "nobias": rng.random() < 0.3}
        return self.link(L.Convolution2D(x.shape[1], pick(rng, 2, 16, 19), pick(rng, 1, 3), pad=2, **options))(x)

    def convolve_and_pool(self, x):
        for step in self.convolve, pick(self.rng, self.activate, self.activate, lambda h: h):
            self.results.append(x := step(x))
        return self.pool(x)

    def pool(self, x):
        window, stride = pick(self.rng, 2, 3, (2, 3)), pick(self.rng, 1, 2, 3, None)
        pad = pick(self.rng, 0, 1) if min(x.shape[2:]) > 2 else 1
        if self.rng.random() < 0.25:
            return F.average_pooling_2d(x, 2, stride, pad)
        # With padding or gaps, a last window that hangs over the edge could hold minus infinity alone.
        return F.max_pooling_2d(x, window, stride, pad, cover_all=not pad and stride != 3 and self.rng.random() < 0.5)

    def activate(self, x):
        return pick(self.rng, F.relu, lambda h: F.leaky_relu(h, 0.25), lambda h: F.leaky_relu(h, -0.5))(x)

    def add(self, x):
        twins = [each for each in self.results if each.shape == x.shape]
        return x + pick(self.rng, *twins, eighths(self.rng, *x.shape), eighths(self.rng, x.shape[-1]))

    def concat(self, x):
        return F.concat([x, pick(self.rng, *(each for each in self.results if each.shape[2:] == x.shape[2:]))])

    def unknown(self, x):
        halves = lambda h: F.concat(F.split_axis(h, [1], 0)[::-1], 0)  # noqa: E731
        forgotten = lambda h: F.forget(self.link(L.Convolution2D(h.shape[1], 2, 1)), h)  # noqa: E731
        return pick(self.rng, halves, forgotten, lambda h: h / 4, lambda h: -h, lambda h: h[:, :1], F.identity)(x)

    def smooth(self, x):
        norm = lambda h: self.link(L.BatchNormalization(h.shape[1], eps=0.1), normal)(h)  # noqa: E731
        with chainer.using_config("train", bool(self.rng.integers(2))):
            return pick(self.rng, norm, norm, F.tanh, F.sigmoid, F.elu, lambda h: Square()(F.tanh(h)))(x)

    def head(self, x):
        h = self.smooth(x)
        h = self.smooth(self.link(L.Linear(h[0].size, 5), lambda *size: normal(*size) / h[0].size)(h))
        return self.link(L.LayerNormalization(5, eps=0.1), normal)(h) if self.rng.integers(2) else h


def outcome(seed, routing, backward):
    with routing:
        graph = Graph(seed)
        F.sum(graph.output * normal(graph.rng, *graph.output.shape)).backward(**backward)
    variables = graph.results + [parameter for link in graph.links for parameter in link.params()]
    statistics = [getattr(link, name, None) for link in graph.links for name in ("avg_mean", "avg_var")]
    return [graph.output.array, *statistics, *(v.array for v in variables), *(v.grad for v in variables)]


@pytest.mark.parametrize("seed", range(120))
def test_a_routed_graph_agrees_with_stock_chainer(seed):
    backward = {"retain_grad": True} if seed % 5 == 0 else {}
    expected = outcome(seed, contextlib.nullcontext(), backward)
    for name in kernels.instruction_sets():
        kernels.use_instruction_set(name)
        for actual, wanted in zip(outcome(seed, ops.routed(), backward), expected, strict=True):
            assert (actual is None) == (wanted is None)
            if wanted is not None:
                assert_close(actual, wanted, 2e-4)
