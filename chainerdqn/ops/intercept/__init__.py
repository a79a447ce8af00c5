"""Sending ordinary Chainer calls on NumPy arrays to the kernels.

Every function goes through `FunctionNode.apply`, every backward pass through `_backprop_to_all` and every optimizer
through `UpdateRule.update_core`, under whatever name a program has imported them. So those three are wrapped, when
routing is first asked for.
"""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from chainer import FunctionNode, UpdateRule, Variable, _backprop
from chainer.variable import VariableNode

from chainerdqn.ops.autograd.lazy import LazyArray
from chainerdqn.ops.autograd.tape import backpropagate, is_watched
from chainerdqn.ops.dispatch import Array, Tensor, configured, falls_back_to, kernel, require
from chainerdqn.ops.intercept.functions import NO_KERNEL, REPLACED, apply_on_kernel, are_chainers, plain_values
from chainerdqn.ops.intercept.routes import RULES


class _Scopes(threading.local):
    depth = 0


_scopes, _everywhere = _Scopes(), False
_wrapping = threading.Lock()
# What the wrappers replaced: Chainer's own code, or someone else's wrapper of it.
_replaced: dict[str, Callable[..., Any]] = {}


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
            _let_variables_be_lazy()
            _replaced.update(
                apply=FunctionNode.apply, backprop=_backprop._backprop_to_all, update=UpdateRule.update_core
            )
            FunctionNode.apply, _backprop._backprop_to_all, UpdateRule.update_core = _apply, _backprop_to_all, _update


def _let_variables_be_lazy() -> None:
    """Links ask for their input's shape, which must not count as a look at its array."""

    def without_looking(stock: Callable[[Variable], object], read: Callable[[Array], object]) -> Callable[..., object]:
        def get(variable: Variable) -> object:
            cell = variable._data
            return read(cell.array) if type(cell) is LazyArray and not cell.seen else stock(variable)

        return get

    for name in "shape", "ndim", "size", "dtype":
        stock = getattr(Variable, name)
        setattr(Variable, name, stock.getter(without_looking(stock.fget, operator.attrgetter(name))))
    Variable.__len__ = without_looking(Variable.__len__, len)
    # A leaf with a lazy gradient has `_grad_var` alone.
    Variable._grad = functools.cached_property(lambda leaf: None if leaf._grad_var is None else leaf._grad_var.array)
    Variable._grad.__set_name__(Variable, "_grad")


def _stock_apply(function: FunctionNode, inputs: Sequence[Tensor]) -> tuple[Variable, ...]:
    return _replaced["apply"](function, inputs)


_routed_apply = falls_back_to(_stock_apply, lambda function: function._impl_name)(apply_on_kernel)


def _apply(function: FunctionNode, inputs: Sequence[Tensor]) -> tuple[Variable, ...]:
    return (_routed_apply if _everywhere or _scopes.depth else _replaced["apply"])(function, inputs)


def _backprop_to_all(
    outputs: list[tuple[VariableNode, Variable | None]], retain_grad: bool, loss_scale: float | None
) -> None:
    is_usual = len(outputs) == 1 and not retain_grad and loss_scale is None and not configured("enable_backprop")
    gradient = outputs[0][1].raw_array if is_usual and outputs[0][1] is not None else None
    if type(gradient) is not np.ndarray or is_watched() or not backpropagate(outputs[0][0], gradient):
        _replaced["backprop"](outputs, retain_grad, loss_scale)


def _stock_update(rule: UpdateRule, parameter: Variable) -> None:
    _replaced["update"](rule, parameter)


@falls_back_to(_stock_update, lambda rule: type(rule).__name__)
def _routed_update(rule: UpdateRule, parameter: Variable) -> None:
    require(type(rule) in RULES, NO_KERNEL)
    require(are_chainers(type(rule).update_core_cpu) and "update_core_cpu" not in vars(rule), REPLACED)
    if parameter.grad is not None:
        plain_values([parameter])
        name, moments, read_settings = RULES[type(rule)]
        rate, *settings = read_settings(rule, rule.hyperparam)
        tensor = rate, parameter.grad, parameter.array, [rule.state[moment] for moment in moments]
        kernel(name, parameter.array)([tensor], *settings)


def _update(rule: UpdateRule, parameter: Variable) -> None:
    (_routed_update if _everywhere or _scopes.depth else _stock_update)(rule, parameter)
