"""Which network a model file holds, and for which environment.

Our files say so in an entry of JSON. The first MsPacman program's and ChainerRL's are recognised by their names.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import parse_versioned
from chainerdqn._support.schema import Checked, convert, option
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.networks import ARCHITECTURES, AgentPerGoal, BaseLayout, Layout, Network
from chainerdqn.networks.convnet import ORIGINAL_ENVIRONMENT, ConvNetShape
from chainerdqn.networks.qnetwork import MAX_WEIGHTS, NATURE_CONVOLUTIONS
from chainerdqn.networks.units import ValueUnits

ENTRY = "__chainerdqn__"
VERSION = 3

Arrays = dict[str, np.ndarray]

CHAINERRL_ENVIRONMENT = EnvSpec(stack=4, epsilon=0.05)
LOAD_INTO = "load it in Python with chainerdqn.load_model(path, into=your_chain), which play and evaluate then take"
_LAYERS_SHOWN = 12


@dataclass(frozen=True, kw_only=True)
class Description(Checked):
    # Either the layout of one of our networks, or the name of a user's class: a hint for people, never imported.
    layout: BaseLayout | None = None
    custom: str | None = None
    # Set if the file holds this many such networks, one for each goal.
    agents: int | None = option(None, low=1, high=256)
    environment: EnvSpec | None = None
    value_units: ValueUnits | None = None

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
        units = None if network.value_units == ValueUnits() else network.value_units
        shared: dict[str, Any] = {"agents": agents, "environment": network.environment, "value_units": units}
        # A subclass may compute anything, so only the exact classes count as ours.
        if type(one) in ARCHITECTURES.values():
            return cls(layout=one.layout, **shared)
        return cls(custom=type(one.chain).__name__, **shared)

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


class KnownLayout(NamedTuple):
    """Another program's network: our name for each entry, or None if we do without it, and how to describe it."""

    names: Mapping[str, str | None]
    describe: Callable[[Arrays], Description]


def _links(links: Mapping[str, str]) -> dict[str, str]:
    return {f"{theirs}/{part}": f"{ours}/{part}" for theirs, ours in links.items() for part in "Wb"}


def _numbered(theirs: str, ours: str, count: int) -> dict[str, str]:
    return _links({f"{theirs}/{index}": f"{ours}/{index}" for index in range(count)})


def _rows(arrays: Arrays, name: str) -> int:
    if arrays[name].ndim == 0 or not len(arrays[name]):
        raise InputError(f"{name} has shape {arrays[name].shape}")
    return len(arrays[name])


def _original(arrays: Arrays) -> Description:
    return Description(layout=ConvNetShape(actions=_rows(arrays, "l4/W")), environment=ORIGINAL_ENVIRONMENT)


