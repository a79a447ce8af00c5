"""Torsos turn observations into features."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

from chainerdqn import ops
from chainerdqn.networks.base import initial_weights
from chainerdqn.ops.dispatch import Tensor

# Those that other libraries' networks come with, under the names and with the defaults of PyTorch's modules.
Activation = Literal["ReLU", "LeakyReLU", "Tanh", "Sigmoid", "ELU", "SiLU", "GELU"]
_ACTIVATIONS = {
    "ReLU": F.relu,
    "LeakyReLU": lambda h: F.leaky_relu(h, 0.01),
    "Tanh": F.tanh,
    "Sigmoid": F.sigmoid,
    "ELU": F.elu,
    "SiLU": lambda h: h * F.sigmoid(h),
    "GELU": lambda h: h * (1 + F.erf(h / math.sqrt(2))) / 2,
}


class ConvTorso(chainer.Chain):
    """Scales pixels, and applies convolutions given as (channels, kernel, stride, padding), each with a ReLU."""

    is_recordable = True

    def __init__(
        self,
        channels: int,
        convolutions: Sequence[tuple[int, int, int, int]],
        rng: np.random.Generator | None,
        *,
        scale: float = 1 / 255,
        batch_norm: bool = False,
        channel_norm: bool = False,
    ) -> None:
        super().__init__()
        self.scale, self.frozen_statistics = scale, False
        with self.init_scope():
            self.conv, self.batch_norm = chainer.ChainList(), chainer.ChainList()
            self.channel_norm = chainer.ChainList()
        for shape in convolutions:
            self.conv.append(L.Convolution2D(channels, *shape, nobias=batch_norm, initialW=initial_weights(rng)))
            channels = shape[0]
            if batch_norm:
                self.batch_norm.append(L.BatchNormalization(channels, eps=1e-5))
            elif channel_norm:
                self.channel_norm.append(L.LayerNormalization(channels))

    def forward(self, x: Tensor) -> chainer.Variable:
        for index, link in enumerate(self.conv):
            scale = self.scale if index == 0 else 1.0
            if len(self.batch_norm):
                with chainer.using_config("train", chainer.config.train and not self.frozen_statistics):
                    x = ops.batch_norm(ops.conv_block(x, link, scale=scale), self.batch_norm[index], slope=0.0)
            elif len(self.channel_norm):
                x = ops.layer_norm(ops.conv_block(x, link, scale=scale), self.channel_norm[index], slope=0.0)
            else:
                x = ops.conv_block(x, link, slope=0.0, scale=scale)
        return x


class DenseTorso(chainer.Chain):
    """Dense layers from `widths[0]` inputs through the other widths, each with a ReLU of the given slope.

    With `activations`, each has its own of those instead.
    """

    is_recordable = True

    def __init__(
        self,
        widths: Sequence[int],
        rng: np.random.Generator | None,
        *,
        layer_norm: bool = False,
        slope: float = 0.0,
        activations: Sequence[Activation] = (),
    ) -> None:
        super().__init__()
        self.slope, self._normalises, self._activations = slope, layer_norm, tuple(activations)
        with self.init_scope():
            self.hidden, self.layer_norm = chainer.ChainList(), chainer.ChainList()
        for inputs, outputs in itertools.pairwise(widths):
            self.hidden.append(L.Linear(inputs, outputs, initialW=initial_weights(rng)))
            if layer_norm:
                self.layer_norm.append(L.LayerNormalization(outputs))

    def forward(self, h: Tensor) -> chainer.Variable:
        for index, link in enumerate(self.hidden):
            if self._normalises:
                h = ops.layer_norm(ops.dense(h, link), self.layer_norm[index], slope=self.slope)
            elif self._activations:
                h = _ACTIVATIONS[self._activations[index]](ops.dense(h, link))
            else:
                h = ops.dense(h, link, slope=self.slope)
        return h
