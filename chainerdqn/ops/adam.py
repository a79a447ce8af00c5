"""Chainer's Adam with gradient clipping, as one compiled call for all parameters."""

from collections.abc import Callable
from typing import Any, Self

import chainer

from chainerdqn._ext import kernels
from chainerdqn.errors import InputError
from chainerdqn.ops.runtime import kernels_enabled


class Adam(chainer.optimizers.Adam):
    """`clip_value` bounds each element of the gradient, and then `clip_norm` its norm over all parameters.

    Formula and state are stock Adam's. Its own code runs on CuPy, and whenever a feature that the kernel lacks is in
    use: hooks, weight decay, loss scaling, or a parameter that is frozen or has its own hyperparameters.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        *,
        clip_value: float | None = None,
        clip_norm: float | None = None,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps)
        if not all(limit is None or limit > 0 for limit in (clip_value, clip_norm)):
            raise InputError("a limit for gradient clipping must be above 0, or None")
        self.clip_value, self.clip_norm = clip_value, clip_norm
        self._parameters: list[chainer.Parameter] = []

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
            self._fused_update()
        except kernels.Unsupported:
            super().update()

    def _fused_update(self) -> None:
        shared = self.hyperparam
        is_variant = shared.eta != 1 or shared.weight_decay_rate or shared.amsgrad or shared.adabound
        if not kernels_enabled() or not self._parameters or is_variant or _has_hooks(self):
            raise kernels.Unsupported
        inherited, tensors = {"_parent": shared}, []
        for parameter in self._parameters:
            rule, value, gradient = parameter.update_rule, parameter.array, parameter.grad
            if rule is None or not rule.enabled or vars(rule.hyperparam) != inherited or _has_hooks(rule):
                raise kernels.Unsupported
            if gradient is None or parameter._loss_scale is not None:
                raise kernels.Unsupported
            if rule._state is None:
                rule._init_states(parameter)
            tensors.append((value, gradient, rule._state["m"], rule._state["v"], rule.t + 1))
        kernels.adam_step(
            tensors, shared.alpha, shared.beta1, shared.beta2, shared.eps, self.clip_value, self.clip_norm
        )
        self.t += 1
        for parameter in self._parameters:
            parameter.update_rule.t += 1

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
