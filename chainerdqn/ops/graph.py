"""Compiled layers in Chainer's graph.

`FunctionNode.apply` and `Variable.backward` take longer than a small layer's arithmetic, so this module
builds and walks the same graph directly, through private fields of Chainer 7.8.1, the last release.
"""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any, Protocol

import chainer
import numpy as np
from chainer import FunctionNode, Variable
from chainer.functions.array.concat import Concat
from chainer.variable import VariableNode

from chainerdqn.ops.stock import Tensor

_config = chainer.config


class Layer(Protocol):
    """A forward pass that has run."""

    y: np.ndarray

    def backward(self, gy: np.ndarray, want_gx: bool) -> Sequence[np.ndarray | None]: ...


class Reshape:
    def __init__(self, x: np.ndarray, *shape: Any) -> None:
        self.y, self._shape = x.reshape(*shape), x.shape

    def backward(self, gy: np.ndarray, want_gx: bool) -> tuple[np.ndarray]:
        return (gy.reshape(self._shape),)


class LayerNode(FunctionNode):
    _output_count = 1
    _output_layouts = (None,)

    layer: Layer
    # Which of the layer's operands are `inputs`: those that need a gradient.
    positions: list[int]

    @property
    def label(self) -> str:
        return type(self.layer).__name__

    def gradients(self, gy: np.ndarray) -> list[Any]:
        gradients = self.layer.backward(gy, self.positions[0] == 0)
        return [gradients[position] for position in self.positions]

    def backward(self, indexes: tuple[int, ...], grad_outputs: tuple[Any]) -> Sequence[Variable | None]:
        if _config.enable_backprop:
            raise NotImplementedError("the kernels have no second derivatives; call ops.set_kernels(False)")
        (gy,) = grad_outputs
        return [None] * len(indexes) if gy is None else [_wrap(g, False) for g in self.gradients(gy.array)]


class Output(Variable):
    """A layer's output: a Variable with two short cuts."""

    def reshape(self, *shape: Any) -> Variable:
        return record(Reshape(self._data[0], *shape), self)

    def backward(self, *options: Any, **named_options: Any) -> None:
        gradient = self.grad
        steps = None if options or named_options or gradient is None else _compiled_steps(self._node)
        if steps is None:
            super().backward(*options, **named_options)
            return
        self.cleargrad()
        if type(gradient) is np.ndarray:
            _backpropagate(steps, gradient)
        else:
            with chainer.using_device(self.device):
                _backpropagate(steps, gradient)


def array_of(x: Tensor) -> Any:
    return x._data[0] if isinstance(x, Variable) else x


def _wrap(array: np.ndarray, requires_grad: bool) -> Output:
    variable, node = object.__new__(Output), object.__new__(VariableNode)
    variable._data, variable._node = [array], node
    # Chainer works the device out when it is first asked for.
    variable._device = variable._grad = variable._grad_var = variable._loss_scale = node.name = None
    variable._grad_valid = True
    variable._requires_grad = node._requires_grad = requires_grad
    node._variable, node.dtype, node.shape = weakref.ref(variable), array.dtype, array.shape
    return variable


def record(layer: Layer, *operands: Tensor) -> Output:
    """The layer's output, joined to the graph if Chainer is recording one."""
    if not _config.enable_backprop:
        return _wrap(layer.y, True)
    positions, inputs, rank = [], [], 0
    for position, operand in enumerate(operands):
        if isinstance(operand, Variable) and operand._requires_grad:
            positions.append(position)
            inputs.append(operand._node)
            rank = max(rank, operand._node._rank)
    y = _wrap(layer.y, bool(inputs))
    if inputs:
        node = LayerNode()
        node.layer, node.positions, node.inputs, node.rank = layer, positions, tuple(inputs), rank
        node.outputs = (weakref.ref(y._node),)
        y._node._creator_node, y._node._rank = node, rank + 1
    return y


def _compiled_steps(output: VariableNode) -> list[VariableNode] | None:
    """The results that lead to `output`, last first; None if any needs Chainer's own backward pass."""
    steps, seen = [output], {output}
    for step in steps:
        if type(step._creator_node) not in (LayerNode, Concat):
            return None
        for x in step._creator_node.inputs:
            if x._creator_node is not None and x not in seen:
                steps.append(x)
                seen.add(x)
    return sorted(steps, key=lambda step: -step._rank)


def _split(array: Any, sizes: list[int], axis: int) -> list[Any]:
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [array[(slice(None),) * axis + (slice(start, stop),)] for start, stop in ends]


def _backpropagate(steps: list[VariableNode], gradient: np.ndarray) -> None:
    pending = {steps[0]: gradient}
    for step in steps:
        node, gy = step._creator_node, pending.pop(step)
        if type(node) is LayerNode:
            gradients = node.gradients(gy)
        else:
            gradients = _split(gy, [x.shape[node.axis] for x in node.inputs], node.axis % gy.ndim)
        for x, gx in zip(node.inputs, gradients, strict=True):
            pending[x] = pending[x] + gx if x in pending else gx
    for leaf, gx in pending.items():
        variable = leaf._variable()
        if variable is not None and leaf._requires_grad:
            earlier = variable._grad if variable._grad_var is None else variable._grad_var.array
            variable._set_grad_without_check(gx if earlier is None else earlier + gx)
            variable._loss_scale = None
