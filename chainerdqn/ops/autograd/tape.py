"""Recording the blocks' layers in Chainer's graph.

`FunctionNode.apply` and `Variable.backward` take longer than a small layer's arithmetic, so this module builds the
same graph directly, and `backward.py` walks it, through private fields of Chainer 7.8.1, the last release.
"""

from collections.abc import Callable
from typing import Any

import chainer
import numpy as np
from chainer import Variable

from chainerdqn.ops.autograd.backward import backpropagate
from chainerdqn.ops.autograd.nodes import Layer, LayerNode, Reshape, wrap
from chainerdqn.ops.dispatch import Array, Tensor, configured


class Output(Variable):
    """A block's output: a Variable with two short cuts."""

    def reshape(self, *shape: int | tuple[int, ...]) -> Variable:
        return apply(Reshape, (self,), *shape)

    def backward(self, *options: Any, **named_options: Any) -> None:
        gradient = self.grad
        if options or named_options or gradient is None:
            done = False
        elif type(gradient) is np.ndarray:
            done = backpropagate(self._node, gradient)
        else:
            with chainer.using_device(self.device):
                done = backpropagate(self._node, gradient)
        if done:
            self.cleargrad()
        else:
            super().backward(*options, **named_options)


def backward_from(output: Variable, gradient: Array) -> None:
    """Sets `output.grad` and calls `backward`. Where the gradient plainly fits, Chainer's slow check is skipped."""
    y = output._data[0]
    fits = type(gradient) is type(y) is np.ndarray and (gradient.shape, gradient.dtype) == (y.shape, y.dtype)
    if not (fits and type(output) is Output and backpropagate(output._node, gradient)):
        output.grad = gradient
        output.backward()


def array_of(x: Tensor) -> Array:
    return x._data[0] if isinstance(x, Variable) else x


def record(layer: Layer, *operands: Tensor) -> Output:
    """The layer's output, joined to the graph if Chainer is recording one."""
    y = wrap(layer.y, True, Output)
    if configured("enable_backprop"):
        LayerNode().join(layer, operands, y)
    return y


def apply(kind: Callable[..., Layer], operands: tuple[Tensor, ...], *options: Any) -> Output:
    """Runs a layer on the operands' arrays, and records it."""
    return record(kind(*map(array_of, operands), *options), *operands)
