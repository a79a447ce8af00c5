"""The dense layers that torsos and heads are made of."""

import math
from typing import Any

import chainer
import chainer.links as L
import numpy as np

from chainerdqn import ops
from chainerdqn.networks.base import Noise


def initial_weights(rng: np.random.Generator | None) -> chainer.Initializer:
    """Uniform within 1 / sqrt(inputs), as in Torch, on which the published agents were tuned."""
    return chainer.initializers.LeCunUniform(math.sqrt(1 / 3), rng=rng)


class NoisyLinear(chainer.Chain):
    """A linear layer with factorised Gaussian noise (Fortunato et al. 2018)."""

    def __init__(self, inputs: int, outputs: int, sigma: float, rng: np.random.Generator | None) -> None:
        super().__init__()
        spread = sigma / math.sqrt(inputs)
        with self.init_scope():
            self.mu = L.Linear(inputs, outputs, initialW=initial_weights(rng))
            self.sigma = L.Linear(inputs, outputs, initialW=spread, initial_bias=spread)

    def forward(self, x: Any, slope: float | None, noise: Noise) -> chainer.Variable:
        if noise is None:
            return ops.dense(x, self.mu, slope=slope)
        outputs, inputs = self.mu.W.shape
        draws = noise.standard_normal(inputs + outputs, np.float32)
        factors = self.xp.asarray(np.copysign(np.sqrt(np.abs(draws)), draws))
        return ops.noisy_dense(x, self.mu, self.sigma, factors[:inputs], factors[inputs:], slope=slope)
