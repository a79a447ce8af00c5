"""The network of every recipe but `mspacman`: torsos and a head, chosen by a Layout."""

import math
from typing import Any

import chainer
import numpy as np

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn.networks.base import Composed, Noise
from chainerdqn.networks.heads import CategoricalHead, ImplicitQuantileHead, QuantileHead, ValueHead
from chainerdqn.networks.layout import Layout
from chainerdqn.networks.torsos import ConvTorso, DenseTorso, Standardizer
from chainerdqn.ops.autograd.plans import recordable
from chainerdqn.ops.dispatch import Array, Tensor, align


class QNetwork(Composed):
    """Takes pixels from 0 to 255 as uint8 or float32, or vectors. Noisy layers use their means unless given `noise`."""

    is_recordable = True
    layout_type = Layout
    layout: Layout

    def __init__(self, layout: Layout, rng: np.random.Generator | None = None) -> None:
        super().__init__()
        self.layout, self.actions, self.observation_shape = layout, layout.actions, layout.observation
        self.goal_size, self.quantiles = layout.goal_size, layout.quantiles
        self.support = layout.support if layout.atoms > 1 else None
        self._input_shape = layout.feature_maps()[0] if layout.convolutions else (math.prod(layout.observation),)
        with self.init_scope():
            if layout.standardize:
                self.standardizer = Standardizer(self._input_shape)
            norms = {"batch_norm": layout.batch_norm, "channel_norm": layout.channel_norm}
            self.conv_torso = ConvTorso(self._input_shape[0], layout.convolutions, rng, scale=layout.scale, **norms)
            self.dense_torso = DenseTorso(layout.shared_widths(), rng, layer_norm=layout.layer_norm, slope=layout.slope)
            self.head = _head(layout, rng)
        align(self.params())

    def q_values(self, observations: Tensor, goals: Tensor | None = None, noise: Noise = None) -> chainer.Variable:
        return self.head.q_values(self.outputs(observations, goals, noise))

    def outputs(self, observations: Tensor, goals: Tensor | None = None, noise: Noise = None) -> chainer.Variable:
        return self.head.forward(self._features(observations, goals), noise)

    def quantiles_of(
        self, observations: Tensor, goals: Tensor | None = None, noise: Noise = None
    ) -> tuple[chainer.Variable, Array]:
        return self.head.quantiles_of(self._features(observations, goals), noise)

    def _features(self, observations: Tensor, goals: Tensor | None) -> chainer.Variable:
        # The parts' `forward` is called directly, since Chainer's `__call__` costs as much as a small layer.
        layout, h = self.layout, self._checked(observations)
        if layout.standardize:
            h = self.standardizer.forward(h)
        if layout.convolutions:
            h = self.conv_torso.forward(h)
        elif layout.scale != 1:
            h = _scaled(h, layout.scale)
        if layout.goal_size:
            if goals is None:
                raise InputError(f"this model needs a goal of {layout.goal_size} values", "call model(x, goal)")
            h = ops.join(h.reshape(len(h), -1), goals)
        return self.dense_torso.forward(h)

    def _checked(self, x: Tensor) -> Tensor:
        layout = self.layout
        if x.shape[1:] != self._input_shape:
            if x.shape == layout.observation:
                raise InputError(f"an input of shape {x.shape} lacks the batch axis", "pass x[None]")
            if x.shape[1:] != layout.observation:
                raise InputError(f"this model takes a batch of shape {layout.observation}, not {x.shape[1:]}")
            x = x.reshape(len(x), *self._input_shape)
        if isinstance(x, np.ndarray) and x.dtype != np.float32 and not (x.dtype == np.uint8 and layout.convolutions):
            return recordable(np.ndarray.astype)(x, "float32")
        return x


@recordable
def _scaled(x: Tensor, scale: float) -> Tensor:
    return x * np.float32(scale)


def _head(layout: Layout, rng: np.random.Generator | None) -> ValueHead:
    shape = layout.branch_widths(layout.actions)[:-1], layout.actions, rng
    options: dict[str, Any] = {"dueling": layout.dueling, "noise": layout.noise, "slope": layout.slope}
    if layout.atoms > 1:
        return CategoricalHead(*shape, atoms=layout.atoms, support=layout.support, **options)
    if layout.quantiles:
        return (ImplicitQuantileHead if layout.implicit else QuantileHead)(*shape, count=layout.quantiles, **options)
    return ValueHead(*shape, **options)
