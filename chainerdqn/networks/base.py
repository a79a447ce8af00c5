"""What the rest of chainerdqn may ask of a network."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import chainer
import numpy as np

from chainerdqn._support.schema import Checked
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.ops.autograd.plans import PlanCache
from chainerdqn.ops.dispatch import Array, Tensor

# Noisy layers draw from the generator, and use their means without one.
Noise = np.random.Generator | None


def initial_weights(rng: np.random.Generator | None) -> chainer.Initializer:
    """Uniform within 1 / sqrt(inputs), as in Torch, on which the published agents were tuned."""
    return chainer.initializers.LeCunUniform(math.sqrt(1 / 3), rng=rng)


@dataclass(frozen=True, kw_only=True)
class BaseLayout(Checked):
    """A network's shape as plain data. A model file stores it, and the network is built again from it."""

    def weights(self) -> int:
        """At least so many, so that a file which describes a huge network is refused before it is built."""
        return 0


class Network(chainer.Chain):
    """Maps a batch of observations to Q-values. Only `q_values` must be written; the rest has defaults."""

    # Passes may be recorded and replayed. Each class must declare it anew: see `plans.is_recordable`.
    is_recordable: ClassVar[bool] = False
    layout_type: ClassVar[type[BaseLayout]]
    layout: Any = None
    # The environment that it was trained in, and the shape of one observation, where they are known.
    environment: EnvSpec | None = None
    observation_shape: tuple[int, ...] | None = None
    goal_size: int = 0
    # The lowest and the highest return, if `outputs` are the logits of a distribution for each action.
    support: tuple[float, float] | None = None
    # How many quantiles of each action's return `quantiles_of` gives, if it is written.
    quantiles: int = 0

    def __init__(self, **links: chainer.Link) -> None:
        super().__init__(**links)
        self._plans = PlanCache()  # of `predict`

    @classmethod
    def from_layout(cls, layout: Any, rng: np.random.Generator) -> Self:
        return cls(layout, rng)  # type: ignore[call-arg]

    def q_values(self, observations: Tensor, goals: Tensor | None = None, noise: Noise = None) -> chainer.Variable:
        """[batch, actions], from observations as the replay holds them: uint8 pixels or float32."""
        raise NotImplementedError

    def outputs(self, observations: Tensor, goals: Tensor | None = None, noise: Noise = None) -> chainer.Variable:
        """What an objective learns from: the Q-values, or the distribution that they are the mean of."""
        return self.q_values(observations, goals, noise)

    def quantiles_of(
        self, observations: Tensor, goals: Tensor | None = None, noise: Noise = None
    ) -> tuple[chainer.Variable, Array]:
        """[batch, actions, quantiles], and the fractions from 0 to 1 at which they stand: [batch or 1, quantiles]."""
        raise NotImplementedError

    def forward(self, x: Tensor, goal: Tensor | None = None, *, noise: Noise = None) -> chainer.Variable:
        return self.q_values(x, goal, noise)

    @property
    def chain(self) -> chainer.Link:
        """What users see as the model."""
        return self

    def chain_inputs(self, observations: Array, goals: Array | None) -> Array:
        """The observations as `chain` takes them."""
        return observations

    def freeze_statistics(self, frozen: bool) -> None:
        """Frozen, our own BatchNorm layers answer from their stored statistics, whatever `chainer.config` says."""
        for link in self.links():
            if hasattr(link, "frozen_statistics"):
                link.frozen_statistics = frozen


class Composed(Network):
    """A network of parts that add nothing to the names of their links: `conv/0/W`, not `torso/conv/0/W`."""

    def serialize(self, serializer: chainer.AbstractSerializer) -> None:
        for part in self.children():
            part.serialize(serializer)

    def namedparams(self, include_uninit: bool = True) -> Iterator[tuple[str, chainer.Parameter]]:
        named = [each for part in self.children() for each in part.namedparams(include_uninit)]
        # In the order of a plain Chain with these links, on which the last bit of a gradient's norm depends.
        return iter(sorted(named, key=lambda each: each[0].split("/")[1]))

    def params(self, include_uninit: bool = True) -> Iterator[chainer.Parameter]:
        return (parameter for _, parameter in self.namedparams(include_uninit))
