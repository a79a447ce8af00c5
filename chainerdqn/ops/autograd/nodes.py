"""Layers, each a forward pass that has run, and the nodes that hold them in Chainer's graph."""

import itertools
import operator
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeAlias

import chainer
import numpy as np
from chainer import FunctionNode, Variable
from chainer.backend import get_array_module
from chainer.variable import VariableNode
from numpy import ndarray

from chainerdqn._ext.kernels import Activation, Convolution, Dense, Normalization
from chainerdqn.ops.autograd.lazy import LazyArray, Value, peek
from chainerdqn.ops.autograd.plans import add, recordable
from chainerdqn.ops.dispatch import Array, Tensor

# Pairs of an input and its gradient.
InputGradients: TypeAlias = Iterable[tuple[VariableNode, Value | None]]
# How many functions take each intermediate result.
Uses: TypeAlias = dict[VariableNode, int]


class Layer(Protocol):
    """A forward pass that has run. `backward` gives a gradient for each operand; the first only with `want_gx`."""

    y: Array

    def backward(self, gy: Array, want_gx: bool) -> Sequence[Array | None]: ...


class CompiledNode(FunctionNode):
    """A node that `backpropagate` differentiates on bare arrays."""

    _output_count = 1
    _output_layouts = (None,)

    layer: Any

    def step_back(self, gy: Value, uses: Uses) -> InputGradients | None:
        """Returns None if the node has become one of Chainer's own, which Chainer must differentiate."""
        raise NotImplementedError

    def is_undisturbed(self) -> bool:
        """Whether a kernel behind this node may take its backward pass for granted."""
        return True


class LayerNode(CompiledNode):
    """The node of a block."""

    # Which of the layer's operands are `inputs`: those that need a gradient.
    positions: list[int]

    @property
    def label(self) -> str:
        return type(self.layer).__name__

    def join(self, layer: Layer, operands: Sequence[Tensor], y: Variable) -> None:
        """Becomes the creator of `y`, if any operand needs a gradient."""
        positions, inputs, rank = [], [], 0
        for position, operand in enumerate(operands):
            if isinstance(operand, Variable) and operand._requires_grad:
                positions.append(position)
                inputs.append(operand._node)
                rank = max(rank, operand._node._rank)
        if inputs:
            self.layer, self.positions, self.inputs, self.rank = layer, positions, tuple(inputs), rank
            self.outputs = (weakref.ref(y._node),)
            y._node._creator_node, y._node._rank = self, rank + 1
        else:
            y._requires_grad = y._node._requires_grad = False

    def step_back(self, gy: Value, uses: Uses) -> InputGradients:
        layer, x = self.layer, self.inputs[0]
        want_gx = self.positions[0] == 0 and is_wanted(x)
        if want_gx and type(layer) is Dense:
            gradients = layer.backward(peek(gy), True, is_rectified(x, LayerNode))
        else:
            gradients = layer.backward(peek(gy), want_gx)
        return zip(self.inputs, [gradients[position] for position in self.positions], strict=True)

    def backward(self, indexes: tuple[int, ...], grad_outputs: tuple[Variable | None]) -> Sequence[Variable | None]:
        (gy,) = grad_outputs
        if gy is None:
            return [None] * len(indexes)
        if chainer.config.enable_backprop:
            raise NotImplementedError("the blocks have no second derivatives; call ops.set_kernels(False)")
        gradients = self.layer.backward(gy.array, self.positions[indexes[0]] == 0)
        return [wrap(gradients[self.positions[index]], False) for index in indexes]


def is_wanted(x: VariableNode) -> bool:
    """Whether anyone could read the gradient of `x`. Old programs wrap their screens in a Variable, and drop it."""
    while isinstance(x._creator_node, CompiledNode) and len(x._creator_node.inputs) == 1:
        x = x._creator_node.inputs[0]
    return x._requires_grad and (x._creator_node is not None or x._variable() is not None)


