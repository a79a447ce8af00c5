"""The JSON entry of a model file: which network it holds, and for which environment."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Checked, option
from chainerdqn._support.versions import parse_versioned
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.networks import AgentPerGoal, ConvNet, Layout, QNetwork
from chainerdqn.networks.convnet import SCREEN, pooled_features
from chainerdqn.networks.layout import MAX_WEIGHTS

ENTRY = "__chainerdqn__"
VERSION = 1


@dataclass(frozen=True, kw_only=True)
class ConvNetShape(Checked):
    actions: int = option(low=1, high=10_000)
    screen: tuple[int, int] = option(SCREEN, low=1, high=4096)


@dataclass(frozen=True, kw_only=True)
class Description(Checked):
    architecture: Literal["convnet", "qnetwork", "custom"]
    convnet: ConvNetShape | None = None
    qnetwork: Layout | None = None
    # The class of a user's own chain: a hint for people, never imported.
    custom: str | None = None
    # Set if the file holds this many such networks, one for each goal.
    agents: int | None = option(None, low=1, high=256)
    environment: EnvSpec | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if getattr(self, self.architecture) is None:
            raise InputError(f"{self.architecture} is missing")
        if self.convnet and not pooled_features(self.convnet.screen):
            raise InputError(f"a screen of {self.convnet.screen} is too small for the ConvNet")
        if self.weights() > MAX_WEIGHTS:
            raise InputError(f"{self.weights():,} weights are over the limit of {MAX_WEIGHTS:,}")

    @classmethod
    def of(cls, model: Any) -> "Description":
        shared = {"environment": getattr(model, "environment", None)}
        if type(model) is AgentPerGoal:
            shared["agents"], model = len(model), model[0]
        # A subclass may compute anything, so only the exact classes count as ours.
        if type(model) is ConvNet:
            return cls(
                architecture="convnet", convnet=ConvNetShape(actions=model.actions, screen=model.screen), **shared
            )
        if type(model) is QNetwork:
            return cls(architecture="qnetwork", qnetwork=model.layout, **shared)
        return cls(architecture="custom", custom=type(model).__name__, **shared)

    @classmethod
    def from_json(cls, text: str) -> "Description":
        return cls.from_mapping(parse_versioned(text, VERSION))

    def to_json(self) -> str:
        fields = {name: value for name, value in dataclasses.asdict(self).items() if value is not None}
        return json.dumps({"version": VERSION, **fields})

    def weights(self) -> int:
        """A lower bound on the file's values, known before anything is built."""
        each = self.qnetwork.weights() if self.qnetwork else 0
        if self.convnet:
            each += 160 * (pooled_features(self.convnet.screen) + self.convnet.actions)
        return each * (self.agents or 1)

    def build(self) -> Any:
        """The network, with weights that are about to be overwritten."""
        agents = [self._build_one() for _ in range(self.agents or 1)]
        return AgentPerGoal(*agents) if self.agents else agents[0]

    def _build_one(self) -> Any:
        rng = np.random.default_rng(0)
        if self.architecture == "convnet" and self.convnet:
            return ConvNet(self.convnet.actions, screen=self.convnet.screen, rng=rng)
        if self.architecture == "qnetwork" and self.qnetwork:
            network = QNetwork(self.qnetwork, rng)
            network.frozen_statistics = True
            return network
        raise InputError(
            f"it holds the weights of your own class {self.custom!r:.80}; "
            "load it in Python with chainerdqn.load_model(path, into=your_chain)"
        )
