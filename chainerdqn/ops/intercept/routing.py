"""Sending ordinary Chainer calls on NumPy arrays to the kernels.

Every function goes through `FunctionNode.apply`, every backward pass through `_backprop_to_all` and every optimizer
through `UpdateRule.update_core`, under whatever name a program has imported them. So those three are wrapped, when
routing is first asked for. Nothing is deferred: each call has its value when it returns.
"""

import copy
import threading
from collections.abc import Sequence
from typing import Any

import chainer
import numpy as np
from chainer import FunctionNode, UpdateRule, Variable, _backprop
from chainer.functions.normalization.batch_normalization import FixedBatchNormalization

from chainerdqn._ext.kernels import Unsupported
from chainerdqn.ops.autograd.backward import backpropagate, is_watched
from chainerdqn.ops.autograd.nodes import LayerNode, wrap
from chainerdqn.ops.dispatch import falls_back_to, require
from chainerdqn.ops.intercept.routes import ROUTES
from chainerdqn.ops.intercept.rules import RULES
from chainerdqn.ops.stock import Tensor

_config = chainer.config
_FLOAT32 = np.dtype(np.float32)
_NO_KERNEL = "no kernel"


class _Scopes(threading.local):
    depth = 0


_scopes, _everywhere = _Scopes(), False
_wrapping = threading.Lock()
# What the wrappers replaced: Chainer's own code, or someone else's wrapper of it.
_replaced: dict[str, Any] = {}


def route_chainer() -> None:
    """From now on, in every thread, Chainer's functions and optimizers run on the kernels where they can."""
    global _everywhere
    _wrap_chainer()
    _everywhere = True


class routed:
    """`with routed():` is `route_chainer` for one block of one thread. The backward pass may come after it."""

    def __enter__(self) -> None:
        if not _replaced:
            _wrap_chainer()
        _scopes.depth += 1

    def __exit__(self, *error: object) -> None:
        _scopes.depth -= 1


def _wrap_chainer() -> None:
    with _wrapping:
        if not _replaced:
            _replaced.update(
                apply=FunctionNode.apply, backprop=_backprop._backprop_to_all, update=UpdateRule.update_core
            )
            FunctionNode.apply, _backprop._backprop_to_all, UpdateRule.update_core = _apply, _backprop_to_all, _update


class RoutedNode(LayerNode):
    """Keeps the function that it stands for, from which Chainer can take second derivatives."""

    function: FunctionNode
    arrays: list[np.ndarray]

    def differentiable_backward(self, indexes: tuple[int, ...], gy: Variable) -> Sequence[Variable | None]:
        operands: list[Tensor] = list(self.arrays)
        for position, node in zip(self.positions, self.inputs, strict=True):
            operands[position] = Variable._init_unchecked(operands[position], node=node)
        function = copy.copy(self.function)
        _stock_apply(function, operands)
        return function._backward_target_inputs(tuple(self.positions[index] for index in indexes), (gy,))


def _stock_apply(function: FunctionNode, inputs: Sequence[Tensor]) -> tuple[Variable, ...]:
    return _replaced["apply"](function, inputs)


@falls_back_to(_stock_apply, lambda function: function._impl_name)
def _routed_apply(function: FunctionNode, inputs: Sequence[Tensor]) -> tuple[Variable, ...]:
    route = ROUTES.get(type(function))
    if route is None:
        raise Unsupported(_NO_KERNEL)
    if function._local_function_hooks or is_watched() or _config.schedule_func is not None:
        raise Unsupported("function hooks, debug mode or a static graph")
    arrays, requires_grad = _plain_arrays(inputs)
    if type(function) is FixedBatchNormalization:
        require(not _plain_arrays(inputs[3:])[1], "statistics that need a gradient")
    layer = route(function, *arrays)
    y = wrap(layer.y, requires_grad)
    if requires_grad and _config.enable_backprop:
        node = RoutedNode()
        node.function, node.arrays = function, arrays
        node.join(layer, inputs, y)
    return (y,)


def _plain_arrays(inputs: Sequence[Tensor]) -> tuple[list[np.ndarray], bool]:
    """The operands' arrays, and whether any of them needs a gradient."""
    arrays, requires_grad = [], False
    for x in inputs:
        if isinstance(x, Variable):
            require(x._layout is None, "a memory layout for cuDNN")
            requires_grad, x = requires_grad or x._requires_grad, x._data[0]
        if type(x) is not np.ndarray:
            raise Unsupported("an array that is not NumPy's")
        if x.dtype != _FLOAT32 or not x.ndim:
            raise Unsupported("a dtype other than float32" if x.ndim else "a scalar")
        arrays.append(x)
    return arrays, requires_grad


def _apply(function: FunctionNode, inputs: Sequence[Tensor]) -> tuple[Variable, ...]:
    return (_routed_apply if _everywhere or _scopes.depth else _replaced["apply"])(function, inputs)


def _backprop_to_all(outputs: list[Any], retain_grad: bool, loss_scale: float | None) -> None:
    is_usual = len(outputs) == 1 and not retain_grad and loss_scale is None and not _config.enable_backprop
    gradient = outputs[0][1].raw_array if is_usual and outputs[0][1] is not None else None
    if type(gradient) is not np.ndarray or is_watched() or not backpropagate(outputs[0][0], gradient):
        _replaced["backprop"](outputs, retain_grad, loss_scale)


def _stock_update(rule: UpdateRule, parameter: Variable) -> None:
    _replaced["update"](rule, parameter)


@falls_back_to(_stock_update, lambda rule: type(rule).__name__)
def _routed_update(rule: UpdateRule, parameter: Variable) -> None:
    require(type(rule) in RULES, _NO_KERNEL)
    if parameter.grad is not None:
        _plain_arrays([parameter])
        RULES[type(rule)](rule, parameter)


def _update(rule: UpdateRule, parameter: Variable) -> None:
    (_routed_update if _everywhere or _scopes.depth else _stock_update)(rule, parameter)
