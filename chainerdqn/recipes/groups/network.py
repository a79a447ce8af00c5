"""Which network learns."""

import abc
import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Settings, option
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.networks import Layout, Network, QNetwork
from chainerdqn.networks.qnetwork import MAX_QUANTILES

# Fields of a Layout, by name.
Layers = dict[str, Any]
# Fields that a setting of the same name decides.
_AS_SETTINGS = "dueling", "atoms", "support", "implicit", "standardize", "input_knee", "differences"


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings, abc.ABC):
    @abc.abstractmethod
    def build(self, signature: Signature, spec: EnvSpec, rng: np.random.Generator) -> Network:
        """A new network for the observations and actions of `signature`."""

    def prepare(self, network: Network, spec: EnvSpec, rng: np.random.Generator, quiet: bool) -> None:
        """Work on the weights of a network from `build`, unless a file is about to replace them."""

    def like(self, layout: Layout) -> dict[str, Any]:
        """The settings that would build such a network, as far as these can. Loading its weights names any misfit."""
        theirs = {name: getattr(layout, name) for name in _AS_SETTINGS}
        theirs |= {"hidden": layout.branch or layout.hidden, "fovea": bool(layout.fovea)}
        theirs["channels"] = tuple(channels for channels, *_ in layout.convolutions) or None
        if layout.implicit:  # any other head takes the recipe's number, and keeps its Q-values
            theirs["quantiles"] = layout.quantiles
        settings = {}
        for name in filter(theirs.__contains__, self.schema()):
            with contextlib.suppress(InputError):
                self.updated({name: theirs[name]})
                settings[name] = theirs[name]
        return settings


@dataclass(frozen=True, kw_only=True)
class QNetworkSettings(NetworkSettings):
    dueling: bool = option(True, "separate branches for value and advantage", fixed=True)

    def layers(self) -> Layers:
        """The fields that the settings alone decide. A subclass adds its own."""
        return {"dueling": self.dueling}

    def build(self, signature: Signature, spec: EnvSpec, rng: np.random.Generator) -> Network:
        return q_network(signature, spec, rng, **self.layers())


@dataclass(frozen=True, kw_only=True)
class QuantileSettings(QNetworkSettings):
    """The settings of a network that may learn quantiles of each return in place of its mean."""

    quantiles: int = option(
        0, "learn this many quantiles of each return (QR-DQN); 0: its mean", high=MAX_QUANTILES, fixed=True, formerly=0
    )
    implicit: bool = option(
        False, "draw the quantiles' fractions at random (IQN); 8, unless quantiles is set", fixed=True, formerly=False
    )

    def layers(self) -> Layers:
        quantiles = self.quantiles or (8 if self.implicit else 0)
        return super().layers() | {"quantiles": quantiles, "implicit": self.implicit}


def q_network(signature: Signature, spec: EnvSpec, rng: np.random.Generator, **layers: Any) -> QNetwork:
    if "convolutions" in layers and signature.encoding.is_image and signature.dtype != np.uint8:
        # A recipe's own scale is for bytes.
        brightest = signature.encoding.highest
        layers["scale"] = 1 / brightest if 1 < brightest <= 2**16 else 1.0
    elif "convolutions" in layers:
        require_pixels(signature, spec)
    return QNetwork(layout_for(signature, **layers), rng)


def layout_for(signature: Signature, **layers: Any) -> Layout:
    shape = signature.observation_shape
    return Layout(observation=shape, actions=signature.actions, goal_size=signature.goal_size, **layers)


def require_pixels(signature: Signature, spec: EnvSpec) -> None:
    if signature.dtype != np.uint8:
        raise InputError(
            f"this recipe's network takes uint8 pixels, but {spec.id or 'the environment'} gives {signature.dtype} "
            f"observations of shape {signature.frame_shape}",
            "use the recipe mlp for vectors",
        )
