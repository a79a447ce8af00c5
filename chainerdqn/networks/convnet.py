"""The network of the original MsPacman program, with its parameter names."""

from dataclasses import dataclass
from typing import Self

import chainer
import chainer.links as L
import numpy as np
from chainer.utils import get_conv_outsize

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.envs.atari.game import GYM_V0
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.networks.base import BaseLayout, Network, Noise
from chainerdqn.ops.dispatch import Tensor

SCREEN = (210, 160)
ORIGINAL_ENVIRONMENT = EnvSpec(id="MsPacman", atari=GYM_V0)
SLOPE = 0.2


@dataclass(frozen=True, kw_only=True)
class ConvNetShape(BaseLayout):
    actions: int = option(low=1, high=10_000)
    screen: tuple[int, int] = option(SCREEN, low=1, high=4096)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not pooled_features(self.screen):
            raise InputError(f"a screen of {self.screen} is too small for the ConvNet")

    def weights(self) -> int:
        return 160 * (pooled_features(self.screen) + self.actions)


class ConvNet(Network):
    """Takes [batch, 3, 210, 160] pixels from 0 to 255, as uint8 or float32. The output passes a leaky ReLU too."""

    is_recordable = True
    layout_type = ConvNetShape
    environment = ORIGINAL_ENVIRONMENT

    def __init__(self, n_out: int, *, screen: tuple[int, int] = SCREEN, rng: np.random.Generator | None = None) -> None:
        super().__init__()
        self.actions, self.screen = int(n_out), screen
        self.layout, self.observation_shape = ConvNetShape(actions=n_out, screen=screen), (3, *screen)
        weights = chainer.initializers.HeNormal(rng=rng)
        with self.init_scope():
            self.c1 = L.Convolution2D(3, 10, 10, stride=(4, 3), initialW=weights)
            self.c2 = L.Convolution2D(10, 10, 3, pad=1, initialW=weights)
            self.l3 = L.Linear(pooled_features(screen), 160, initialW=weights)
            self.l4 = L.Linear(160, self.actions, initialW=weights)

    @classmethod
    def from_layout(cls, layout: ConvNetShape, rng: np.random.Generator) -> Self:
        return cls(layout.actions, screen=layout.screen, rng=rng)

    def q_values(self, observations: Tensor, goals: Tensor | None = None, noise: Noise = None) -> chainer.Variable:
        return self.forward(observations)

    def forward(self, x: Tensor, goal: Tensor | None = None, *, noise: Noise = None) -> chainer.Variable:
        h = ops.conv_block(x, self.c1, slope=SLOPE, pool=(6, 3))
        h = ops.conv_block(h, self.c2, slope=SLOPE, pool=(7, 3))
        h = ops.dense(h, self.l3, slope=SLOPE)
        return ops.dense(h, self.l4, slope=SLOPE)


def pooled_features(screen: tuple[int, int]) -> int:
    """The inputs of `l3`; 0 if the screen is too small."""
    features = 10
    for side, stride in zip(screen, (4, 3), strict=True):
        side = get_conv_outsize(side, 10, stride, 0)
        for window in (6, 7):
            side = get_conv_outsize(side, window, 3, 0, cover_all=True)
        features *= max(side, 0)
    return features
