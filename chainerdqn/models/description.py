"""The JSON entry of a model file: which network it holds, and for which environment."""

import json
from dataclasses import dataclass

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import parse_versioned
from chainerdqn._support.schema import Checked, convert, option
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.networks import ARCHITECTURES, AgentPerGoal, BaseLayout, Network
from chainerdqn.networks.layout import MAX_WEIGHTS

ENTRY = "__chainerdqn__"
VERSION = 3


@dataclass(frozen=True, kw_only=True)
class Description(Checked):
    # Either the layout of one of our networks, or the name of a user's class: a hint for people, never imported.
    layout: BaseLayout | None = None
    custom: str | None = None
    # Set if the file holds this many such networks, one for each goal.
    agents: int | None = option(None, low=1, high=256)
    environment: EnvSpec | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights() > MAX_WEIGHTS:
            raise InputError(f"{self.weights():,} weights are over the limit of {MAX_WEIGHTS:,}")

    @property
    def architecture(self) -> str:
        return next((name for name, kind in ARCHITECTURES.items() if type(self.layout) is kind.layout_type), "custom")

    @classmethod
    def of(cls, network: Network) -> "Description":
        agents, one = (len(network), network[0]) if type(network) is AgentPerGoal else (None, network)
        # A subclass may compute anything, so only the exact classes count as ours.
        if type(one) in ARCHITECTURES.values():
            return cls(layout=one.layout, agents=agents, environment=network.environment)
        return cls(custom=type(one.chain).__name__, agents=agents, environment=network.environment)

    @classmethod
    def from_json(cls, text: str) -> "Description":
        version, values = parse_versioned(text, VERSION)
        environment = values.get("environment")
        if version < 3 and isinstance(environment, dict) and (encoding := environment.pop("encoding", None)):
            environment["signature"] = {"encoding": encoding, "stack": environment.get("stack", 1)}
        name = values.pop("architecture", None)
        if name not in (*ARCHITECTURES, "custom"):
            raise InputError(f"architecture must be one of {', '.join(ARCHITECTURES)} or custom, not {name!r:.80}")
        if values.get(name) is None:
            raise InputError(f"{name} is missing")
        if name != "custom":
            values["layout"] = convert(name, values.pop(name), ARCHITECTURES[name].layout_type)
        return cls.from_mapping(values)

    def to_json(self) -> str:
        fields = {name: value for name, value in self.to_mapping().items() if value is not None and name != "layout"}
        layout = {self.architecture: self.layout.to_mapping()} if self.layout else {}
        fields |= {"environment": self.environment.to_mapping()} if self.environment else {}
        return json.dumps({"version": VERSION, "architecture": self.architecture, **layout, **fields})

    def weights(self) -> int:
        """A lower bound on the file's values, known before anything is built."""
        return self.layout.weights() * (self.agents or 1) if self.layout else 0

    def build(self) -> Network:
        """The network, with weights that are about to be overwritten."""
        if self.architecture == "custom":
            raise InputError(
                f"it holds the weights of your own class {self.custom!r:.80}",
                "load it in Python with chainerdqn.load_model(path, into=your_chain)",
            )
        kind, rng = ARCHITECTURES[self.architecture], np.random.default_rng(0)
        agents = [kind.from_layout(self.layout, rng) for _ in range(self.agents or 1)]
        network = AgentPerGoal(*agents) if self.agents else agents[0]
        network.freeze_statistics(True)
        return network
