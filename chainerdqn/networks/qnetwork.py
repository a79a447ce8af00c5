"""The network of every recipe but `mspacman`, built from a Layout."""

import itertools
import math
from typing import Any

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn.networks.layout import Layout

Generator = np.random.Generator | None


def _weights(rng: Generator) -> Any:
    """Uniform within 1 / sqrt(inputs), as in Torch, on which the published agents were tuned."""
    return chainer.initializers.LeCunUniform(math.sqrt(1 / 3), rng=rng)


class NoisyLinear(chainer.Chain):
    """A linear layer with factorised Gaussian noise (Fortunato et al. 2018)."""

    def __init__(self, inputs: int, outputs: int, sigma: float, rng: Generator) -> None:
        super().__init__()
        spread = sigma / math.sqrt(inputs)
        with self.init_scope():
            self.mu = L.Linear(inputs, outputs, initialW=_weights(rng))
            self.sigma = L.Linear(inputs, outputs, initialW=spread, initial_bias=spread)

    def forward(self, x: Any, slope: float | None, noise: Generator) -> chainer.Variable:
        if noise is None:
            return ops.dense(x, self.mu, slope=slope)
        outputs, inputs = self.mu.W.shape
        draws = noise.standard_normal(inputs + outputs, np.float32)
        factors = self.xp.asarray(np.copysign(np.sqrt(np.abs(draws)), draws))
        return ops.noisy_dense(x, self.mu, self.sigma, factors[:inputs], factors[inputs:], slope=slope)


class QNetwork(chainer.Chain):
    """Takes pixels from 0 to 255 as uint8 or float32, or vectors. Noisy layers use their means unless given `noise`."""

    def __init__(self, layout: Layout, rng: Generator = None) -> None:
        super().__init__()
        self.layout, self.actions = layout, layout.actions
        # A loaded model answers from BatchNorm's stored statistics, whatever `chainer.config.train` says.
        self.frozen_statistics = False
        maps = layout.feature_maps() if layout.convolutions else []
        self._input_shape = maps[0] if maps else (math.prod(layout.observation),)

        def stream(outputs: int) -> chainer.ChainList:
            sizes = itertools.pairwise(layout.stream_widths(outputs))
            if layout.noise is None:
                return chainer.ChainList(*(L.Linear(a, b, initialW=_weights(rng)) for a, b in sizes))
            return chainer.ChainList(*(NoisyLinear(a, b, layout.noise, rng) for a, b in sizes))

        with self.init_scope():
            self.conv, self.batch_norm = chainer.ChainList(), chainer.ChainList()
            for before, shape in zip(maps, layout.convolutions, strict=False):
                self.conv.append(L.Convolution2D(before[0], *shape, nobias=layout.batch_norm, initialW=_weights(rng)))
                if layout.batch_norm:
                    self.batch_norm.append(L.BatchNormalization(shape[0], eps=1e-5))
            self.hidden, self.layer_norm = chainer.ChainList(), chainer.ChainList()
            for inputs, outputs in itertools.pairwise(layout.shared_widths()):
                self.hidden.append(L.Linear(inputs, outputs, initialW=_weights(rng)))
                if layout.layer_norm:
                    self.layer_norm.append(L.LayerNormalization(outputs))
            self.advantage = stream(layout.actions)
            self.value = stream(1) if layout.dueling else chainer.ChainList()

    def forward(self, x: Any, goal: Any = None, *, noise: Generator = None) -> chainer.Variable:
        outputs = self.outputs(x, goal, noise=noise)
        if self.layout.atoms == 1:
            return outputs
        support = self.xp.linspace(*self.layout.support, self.layout.atoms, dtype=np.float32)
        if not chainer.config.enable_backprop:
            # Acting needs no graph, and Chainer's three calls would cost as much as the network.
            odds = self.xp.exp(outputs.array - outputs.array.max(axis=2, keepdims=True))
            return chainer.Variable((odds * support).sum(axis=2) / odds.sum(axis=2))
        return F.sum(F.softmax(outputs, axis=2) * support, axis=2)

    def outputs(self, x: Any, goal: Any = None, *, noise: Generator = None) -> chainer.Variable:
        """Q-values, or for a categorical network the logits, [batch, actions, atoms]."""
        layout = self.layout
        h = self._features(x)
        if layout.goal_size:
            if goal is None:
                raise InputError(f"this model needs a goal of {layout.goal_size} values; call model(x, goal)")
            h = F.concat([h.reshape(len(h), -1), goal])
        for index, link in enumerate(self.hidden):
            if layout.layer_norm:
                h = ops.layer_norm(ops.dense(h, link), self.layer_norm[index], slope=layout.slope)
            else:
                h = ops.dense(h, link, slope=layout.slope)
        advantage = self._stream(self.advantage, h, noise)
        return ops.dueling(self._stream(self.value, h, noise), advantage) if layout.dueling else advantage

    def _features(self, x: Any) -> Any:
        layout = self.layout
        if x.shape[1:] != self._input_shape:
            if x.shape[1:] != layout.observation:
                raise InputError(f"this model takes a batch of shape {layout.observation}, not {x.shape[1:]}")
            x = x.reshape(len(x), *self._input_shape)
        if isinstance(x, np.ndarray) and x.dtype != np.float32 and not (x.dtype == np.uint8 and layout.convolutions):
            x = x.astype(np.float32)
        if not layout.convolutions:
            return x if layout.scale == 1 else x * np.float32(layout.scale)
        for index, link in enumerate(self.conv):
            scale = layout.scale if index == 0 else 1.0
            if layout.batch_norm:
                with chainer.using_config("train", chainer.config.train and not self.frozen_statistics):
                    x = ops.batch_norm(ops.conv_block(x, link, scale=scale), self.batch_norm[index], slope=0.0)
            else:
                x = ops.conv_block(x, link, slope=0.0, scale=scale)
        return x

    def _stream(self, links: chainer.ChainList, h: Any, noise: Generator) -> chainer.Variable:
        layout = self.layout
        for index, link in enumerate(links, 1):
            slope = layout.slope if index < len(links) else None
            h = ops.dense(h, link, slope=slope) if layout.noise is None else link.forward(h, slope, noise)
        return h if layout.atoms == 1 else h.reshape(len(h), -1, layout.atoms)


def set_frozen_statistics(model: chainer.Link, frozen: bool) -> None:
    for link in model.links():
        if isinstance(link, QNetwork):
            link.frozen_statistics = frozen
