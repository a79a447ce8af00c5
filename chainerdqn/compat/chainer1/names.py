"""Classes and functions that have gone, or have moved."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

import chainer
import numpy as np
from chainer.backends import cuda

from chainerdqn.compat import imports
from chainerdqn.compat.chainer1 import differences

_LINKS_AMONG_FUNCTIONS = (
    *("Linear", "Bilinear", "Convolution2D", "DilatedConvolution2D", "BatchNormalization", "EmbedID", "Parameter"),
    *("PReLU", "Inception", "InceptionBN", "BinaryHierarchicalSoftmax", "NegativeSampling"),
)


class FunctionSet(chainer.Chain):
    """A chain that takes in any link that is assigned to it."""

    def __init__(self, **links: Any) -> None:
        differences.mention()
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

    @property
    def parameters(self) -> tuple[Any, ...]:
        return tuple(parameter.array for parameter in self.params())

    @parameters.setter
    def parameters(self, arrays: Iterable[Any]) -> None:
        for parameter, array in zip(self.params(), arrays, strict=True):
            parameter.array = array

    @property
    def gradients(self) -> tuple[Any, ...]:
        return tuple(parameter.grad for parameter in self.params())

    @gradients.setter
    def gradients(self, arrays: Iterable[Any]) -> None:
        for parameter, array in zip(self.params(), arrays, strict=True):
            parameter.grad = array


def _init_weight(weights: Any, initializer: Any, scale: float = 1.0) -> None:
    chainer.initializers._get_initializer(initializer)(weights)
    weights *= scale


def _add_uninitialized_param(link: Any, name: str) -> None:
    vars(link).setdefault("_awaited_params", []).append(name)


def _has_uninitialized_params(link: Any) -> bool:
    is_awaited = any(not hasattr(link, name) for name in vars(link).get("_awaited_params", ()))
    return is_awaited or any(parameter.array is None for parameter in link.params())


def install() -> None:
    function_set = ModuleType("chainer.function_set")
    chainer.FunctionSet = vars(function_set)["FunctionSet"] = FunctionSet
    imports.alias(function_set, function_set.__name__)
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
