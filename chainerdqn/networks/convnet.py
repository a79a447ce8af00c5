"""The network of the original MsPacman program, with its parameter names."""

from typing import Any

import chainer
import chainer.links as L
import numpy as np
from chainer.utils import get_conv_outsize

from chainerdqn import ops

SCREEN = (210, 160)
_SLOPE = 0.2


class ConvNet(chainer.Chain):
    """Takes [batch, 3, 210, 160] pixels from 0 to 255, as uint8 or float32. The output passes a leaky ReLU too."""

    def __init__(self, n_out: int, *, screen: tuple[int, int] = SCREEN, rng: np.random.Generator | None = None) -> None:
        super().__init__()
        self.actions, self.screen = int(n_out), screen
        weights = chainer.initializers.HeNormal(rng=rng)
        with self.init_scope():
            self.c1 = L.Convolution2D(3, 10, 10, stride=(4, 3), initialW=weights)
            self.c2 = L.Convolution2D(10, 10, 3, pad=1, initialW=weights)
            self.l3 = L.Linear(pooled_features(screen), 160, initialW=weights)
            self.l4 = L.Linear(160, self.actions, initialW=weights)

    def forward(self, x: Any) -> chainer.Variable:
        h = ops.conv_block(x, self.c1, slope=_SLOPE, pool=(6, 3))
        h = ops.conv_block(h, self.c2, slope=_SLOPE, pool=(7, 3))
        h = ops.dense(h, self.l3, slope=_SLOPE)
        return ops.dense(h, self.l4, slope=_SLOPE)


def pooled_features(screen: tuple[int, int]) -> int:
    """The inputs of `l3`; 0 if the screen is too small."""
    features = 10
    for side, stride in zip(screen, (4, 3), strict=True):
        side = get_conv_outsize(side, 10, stride, 0)
        for window in (6, 7):
            side = get_conv_outsize(side, window, 3, 0, cover_all=True)
        features *= max(side, 0)
    return features
