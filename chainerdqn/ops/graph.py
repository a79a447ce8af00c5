"""Compiled layers in Chainer's graph.

`FunctionNode.apply` and `Variable.backward` take longer than a small layer's arithmetic, so this module builds and
walks the same graph directly. It alone knows the private fields of Chainer 7.8.1, the last release.
"""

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
_CPU = chainer.get_device("@numpy")


class Layer(Protocol):
    """A forward pass that has run."""

    y: np.ndarray

    def backward(self, gy: np.ndarray, want_gx: bool) -> Sequence[np.ndarray | None]: ...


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

    def backward(
        self, indexes: tuple[int, ...], grad_outputs: tuple[Variable | None]
    ) -> list[Variable | None]:
        if _config.enable_backprop:
            raise NotImplementedError(
                "the kernels have no second derivatives; call ops.set_kernels(False) first"
            )
        (gy,) = grad_outputs
        return (
            [None] * len(indexes) if gy is None else [_variable(g, False) for g in self.gradients(gy.array)]
        )


def array_of(x: Tensor) -> Any:
    return x._data[0] if isinstance(x, Variable) else x


def _variable(array: np.ndarray, requires_grad: bool) -> Variable:
    variable, node = object.__new__(Variable), object.__new__(VariableNode)
    variable._data, variable._node, variable._device = [array], node, _CPU
    variable._grad = variable._grad_var = variable._loss_scale = variable._layout = node.name = None
    variable._grad_valid = True
    variable._requires_grad = node._requires_grad = requires_grad
    node._variable, node.dtype, node.shape = weakref.ref(variable), array.dtype, array.shape
    return variable


def record(layer: Layer, *operands: Tensor) -> Variable:
    """The layer's output, joined to the graph if Chainer is recording one."""
    if not _config.enable_backprop:
        return _variable(layer.y, False)
    positions, inputs, rank = [], [], 0
    for position, operand in enumerate(operands):
        if isinstance(operand, Variable) and operand._requires_grad:
            positions.append(position)
            inputs.append(operand._node)
            rank = max(rank, operand._node._rank)
    y = _variable(layer.y, bool(inputs))
    if inputs:
        node = LayerNode()
        node.layer, node.positions, node.inputs, node.rank = layer, positions, tuple(inputs), rank
        node.outputs = (weakref.ref(y._node),)
        y._node._creator_node, y._node._rank = node, rank + 1
    return y


def _compiled_steps(output: Variable) -> list[VariableNode] | None:
    """The results that lead to `output`, last first; None if one comes from a stock function other than concat."""
    steps = [output._node]
    for step in steps:
        if type(step._creator_node) not in (LayerNode, Concat):
            return None
        steps += [x for x in step._creator_node.inputs if x._creator_node is not None and x not in steps]
    return sorted(steps, key=lambda step: -step._rank)


def backward(output: Variable, gradient: Any) -> None:
    """`output.grad = gradient; output.backward()`, but quicker on a graph of compiled layers."""
    steps = _compiled_steps(output) if type(gradient) is np.ndarray else None
    if steps is None:
        output.grad = gradient
        output.backward()
        return
    pending = {output._node: gradient}
    for step in steps:
        node, gy = step._creator_node, pending.pop(step)
        if type(node) is LayerNode:
            gradients = node.gradients(gy)
        else:
            gradients = np.split(gy, np.cumsum([x.shape[node.axis] for x in node.inputs]), node.axis)[:-1]
        for x, gx in zip(node.inputs, gradients, strict=True):
            pending[x] = pending[x] + gx if x in pending else gx
    for leaf, gx in pending.items():
        variable = leaf._variable()
        if variable is not None and leaf._requires_grad:
            variable._grad = gx if variable._grad is None else variable._grad + gx
            variable._grad_var = variable._loss_scale = None
            variable._grad_valid = True
