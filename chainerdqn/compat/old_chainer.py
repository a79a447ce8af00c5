"""The classes, methods and flags that Chainer 1.24 had and Chainer 7 has not. Chainer 2 to 6 took almost none away."""

import enum
import functools
import importlib
import math
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import chainer
import numpy as np
from chainer.backends import cuda

from chainerdqn._support import bootstrap
from chainerdqn.compat import has_gpu, old_calls, old_cupy
from chainerdqn.compat.old_python import alias

_LINKS_AMONG_FUNCTIONS = (
    *("Linear", "Bilinear", "Convolution2D", "DilatedConvolution2D", "BatchNormalization", "EmbedID", "Parameter"),
    *("PReLU", "Inception", "InceptionBN", "BinaryHierarchicalSoftmax", "NegativeSampling"),
)


def install(_: ModuleType) -> None:
    bootstrap.require_chainer()
    _install_names()
    _install_optimizers()
    _install_volatile()
    if not has_gpu():
        old_cupy.keep_chainer_on_cpu()
    importlib.import_module("chainerdqn.ops")


def route(ops: ModuleType) -> None:
    """The rest waits until `ops` is whole, since it may be what was importing Chainer."""
    ops.route_chainer()
    old_calls.install()  # Its wrappers go outermost, where they see who calls.


def _of_each_parameter(name: str) -> Any:
    """A link's property, which has that attribute of all its parameters as a tuple."""

    def assign(link: chainer.Link, arrays: Iterable[Any]) -> None:
        for parameter, array in zip(link.params(), arrays, strict=True):
            setattr(parameter, name, array)

    return property(lambda link: tuple(getattr(parameter, name) for parameter in link.params()), assign)


class FunctionSet(chainer.Chain):
    """A chain that takes in any link that is assigned to it."""

    def __init__(self, **links: Any) -> None:
        old_calls.note_chainer_1()
        super().__init__(**links)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, chainer.Link) and not self.within_init_scope:
            self.__dict__.pop(name, None)
            self.add_link(name, value)
        else:
            super().__setattr__(name, value)

    def collect_parameters(self) -> "FunctionSet":
        return self

    def copy_parameters_from(self, params: Iterable[Any]) -> None:
        for mine, theirs in zip(self.parameters, params, strict=True):
            chainer.backend.copyto(mine, theirs)

    parameters, gradients = _of_each_parameter("array"), _of_each_parameter("grad")


def _init_weight(weights: Any, initializer: Any, scale: float = 1.0) -> None:
    chainer.initializers._get_initializer(initializer)(weights)
    weights *= scale


def _add_uninitialized_param(link: Any, name: str) -> None:
    vars(link).setdefault("_awaited_params", []).append(name)


def _has_uninitialized_params(link: Any) -> bool:
    is_awaited = any(not hasattr(link, name) for name in vars(link).get("_awaited_params", ()))
    return is_awaited or any(parameter.array is None for parameter in link.params())


def _install_names() -> None:
    function_set = ModuleType("chainer.function_set")
    chainer.FunctionSet = vars(function_set)["FunctionSet"] = FunctionSet
    alias(function_set, function_set.__name__)
    for name in _LINKS_AMONG_FUNCTIONS:
        setattr(chainer.functions, name, getattr(chainer.links, name))
    chainer.init_weight = chainer.initializers.init_weight = _init_weight
    chainer.Link.add_uninitialized_param = _add_uninitialized_param
    chainer.Link.has_uninitialized_params = property(_has_uninitialized_params)
    vars(cuda).update(
        init=lambda device=None: cuda.check_cuda_available(),
        empty=lambda shape, dtype=np.float32: cuda.cupy.empty(shape, dtype),
        zeros=lambda shape, dtype=np.float32: cuda.cupy.zeros(shape, dtype),
        ones=lambda shape, dtype=np.float32: cuda.cupy.ones(shape, dtype),
        full=lambda shape, fill_value, dtype=np.float32: cuda.cupy.full(shape, fill_value, dtype),
        empty_like=lambda array: cuda.empty(array.shape, array.dtype),
        zeros_like=lambda array: cuda.zeros(array.shape, array.dtype),
        ones_like=lambda array: cuda.ones(array.shape, array.dtype),
        full_like=lambda array, fill_value: cuda.full(array.shape, fill_value, array.dtype),
    )


