"""Recognising files that have no description: the first MsPacman program's, and ChainerRL's."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.models.description import Description
from chainerdqn.networks import Layout
from chainerdqn.networks.convnet import ORIGINAL_ENVIRONMENT, ConvNetShape
from chainerdqn.networks.layout import NATURE_CONVOLUTIONS

Arrays = dict[str, np.ndarray]

CHAINERRL_ENVIRONMENT = EnvSpec(stack=4, epsilon=0.05)


class Foreign(NamedTuple):
    """A layout's links with our names for them, its other entries, and how to describe it."""

    links: dict[str, str]
    describe: Callable[[Arrays], Description]
    extras: tuple[str, ...] = ()

    @property
    def names(self) -> dict[str, str]:
        pairs = {f"{theirs}/{part}": f"{ours}/{part}" for theirs, ours in self.links.items() for part in "Wb"}
        return pairs | dict.fromkeys(self.extras, "support")


def _rows(arrays: Arrays, name: str) -> int:
    if arrays[name].ndim == 0 or not len(arrays[name]):
        raise InputError(f"{name} has shape {arrays[name].shape}")
    return len(arrays[name])


def _original(arrays: Arrays) -> Description:
    shape = ConvNetShape(actions=_rows(arrays, "l4/W"))
    return Description(layout=shape, environment=ORIGINAL_ENVIRONMENT)


def _chainerrl(output: str, convolutions: Any = NATURE_CONVOLUTIONS, **layout: Any) -> Callable[[Arrays], Description]:
    def describe(arrays: Arrays) -> Description:
        atoms: dict[str, Any] = {"atoms": 1}
        if "support" in arrays:
            count, values = _rows(arrays, "support"), arrays.pop("support").ravel()
            if count < 2 or not np.allclose(values, np.linspace(values[0], values[-1], values.size), atol=1e-2):
                raise InputError("its z_values are not evenly spaced")
            atoms = {"atoms": count, "support": (float(values[0]), float(values[-1]))}
        actions = _rows(arrays, output) // atoms["atoms"]
        shape = Layout(
            observation=(4, 84, 84), actions=actions, scale=1 / 255, convolutions=convolutions, **layout, **atoms
        )
        return Description(layout=shape, environment=CHAINERRL_ENVIRONMENT)

    return describe


def _rainbow(arrays: Arrays) -> Description:
    # One layer serves both streams there: its first half feeds the advantage.
    for name in [name for name in arrays if name.startswith("both/")]:
        half, both = _rows(arrays, name) // 2, arrays.pop(name)
        arrays[name.replace("both", "advantage/0")], arrays[name.replace("both", "value/0")] = (
            both[:half],
            both[half:],
        )
    return _chainerrl("advantage/1/mu/W", branch=512, dueling=True, noise=0.5)(arrays)


def _convolutions(parent: str, count: int) -> dict[str, str]:
    return {f"{parent}/{index}": f"conv/{index}" for index in range(count)}


_NATURE_HEAD = _convolutions("0", 3) | {"0/3": "hidden/0"}
_RAINBOW_STREAMS = {"main_stream": "both", "a_stream": "advantage/1", "v_stream": "value/1"}
_DUELING_STREAMS = {
    "a_stream/hidden_layers/0": "advantage/0",
    "a_stream/output": "advantage/1",
    "v_stream/hidden_layers/0": "value/0",
    "v_stream/output": "value/1",
}

# Nature comes before NIPS, whose names are a subset of its own.
LAYOUTS = [
    Foreign({name: name for name in ("c1", "c2", "l3", "l4")}, _original),
    Foreign(_NATURE_HEAD | {"1": "advantage/0"}, _chainerrl("advantage/0/W", hidden=(512,))),
    Foreign(
        _NATURE_HEAD | {"1/model/0/output": "advantage/0"}, _chainerrl("advantage/0/W", hidden=(512,)), ("1/z_values",)
    ),
    Foreign(
        _convolutions("0", 2) | {"0/2": "hidden/0", "1": "advantage/0"},
        _chainerrl("advantage/0/W", ((16, 8, 4, 0), (32, 4, 2, 0)), hidden=(256,)),
    ),
    Foreign(_convolutions("conv_layers", 3) | _DUELING_STREAMS, _chainerrl("advantage/1/W", branch=512, dueling=True)),
    Foreign(
        _convolutions("conv_layers", 3)
        | {
            f"{theirs}/{part}": f"{ours}/{part}"
            for theirs, ours in _RAINBOW_STREAMS.items()
            for part in ("mu", "sigma")
        },
        _rainbow,
        ("z_values",),
    ),
]


def find_prefix(wanted: Iterable[str], names: Collection[str]) -> str | None:
    """The prefix, such as `predictor/`, under which all the wanted names stand. Online networks beat targets."""
    first, *others = wanted
    prefixes = [name.removesuffix(first) for name in names if name == first or name.endswith("/" + first)]
    complete = [prefix for prefix in prefixes if all(prefix + other in names for other in others)]
    best = [prefix for prefix in complete if "target" not in prefix] or complete
    if len(best) > 1:
        raise InputError(f"it holds several models, under {best[0]!r} and {best[1]!r}", "save the one you want alone")
    return best[0] if best else None


def why_unknown(names: Collection[str]) -> str:
    if "t" in names and "epoch" in names:
        return "it holds an optimizer's state, not a model; give the model's file, usually model.npz"
    for layout in LAYOUTS:
        missing = [name for name in layout.names if name not in names]
        if len(missing) <= len(layout.names) // 2:
            return f"it lacks {missing[0]}; save the whole model again"
    return (
        f"its entries ({', '.join(map(repr, sorted(names)[:3])):.120}, ...) are those of no network that "
        "chainerdqn knows; load it in Python with chainerdqn.load_model(path, into=your_chain)"
    )