def _outputs(arrays: Arrays, last_layer: str) -> dict[str, Any]:
    if "support" not in arrays:
        return {"actions": _rows(arrays, last_layer)}
    atoms, values = _rows(arrays, "support"), arrays.pop("support").ravel()
    if atoms < 2 or not np.allclose(values, np.linspace(values[0], values[-1], values.size), atol=1e-2):
        raise InputError("its z_values are not evenly spaced")
    support = (float(values[0]), float(values[-1]))
    return {"actions": _rows(arrays, last_layer) // atoms, "atoms": atoms, "support": support}


def _atari(arrays: Arrays, output: str = "advantage/0/W", **layout: Any) -> Description:
    layout = {"convolutions": NATURE_CONVOLUTIONS, **layout, **_outputs(arrays, output)}
    shape = Layout(observation=(4, 84, 84), scale=1 / 255, **layout)
    return Description(layout=shape, environment=CHAINERRL_ENVIRONMENT)


_nature = partial(_atari, hidden=(512,))
_nips = partial(_atari, convolutions=((16, 8, 4, 0), (32, 4, 2, 0)), hidden=(256,))
_dueling = partial(_atari, output="advantage/1/W", branch=512, dueling=True)


def _double_dqn(arrays: Arrays) -> Description:
    # All actions share one bias there.
    arrays["advantage/0/b"] = np.repeat(arrays["advantage/0/b"].ravel()[:2], _rows(arrays, "advantage/0/W"))
    return _nature(arrays)


def _mlp(arrays: Arrays) -> Description:
    layers = [name for name in arrays if name.endswith("/W")]
    *hidden, _ = (_rows(arrays, name) for name in layers)
    shape = Layout(observation=(arrays[layers[0]][0].size,), hidden=tuple(hidden), **_outputs(arrays, layers[-1]))
    return Description(layout=shape, environment=EnvSpec())


def _rainbow(arrays: Arrays) -> Description:
    # One layer serves both streams there: its first half feeds the advantage.
    for name in [name for name in arrays if name.startswith("both/")]:
        half, both = _rows(arrays, name) // 2, arrays.pop(name)
        arrays[name.replace("both", "advantage/0")] = both[:half]
        arrays[name.replace("both", "value/0")] = both[half:]
    return _dueling(arrays, output="advantage/1/mu/W", noise=0.5)


def _noisy(layout: KnownLayout) -> KnownLayout:
    """The layout after ChainerRL's `to_factorized_noisy`, of whose dense layers we take the means."""
    names: dict[str, str | None] = {}
    for theirs, ours in layout.names.items():
        link, _, part = theirs.rpartition("/")
        is_dense = part in ("W", "b") and not str(ours).startswith("conv/")
        names |= {f"{link}/mu/{part}": ours, f"{link}/sigma/{part}": None} if is_dense else {theirs: ours}
    return layout._replace(names=names)


_NATURE_HEAD = _numbered("0", "conv", 3) | _links({"0/3": "hidden/0"})
_RAINBOW_STREAMS = {
    f"{theirs}/{part}": f"{ours}/{part}"
    for theirs, ours in {"main_stream": "both", "a_stream": "advantage/1", "v_stream": "value/1"}.items()
    for part in ("mu", "sigma")
}
_DUELING_STREAMS = {
    "a_stream/hidden_layers/0": "advantage/0",
    "a_stream/output": "advantage/1",
    "v_stream/hidden_layers/0": "value/0",
    "v_stream/output": "value/1",
}

# Nature comes before NIPS, whose names are a subset of its own.
_ATARI = [
    KnownLayout(_NATURE_HEAD | _links({"1": "advantage/0"}), _nature),
    KnownLayout(_NATURE_HEAD | {"1/W": "advantage/0/W", "2/bias": "advantage/0/b"}, _double_dqn),
    KnownLayout(_NATURE_HEAD | _links({"1/model/0/output": "advantage/0"}) | {"1/z_values": "support"}, _nature),
    KnownLayout(_numbered("0", "conv", 2) | _links({"0/2": "hidden/0", "1": "advantage/0"}), _nips),
    KnownLayout(_numbered("conv_layers", "conv", 3) | _links(_DUELING_STREAMS), _dueling),
]
_FIXED = [
    KnownLayout(_links({name: name for name in ("c1", "c2", "l3", "l4")}), _original),
    *_ATARI,
    *map(_noisy, _ATARI),
    KnownLayout(_numbered("conv_layers", "conv", 3) | _links(_RAINBOW_STREAMS) | {"z_values": "support"}, _rainbow),
]


def candidates(names: Collection[str]) -> Iterator[KnownLayout]:
    """The layouts that a file of these entries may have."""
    yield from _FIXED
    layers = [name for name in names if name.endswith("/W") and "/sigma/" not in name and "target" not in name]
    depth = sum("/hidden_layers/" in name for name in layers)
    # An MLP that is only a part of the file, as in an actor and critic, is no Q-function.
    if len(layers) == depth + 1:
        for home, extras in (("model", {}), ("model/0", {"z_values": "support"})):
            links = _numbered(f"{home}/hidden_layers", "hidden", depth) | _links({f"{home}/output": "advantage/0"})
            mlp = KnownLayout(links | extras, _mlp)
            yield from (mlp, _noisy(mlp))


def find_prefix(wanted: Iterable[str], names: Collection[str]) -> str | None:
    """The prefix, such as `predictor/`, under which all the wanted names stand. Online networks beat targets."""
    first, *others = wanted
    prefixes = [name.removesuffix(first) for name in names if name == first or name.endswith("/" + first)]
    complete = [prefix for prefix in prefixes if all(prefix + other in names for other in others)]
    best = [prefix for prefix in complete if "target" not in prefix] or complete
    if len(best) > 1:
        raise InputError(f"it holds several models, under {best[0]!r} and {best[1]!r}", "save the one you want alone")
    return best[0] if best else None


def why_unknown(shapes: Mapping[str, tuple[int, ...]]) -> InputError:
    if "t" in shapes and "epoch" in shapes:
        return InputError("it holds an optimizer's state, not a model", "give the model's file, usually model.npz")
    if _is_policy(shapes):
        return InputError(
            "it holds a policy network, as of A3C or PPO, which gives no Q-values",
            "play it with its own program, under `chainerdqn run`",
        )
    links = {name.rpartition("/")[0] for name in shapes}
    for layout in candidates(shapes):
        missing = [name for name in layout.names if name not in shapes]
        # A network with fewer layers is another network, and may well be whole.
        if missing and shapes.keys() <= layout.names.keys() and all(n.rpartition("/")[0] in links for n in missing):
            return InputError(f"it lacks {missing[0]}", "save the whole model again")
    layers = [name for name in sorted(shapes) if name.endswith("/W")] or sorted(shapes)
    listed = [f"{name.removesuffix('/W'):.60} {shapes[name]}" for name in layers[:_LAYERS_SHOWN]]
    listed += [f"and {len(layers) - len(listed)} more"] if len(layers) > len(listed) else []
    return InputError(f"it holds no network that chainerdqn knows, but the layers {', '.join(listed)}", LOAD_INTO)


def _is_policy(names: Collection[str]) -> bool:
    """ChainerRL's policies are links called `pi` or `policy`, or stand in a list beside a value function."""
    heads = [name for name in names if re.fullmatch(r"\d+/model/output/W", name)]
    return len(heads) > 1 or any({"pi", "policy"} & set(name.split("/")[:-1]) for name in names)
