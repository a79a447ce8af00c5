"""A layer that has run, as a node of Chainer's graph."""

import weakref
from collections.abc import Sequence
from typing import Any, Protocol

import chainer
import numpy as np
from chainer import FunctionNode, Variable
from chainer.variable import VariableNode

from chainerdqn.ops.stock import Tensor


class Layer(Protocol):
    """A forward pass that has run."""

    y: np.ndarray

    def backward(self, gy: np.ndarray, want_gx: bool) -> Sequence[np.ndarray | None]: ...


class LayerNode(FunctionNode):
    _output_count = 1
    _output_layouts = (None,)

    layer: Any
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

    def backward(self, indexes: tuple[int, ...], grad_outputs: tuple[Any]) -> Sequence[Variable | None]:
        (gy,) = grad_outputs
        if gy is None:
            return [None] * len(indexes)
        if chainer.config.enable_backprop:
            return self.differentiable_backward(indexes, gy)
        gradients = self.layer.backward(gy.array, self.positions[indexes[0]] == 0)
        return [wrap(gradients[self.positions[index]], False) for index in indexes]

    def differentiable_backward(self, indexes: tuple[int, ...], gy: Variable) -> Sequence[Variable | None]:
        raise NotImplementedError("the blocks have no second derivatives; call ops.set_kernels(False)")


def wrap(array: Any, requires_grad: bool, kind: type = Variable) -> Any:
    """`kind(array, requires_grad=requires_grad)`, in a tenth of the time."""
    variable: Any = object.__new__(kind)
    node = object.__new__(VariableNode)
    variable._data, variable._node = [array], node
    # Chainer works the device out when it is first asked for.
    variable._device = variable._grad = variable._grad_var = variable._loss_scale = node.name = None
    variable._grad_valid = True
    variable._requires_grad = node._requires_grad = requires_grad
    node._variable, node.dtype, node.shape = weakref.ref(variable), array.dtype, array.shape
    return variable
