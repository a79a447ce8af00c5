"""The network of every recipe but `mspacman`: torsos and a head, chosen by a Layout, which a model file stores."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import chainer
import numpy as np

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.networks.base import BaseLayout, Composed, Noise, Quantiles
from chainerdqn.networks.heads import COSINES, CategoricalHead, ImplicitQuantileHead, QuantileHead, ValueHead
from chainerdqn.networks.levels import Run
from chainerdqn.networks.torsos import Activation, ConvTorso, DenseTorso, Fovea
from chainerdqn.networks.units import Standardizer
from chainerdqn.ops.autograd.plans import recordable
from chainerdqn.ops.dispatch import Tensor, align

MAX_WEIGHTS = 100_000_000
MAX_ACTIVATIONS = 10_000_000
MAX_QUANTILES = 256
MOST_MIXED = 2048
MOST_REACHES, WIDEST_FOVEA = 16, 512

NATURE_CONVOLUTIONS = ((32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0))


@dataclass(frozen=True, kw_only=True)
class Layout(BaseLayout):
    """Convolutions, then the goal, then shared hidden layers, then a head of one branch, or two if dueling."""

    observation: tuple[int, ...] = option(low=1)
    actions: int = option(low=1)
    scale: float = 1.0
    # Each input is shifted and scaled by amounts that are stored with the weights.
    standardize: bool = False
    # A standardized input counts by its logarithm beyond this size; 0 for no limit.
    input_knee: int = option(0, high=1000)
    # Of stacked vectors, each but the newest is standardized as its difference from the next.
    differences: bool = False
    # Each is channels, kernel, stride and padding, and is followed by a ReLU.
    convolutions: tuple[tuple[int, int, int, int], ...] = option((), high=4096)
    # The reaches of a fovea's bands on the first convolution's output; none for no fovea.
    fovea: tuple[int, ...] = option((), high=WIDEST_FOVEA)
    batch_norm: bool = False
    goal_size: int = 0
    # LayerNorm over the channels of each pixel after each convolution (Gallici et al. 2024).
    channel_norm: bool = False
    hidden: tuple[int, ...] = option((), low=1)
    layer_norm: bool = False
    # Hidden units in each branch of the head; 0 for none.
    branch: int = 0
    # Of the ReLUs after dense layers.
    slope: float = option(0.0, high=1)
    # If given, one for each hidden layer in place of its ReLU.
    activations: tuple[Activation, ...] = ()
    dueling: bool = False
    # The head's initial noise (Fortunato et al. 2018); None for plain layers.
    noise: float | None = None
    # Over 1: each action has a distribution on this many values across `support` (Bellemare et al. 2017).
    atoms: int = option(1, low=1, high=1024)
    support: tuple[float, float] = option((-10.0, 10.0), low=-1e9, high=1e9)
    # Each action has this many quantiles of its return in place of a value (Dabney et al. 2018).
    quantiles: int = option(0, high=MAX_QUANTILES)
    # The head takes the fraction of a quantile as an input, and so can give any (IQN).
    implicit: bool = False
    # The heads of the actions, if any of them has levels that open as the run goes on.
    levels: tuple[Run, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.support[0] >= self.support[1]:
            raise InputError(f"support must go from a lower value to a higher, not {self.support}")
        if self.differences and (self.convolutions or not self.standardize or len(self.observation) < 2):
            raise InputError("differences are for stacked vectors that are standardized", "add --no-differences")
        if self.levels:
            self._check_levels()
        if self.fovea:
            self._check_fovea()
        if self.batch_norm and self.channel_norm:
            raise InputError("convolutions have either batch_norm or channel_norm", "leave one out")
        if self.activations and (self.layer_norm or len(self.activations) != len(self.hidden)):
            raise InputError("activations must name one for each hidden layer, and go without layer_norm")
        if self.quantiles and self.atoms > 1:
            raise InputError("a head has either atoms or quantiles", "leave one out")
        if self.implicit and not self.quantiles:
            raise InputError("an implicit head needs a number of quantiles", "set quantiles")
        if (weights := self.weights()) > MAX_WEIGHTS:
            raise InputError(
                f"a network of {weights:,} weights is over the limit of {MAX_WEIGHTS:,}", "use fewer units"
            )

    def _check_fovea(self) -> None:
        if self.fovea[0] or len(self.fovea) > MOST_REACHES or sorted(set(self.fovea)) != list(self.fovea):
            raise InputError(
                f"a fovea's reaches rise from 0, in at most {MOST_REACHES} steps, not as {self.fovea!r:.80}"
            )
        if not self.convolutions or max(self.feature_maps()[1][1:]) > WIDEST_FOVEA:
            cause = f"a fovea needs a convolution whose output is at most {WIDEST_FOVEA} pixels high and wide"
            raise InputError(cause, "use smaller frames, or add --no-fovea")

    def _check_levels(self) -> None:
        if self.quantiles or self.atoms > 1 or self.noise is not None:
            raise InputError("quantiles cannot be learnt for continuous actions", "add --quantiles 0")
        if sum(count * size for count, size, _ in self.levels) != self.actions:
            raise InputError("its levels do not add up to its actions")
        if (self.actions if self.levels[1:] else self.levels[0][1]) > MOST_MIXED:
            cause = f"{self.actions:,} choices of different kinds are over the limit of {MOST_MIXED:,}"
            raise InputError(cause, "give fewer --levels, or make all the dimensions continuous")

    # Model files call a branch a stream, as the dueling paper does.
    @classmethod
    def from_mapping(cls, values: Any) -> Self:
        if isinstance(values, Mapping):
            values = {"branch" if name == "stream" else name: value for name, value in values.items()}
        return super().from_mapping(values)

    def to_mapping(self) -> dict[str, Any]:
        return {"stream" if name == "branch" else name: value for name, value in super().to_mapping().items()}

    def feature_maps(self) -> list[tuple[int, int, int]]:
        """Channels, height and width of the input and after each convolution."""
        if len(self.observation) < 2:
            raise InputError(f"convolutions need pixels, not observations of shape {self.observation}")
        maps = [(math.prod(self.observation[:-2]), self.observation[-2], self.observation[-1])]
        for channels, kernel, stride, pad in self.convolutions:
            if min(channels, kernel, stride) < 1 or pad >= kernel:
                raise InputError("a convolution needs channels, a kernel and a stride, and less padding than kernel")
            height, width = ((side + 2 * pad - kernel) // stride + 1 for side in maps[-1][1:])
            if min(height, width) < 1:
                size = " x ".join(map(str, self.observation[-2:]))
                raise InputError(f"{size} pixels are too few for this network's convolutions", "use larger frames")
            maps.append((channels, height, width))
        if max(map(math.prod, maps)) > MAX_ACTIVATIONS:
            raise InputError(f"a layer has over {MAX_ACTIVATIONS:,} values", "use smaller frames")
        return maps

    def shared_widths(self) -> list[int]:
        """The input of the first dense layer, and the output of each shared one."""
        features = math.prod(self.feature_maps()[-1] if self.convolutions else self.observation)
        features += (2 * len(self.fovea) + 1) ** 2 * self.convolutions[0][0] if self.fovea else 0
        return [features + self.goal_size, *self.hidden]

    def branch_widths(self, outputs: int) -> list[int]:
        each = 1 if self.implicit else self.quantiles or self.atoms
        return [self.shared_widths()[-1], *([self.branch] if self.branch else []), outputs * each]

    def weights(self) -> int:
        stacks = [self.shared_widths(), self.branch_widths(self.actions), self.branch_widths(1) if self.dueling else []]
        total = sum(a * b for widths in stacks for a, b in itertools.pairwise(widths))
        total += self.implicit * COSINES * stacks[0][-1]
        if self.convolutions:
            layers = zip(self.feature_maps(), self.convolutions, strict=False)
            total += sum(before[0] * channels * kernel**2 for before, (channels, kernel, _, _) in layers)
        return total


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
                frame = math.prod(layout.observation[1:]) * layout.differences
                self.standardizer = Standardizer(self._input_shape, layout.input_knee, frame)
            conv = {name: getattr(layout, name) for name in ("scale", "batch_norm", "channel_norm")}
            fovea = Fovea(layout.feature_maps()[1], layout.fovea) if layout.fovea else None
            self.conv_torso = ConvTorso(self._input_shape[0], layout.convolutions, rng, **conv, fovea=fovea)
            dense = {name: getattr(layout, name) for name in ("layer_norm", "slope", "activations")}
            self.dense_torso = DenseTorso(layout.shared_widths(), rng, **dense)
            self.head = _head(layout, rng)
        align(self.params())

    def q_values(self, observations: Tensor, goals: Tensor | None = None, noise: Noise = None) -> chainer.Variable:
        return self.head.q_values(self.outputs(observations, goals, noise))

    def outputs(self, observations: Tensor, goals: Tensor | None = None, noise: Noise = None) -> chainer.Variable:
        return self.head.forward(self._features(observations, goals), noise)

    def quantiles_of(self, observations: Tensor, goals: Tensor | None = None, noise: Noise = None) -> Quantiles:
        return self.head.quantiles_of(self._features(observations, goals), noise)

    def _features(self, observations: Tensor, goals: Tensor | None, beside: Tensor | None = None) -> chainer.Variable:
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
        return self.dense_torso.forward(h if beside is None else ops.join(h.reshape(len(h), -1), beside))

    def open_choices(self, choices: np.ndarray) -> np.ndarray:
        return self.head.levels.opened(choices) if self.layout.levels else choices

    def grow_levels(self, progress: float) -> None:
        """Opens the levels that are due, from the first halving of their spacing at 0 to the last at 1."""
        if self.layout.levels and progress >= 0:
            levels = self.head.levels
            levels.grow(1 + int(min(progress, 1) * (levels.most_halvings - 1)), self.head.advantage[-1])

    def fade_inputs(self, observations: np.ndarray, next_observations: np.ndarray, amount: float) -> None:
        """Shrinks the weights of each input of a dense network together, by `amount` if that input is white noise.

        This is a step of the group lasso (Yuan and Lin 2006): inputs that the gradient does not hold up fade away,
        before the network can learn their noise by heart. Inputs that change smoothly are spared, since small effects
        of those often decide a task.
        """
        layout = self.layout
        if layout.convolutions or not (layout.hidden and layout.standardize):
            return
        weights, xp = self.dense_torso.hidden[0].W, self.xp
        if weights.update_rule is None or weights.update_rule.enabled:
            now, later = (self.standardizer(self._checked(xp.asarray(x))) for x in (observations, next_observations))
            variances = now.var(axis=0) + 1e-12
            spreads = xp.sqrt(variances) * xp.minimum((later - now).var(axis=0) / (2 * variances), 1) ** 2
            columns = weights.array[:, : len(spreads)]
            columns *= xp.maximum(1 - amount * spreads / xp.sqrt((columns * columns).mean(axis=0) + 1e-12), 0.5)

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
    return ValueHead(*shape, levels=layout.levels, **options)