def _gradients(optimizer: Any) -> list[Any]:
    return [parameter.grad for parameter in optimizer.target.params() if parameter.grad is not None]


class _OptimizerMethods:
    """Each is copied into Chainer's `Optimizer`."""

    target: Any

    def zero_grads(self) -> None:
        old_calls.note_chainer_1()
        for parameter in self.target.params(include_uninit=False):
            parameter.grad = parameter.xp.zeros_like(parameter.array)

    def compute_grads_norm(self) -> float:
        return math.sqrt(sum(float(gradient.ravel().dot(gradient.ravel())) for gradient in _gradients(self)))

    def clip_grads(self, maxnorm: float) -> None:
        norm = self.compute_grads_norm()
        if norm > maxnorm:
            for gradient in _gradients(self):
                gradient *= maxnorm / norm

    def weight_decay(self, decay: float) -> None:
        for parameter in self.target.params():
            if parameter.grad is not None:
                parameter.grad += decay * parameter.array

    def accumulate_grads(self, grads: Iterable[Any]) -> None:
        for parameter, gradient in zip(self.target.params(), grads, strict=True):
            parameter.grad += parameter.device.send(gradient)

    def prepare(self) -> None:
        importlib.import_module("chainerdqn.ops").make_moments(self.target)

    @property
    def _states(self) -> dict[str, Any]:
        self.prepare()
        return {name: parameter.update_rule.state for name, parameter in self.target.namedparams(False)}


class _OwnRule(chainer.UpdateRule):
    """Calls the methods that a Chainer 1 optimizer defined."""

    def __init__(self, optimizer: Any) -> None:
        super().__init__()
        self._optimizer = optimizer

    def _method(self, name: str, parameter: Any) -> Any:
        side = "cpu" if isinstance(parameter.array, np.ndarray) else "gpu"
        return getattr(self._optimizer, name, None) or getattr(self._optimizer, f"{name}_{side}", None)

    def init_state(self, param: Any) -> None:
        if initialize := self._method("init_state", param):
            initialize(param, self.state)

    def update_core(self, param: Any) -> None:
        if not (update := self._method("update_one", param)):
            raise NotImplementedError("the optimizer defines neither create_update_rule nor update_one")
        update(param, self.state)


def _install_optimizers() -> None:
    for name, method in vars(_OptimizerMethods).items():
        if not name.startswith("__"):
            setattr(chainer.Optimizer, name, method)
    chainer.GradientMethod.create_update_rule = lambda optimizer: _OwnRule(optimizer)
    # Their constructors did not call their parent's, which had none.
    chainer.GradientMethod._use_fp32_update = False


class Flag(enum.Enum):
    """What is computed from a volatile variable is volatile too, and has no graph behind it."""

    ON, OFF, AUTO = True, False, None

    @classmethod
    def _missing_(cls, value: object) -> "Flag | None":
        return cls.__members__.get(str(value).upper())

    def __bool__(self) -> bool:
        return self is Flag.ON

    def __eq__(self, other: object) -> bool:
        return self is Flag(other)

    __hash__ = enum.Enum.__hash__


def _install_volatile() -> None:
    flag = ModuleType("chainer.flag")
    for module in (chainer, flag):
        vars(module).update(Flag.__members__, Flag=Flag)
    alias(flag, flag.__name__)
    initialize = chainer.Variable.__init__

    @functools.wraps(initialize)
    def init(variable: Any, data: Any = None, volatile: Any = Flag.OFF, *args: Any, **options: Any) -> None:
        if args:
            options.update(zip(("name", "grad"), args, strict=False))
        initialize(variable, data, **options)
        if volatile is not Flag.OFF:
            variable.volatile = volatile

    chainer.Variable.__init__ = init
    chainer.Variable._volatile = Flag.OFF
    chainer.Variable.volatile = property(lambda variable: variable._volatile, _set_volatile)


def _set_volatile(variable: Any, value: Any) -> None:
    old_calls.note_chainer_1()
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
