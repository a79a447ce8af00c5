"""Chainer's optimizers with gradient clipping, as one compiled call for all parameters.

Formulas and state are Chainer's. Its own code runs on CuPy, and whenever a feature that the kernel lacks is
in use: hooks, weight decay, loss scaling, or a parameter that is frozen or has its own hyperparameters.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import chainer

from chainerdqn._ext import kernels
from chainerdqn._ext.kernels import Unsupported
from chainerdqn.errors import InputError
from chainerdqn.ops.runtime import kernels_enabled


class _Fused(chainer.GradientMethod):
    """`clip_value` bounds each element of the gradient, and then `clip_norm` its norm over all parameters."""

    def __init__(
        self, *args: Any, clip_value: float | None = None, clip_norm: float | None = None, **settings: Any
    ) -> None:
        super().__init__(*args, **settings)
        if not all(limit is None or limit > 0 for limit in (clip_value, clip_norm)):
            raise InputError("a limit for gradient clipping must be above 0, or None")
        self.clip_value, self.clip_norm = clip_value, clip_norm
        self._parameters: list[chainer.Parameter] = []

    def _step(self, rules: list[tuple[Any, Any, Any]]) -> None:
        """Runs the kernel on each parameter's update rule, gradient and value."""
        raise NotImplementedError

    def setup(self, link: chainer.Link) -> Self:
        super().setup(link)
        self._parameters = list(link.params())
        return self

    def cleargrads(self) -> None:
        """`target.cleargrads()` without the walk through its links."""
        for parameter in self._parameters:
            parameter.cleargrad()

    def update(self, lossfun: Callable[..., chainer.Variable] | None = None, *args: Any, **kwds: Any) -> None:
        if lossfun is not None:
            loss = lossfun(*args, **kwds)
            self.target.cleargrads()
            loss.backward(loss_scale=self._loss_scale)
        try:
            rules = self._plain_rules()
            self._step(rules)
        except Unsupported:
            pass
        else:
            self.t += 1
            for rule, _, _ in rules:
                rule.t += 1
            return
        super().update()

    def _plain_rules(self) -> list[tuple[Any, Any, Any]]:
        if not kernels_enabled() or not self._parameters or _has_hooks(self):
            raise Unsupported
        inherited, rules = {"_parent": self.hyperparam}, []
        for parameter in self._parameters:
            rule, gradient = parameter.update_rule, parameter.grad
            if rule is None or not rule.enabled or vars(rule.hyperparam) != inherited or _has_hooks(rule):
                raise Unsupported
            if gradient is None or parameter._loss_scale is not None or rule._use_fp32_update:
                raise Unsupported
            if rule._state is None:
                rule._init_states(parameter)
            rules.append((rule, gradient, parameter._data[0]))
        return rules

    def call_hooks(self, timing: str = "pre") -> None:
        super().call_hooks(timing)
        if timing == "pre":
            self._clip()

    def _clip(self) -> None:
        """The factor stays an array, so that a GPU is never waited for."""
        xp = self.target.xp
        gradients = [parameter.grad for parameter in self.target.params(include_uninit=False)]
        if self.clip_value is not None:
            for gradient in gradients:
                xp.clip(gradient, -self.clip_value, self.clip_value, out=gradient)
        if self.clip_norm is not None and gradients:
            norm = xp.sqrt(sum((gradient * gradient).sum() for gradient in gradients))
            factor = 1 / xp.maximum(norm / self.clip_norm, 1)
            for gradient in gradients:
                gradient *= factor


def _has_hooks(owner: Any) -> bool:
    return bool(owner._hookable._pre_update_hooks or owner._hookable._post_update_hooks)


class Adam(_Fused, chainer.optimizers.Adam):
    """Adam(alpha, beta1, beta2, eps, *, clip_value=None, clip_norm=None)"""

    def _step(self, rules: list[tuple[Any, Any, Any]]) -> None:
        shared = self.hyperparam
        if shared.eta != 1 or shared.weight_decay_rate or shared.amsgrad or shared.adabound:
            raise Unsupported
        rates = {
            t: shared.alpha * math.sqrt(1 - shared.beta2 ** (t + 1)) / (1 - shared.beta1 ** (t + 1))
            for t in {rule.t for rule, _, _ in rules}
        }
        tensors = [(rates[r.t], gradient, value, (r._state["m"], r._state["v"])) for r, gradient, value in rules]
        kernels.adam_step(tensors, shared.beta1, shared.beta2, shared.eps, self.clip_value, self.clip_norm)


class RMSpropGraves(_Fused, chainer.optimizers.RMSpropGraves):
    """RMSpropGraves(lr, alpha, momentum, eps, *, clip_value=None, clip_norm=None)"""

    def _step(self, rules: list[tuple[Any, Any, Any]]) -> None:
        shared = self.hyperparam
        tensors = [
            (shared.lr, gradient, value, [rule._state[name] for name in ("g", "n", "delta")])
            for rule, gradient, value in rules
        ]
        kernels.rmsprop_graves_step(tensors, shared.alpha, shared.momentum, shared.eps, self.clip_value, self.clip_norm)
