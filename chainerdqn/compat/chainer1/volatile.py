"""`volatile`: what is computed from a volatile variable is volatile too, and has no graph behind it."""

import enum
import functools
from types import ModuleType
from typing import Any

import chainer

from chainerdqn.compat import imports
from chainerdqn.compat.chainer1 import differences


class Flag(enum.Enum):
    ON, OFF, AUTO = True, False, None

    @classmethod
    def _missing_(cls, value: object) -> "Flag | None":
        return cls.__members__.get(str(value).upper())

    def __bool__(self) -> bool:
        return self is Flag.ON

    def __eq__(self, other: object) -> bool:
        return self is Flag(other)

    __hash__ = enum.Enum.__hash__


def install() -> None:
    flag = ModuleType("chainer.flag")
    for module in (chainer, flag):
        vars(module).update(Flag.__members__, Flag=Flag)
    imports.alias(flag, flag.__name__)
    initialize = chainer.Variable.__init__

    @functools.wraps(initialize)
    def init(variable: Any, data: Any = None, volatile: Any = Flag.OFF, **options: Any) -> None:
        initialize(variable, data, **options)
        if volatile is not Flag.OFF:
            variable.volatile = volatile

    chainer.Variable.__init__ = init
    chainer.Variable._volatile = Flag.OFF
    chainer.Variable.volatile = property(lambda variable: variable._volatile, _set_volatile)


def _set_volatile(variable: Any, value: Any) -> None:
    differences.mention()
    variable._volatile = Flag(value)
    if variable._volatile:
        _spread_volatility()


@functools.cache
def _spread_volatility() -> None:
    """Only programs that make a volatile variable pay for this check."""
    apply = chainer.FunctionNode.apply

    @functools.wraps(apply)
    def apply_volatile(node: Any, inputs: Any) -> Any:
        if not any(getattr(each, "_volatile", None) is Flag.ON for each in inputs):
            return apply(node, inputs)
        with chainer.no_backprop_mode():
            outputs = apply(node, inputs)
        for output in outputs:
            output._volatile = Flag.ON
        return outputs

    chainer.FunctionNode.apply = apply_volatile