def is_rectified(x: VariableNode, kind: type[CompiledNode]) -> bool:
    """Whether nodes of this kind made `x` with a ReLU, which will drop the gradient wherever `x` is zero."""
    node = x._creator_node
    if not isinstance(node, kind) or not node.is_undisturbed():
        return False
    if type(node.layer) is Reshape:
        return is_rectified(node.inputs[0], kind)
    return isinstance(node.layer, Activation | Convolution | Dense | Normalization) and node.layer.slope == 0


def wrap(value: Value, requires_grad: bool, kind: type[Variable] = Variable) -> Variable:
    """`kind(value, requires_grad=requires_grad)`, in a tenth of the time."""
    variable = object.__new__(kind)
    node = object.__new__(VariableNode)
    variable._data, array = (value, value.array) if isinstance(value, LazyArray) else ([value], value)
    # Chainer works the device out when it is first asked for.
    variable._device = variable._grad = variable._grad_var = variable._loss_scale = node.name = None
    variable._node, variable._grad_valid = node, True
    variable._requires_grad = node._requires_grad = requires_grad
    node._variable, node.dtype, node.shape = weakref.ref(variable), array.dtype, array.shape
    return variable


# NumPy computes the layers below as fast as a kernel would. They spare Chainer's bookkeeping, which costs more.


class Reshape:
    def __init__(self, x: ndarray, *shape: int | Sequence[int]) -> None:
        self.y, self._shape = _reshaped(x, *shape), x.shape

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray]:
        return (_reshaped(gy, self._shape),)


def _reshaped(x: ndarray, *shape: int | Sequence[int]) -> ndarray:
    """In C order the result is a view. Otherwise it may be a copy, which a plan must make again."""
    return x.reshape(*shape) if x.flags.c_contiguous else _recordable_reshape(x, *shape)  # type: ignore[arg-type]


@recordable
def _recordable_reshape(x: ndarray, *shape: int) -> ndarray:
    return x.reshape(*shape)


class Sum:
    def __init__(self, first: ndarray, second: ndarray) -> None:
        self.y = add(first, second)

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray, ndarray]:
        return gy, gy


class Product:
    def __init__(self, first: ndarray, second: ndarray) -> None:
        self.y, self._first, self._second = recordable(operator.mul)(first, second), first, second

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray, ndarray]:
        first, second = self._first, self._second
        return _summed_product(gy, second, first.shape), _summed_product(gy, first, second.shape)


@recordable
def _summed_product(first: ndarray, second: ndarray, shape: tuple[int, ...]) -> ndarray:
    array = first * second
    axes = tuple(axis for axis, length in enumerate(shape) if length != array.shape[axis])
    return array.sum(axis=axes, keepdims=True) if axes else array


class SwappedAxes:
    def __init__(self, x: ndarray) -> None:
        self.y = x.swapaxes(1, 2)

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray]:
        return (gy.swapaxes(1, 2),)


class Scale:
    def __init__(self, x: ndarray, factor: float) -> None:
        self._factor = np.float32(factor)
        self.y = x * self._factor

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray]:
        return (gy * self._factor,)


class Concatenation:
    def __init__(self, parts: Sequence[ndarray], axis: int) -> None:
        self.y = recordable(get_array_module(parts[0]).concatenate)(tuple(parts), axis)
        self._sizes, self._axis = [part.shape[axis] for part in parts], axis

    def backward(self, gy: ndarray, want_gx: bool) -> list[ndarray]:
        return split(gy, self._sizes, self._axis)


def split(array: Array, sizes: list[int], axis: int) -> list[Array]:
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [array[(slice(None),) * (axis % array.ndim) + (slice(start, stop),)] for start, stop in ends]


class Tanh:
    def __init__(self, x: ndarray) -> None:
        self.y = np.tanh(x)

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray]:
        return (gy * (1 - self.y * self.y),)


class Sigmoid:
    def __init__(self, x: ndarray) -> None:
        self.y = np.tanh(x * 0.5) * 0.5 + 0.5

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray]:
        return (gy * self.y * (1 - self.y),)


class Elu:
    def __init__(self, x: ndarray, alpha: float) -> None:
        self.y, self._alpha = np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0)), alpha

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray]:
        return (gy * np.where(self.y > 0, 1, self.y + self._alpha),)
