"""Which of Chainer's functions a network calls, and on what."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import chainer
import numpy as np

from chainerdqn.ops.dispatch import kernels_switched

# No axis of a real network is likely to be this long by chance, with all its rows alike.
BATCH = 11


@dataclass(frozen=True)
class Value:
    """An array of the traced pass. It has a name if it depends on an input, and is a constant otherwise."""

    array: np.ndarray
    name: str | None = None


@dataclass(frozen=True)
class Call:
    function: Any
    inputs: list[Value]
    output: str
    # Of the output, and its place among those of the function.
    shape: tuple[int, ...]
    place: int


class _Arguments(chainer.FunctionHook):
    """Chainer's graph keeps only the arrays that a backward pass needs."""

    def __init__(self) -> None:
        self.of: dict[Any, tuple[np.ndarray, ...]] = {}

    def forward_preprocess(self, function: Any, in_data: tuple[np.ndarray, ...]) -> None:
        self.of[function] = in_data


class _Input(chainer.Variable):
    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        # NumPy would fail too, but only after making a Variable of every pixel.
        raise TypeError("a Variable is no array")


def trace(forward: Callable[..., chainer.Variable], inputs: Mapping[str, np.ndarray]) -> tuple[list[Call], Value]:
    """The calls that lead from the inputs to the result, in order."""
    with kernels_switched(False), chainer.using_config("train", False), chainer.force_backprop_mode():
        try:
            with _Arguments() as arguments:
                result = forward(*map(_Input, inputs.values()))
        except Exception:  # some chains take only bare arrays, which they wrap themselves
            with _Arguments() as arguments:
                result = forward(*inputs.values())
    calls, names = list[Call](), dict[Any, str]()

    def value(node: Any, array: np.ndarray) -> Value:
        for name, given in inputs.items():
            if node.creator_node is None and array.size == given.size and np.array_equal(array.flat, given.flat):
                if array.shape == given.shape:
                    return Value(array, name)
                names[node] = f"v{len(calls)}"
                calls.append(Call(_RESHAPE, [Value(given, name)], names[node], array.shape, 0))
        return Value(array, names.get(node))

    for node in sorted(_results_before(result.node), key=lambda node: node.rank):
        function = node.creator_node
        seen = arguments.of[getattr(function, "function", function)]
        operands = [value(*each) for each in zip(function.inputs, seen, strict=True)]
        if any(operand.name for operand in operands):
            names[node], place = f"v{len(calls)}", [each() for each in function.outputs].index(node)
            calls.append(Call(getattr(function, "function", function), operands, names[node], node.shape, place))
    return calls, value(result.node, result.array)


_RESHAPE = chainer.functions.array.reshape.Reshape((-1,))


def _results_before(last: Any) -> Iterator[Any]:
    nodes, seen = [last], {last}
    for node in nodes:
        if node.creator_node is not None:
            yield node
            nodes += (earlier := [each for each in dict.fromkeys(node.creator_node.inputs) if each not in seen])
            seen.update(earlier)
