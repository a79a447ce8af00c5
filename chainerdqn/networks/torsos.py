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


class Fovea(chainer.Link):
    """Finds one thing in feature maps, and pools them around it: finely near it, and coarsely far away.

    If that thing is the player, what the network learns in one place holds in all.
    `reaches` are the greatest distances of the bands from the middle one outward. One more on each side has the rest.
    """

    is_recordable = True
    # The scores' factor. It lets the gaze narrow within the first thousands of updates.
    SHARPNESS = 4.0

    def __init__(self, maps: tuple[int, int, int], reaches: Sequence[int]) -> None:
        super().__init__()
        with self.init_scope():
            # An even gaze favours nothing.
            self.W = chainer.Parameter(0.0, (1, maps[0], 3, 3))
        self.down, self.across = (bands(side, reaches) for side in maps[1:])

    def device_resident_accept(self, visitor: chainer.device_resident.DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        self.down, self.across = visitor.visit_array(self.down), visitor.visit_array(self.across)

    def forward(self, maps: Tensor) -> chainer.Variable:
        return ops.fovea(maps, self.W, self.down, self.across, self.SHARPNESS)

    def middle_cells(self) -> np.ndarray:
        """A row like a view, which is 1 in the 3 x 3 cells around the gaze and 0 elsewhere."""
        cells = np.pad(np.ones((3, 3), np.float32), self.down.shape[1] // 2 - 1)
        return cells.repeat(self.W.shape[1])[None]


def bands(side: int, reaches: Sequence[int]) -> np.ndarray:
    """[gaze, band, line]. Dividing by the root of a band's width gives all bands a like spread."""
    offsets = np.arange(side) - np.arange(side)[:, None]
    rings = np.searchsorted(reaches, abs(offsets))
    members = (np.sign(offsets) * rings)[:, None] == np.arange(-len(reaches), len(reaches) + 1)[:, None]
    return (0.7 * members / np.sqrt(np.maximum(members.sum(axis=2).max(axis=0), 1))[:, None]).astype(np.float32)


class ConvTorso(chainer.Chain):
    """Scales pixels, and applies convolutions given as (channels, kernel, stride, padding), each with a ReLU.

    With a `fovea` on the first one's output, the result is flat, and ends with the fovea's view.
    """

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
        fovea: Fovea | None = None,
    ) -> None:
        super().__init__()
        self.scale, self.frozen_statistics = scale, False
        with self.init_scope():
            self.fovea = fovea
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
        h = first = self._layer(0, x)
        for index in range(1, len(self.conv)):
            h = self._layer(index, h)
        return h if self.fovea is None else ops.join(h.reshape(len(h), -1), self.fovea.forward(first))

    def view(self, x: Tensor) -> chainer.Variable:
        """The fovea's part of the result."""
        assert self.fovea is not None
        return self.fovea.forward(self._layer(0, x))

    def _layer(self, index: int, x: Tensor) -> chainer.Variable:
        link, scale = self.conv[index], self.scale if index == 0 else 1.0
        if len(self.batch_norm):
            with chainer.using_config("train", chainer.config.train and not self.frozen_statistics):
                return ops.batch_norm(ops.conv_block(x, link, scale=scale), self.batch_norm[index], slope=0.0)
        if len(self.channel_norm):
            return ops.layer_norm(ops.conv_block(x, link, scale=scale), self.channel_norm[index], slope=0.0)
        return ops.conv_block(x, link, slope=0.0, scale=scale)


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
