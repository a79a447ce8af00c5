"""The optimizers' lost methods, and users' own optimizers that define `update_one` in place of an update rule."""

import math
from collections.abc import Iterable
from typing import Any

import chainer
import numpy as np

import chainerdqn.ops
from chainerdqn.compat.chainer1 import differences


def _gradients(optimizer: Any) -> list[Any]:
    return [parameter.grad for parameter in optimizer.target.params() if parameter.grad is not None]


class _Methods:
    """Each is copied into Chainer's `Optimizer`."""

    target: Any

    def zero_grads(self) -> None:
        differences.mention()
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
        chainerdqn.ops.make_moments(self.target)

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


def install() -> None:
    for name, method in vars(_Methods).items():
        if not name.startswith("__"):
            setattr(chainer.Optimizer, name, method)
    chainer.GradientMethod.create_update_rule = lambda optimizer: _OwnRule(optimizer)
    # Their constructors did not call their parent's, which had none.
    chainer.GradientMethod._use_fp32_update = False
