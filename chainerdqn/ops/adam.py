"""Chainer's Adam with gradient clipping."""

import chainer


class Adam(chainer.optimizers.Adam):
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
        self.clip_value = clip_value
        self.clip_norm = clip_norm

    def call_hooks(self, timing: str = "pre") -> None:
        super().call_hooks(timing)
        if timing == "pre":
            self._clip()

    def _clip(self) -> None:
        xp = self.target.xp
        grads = [param.grad for param in self.target.params(include_uninit=False)]
        if self.clip_value is not None:
            for grad in grads:
                xp.clip(grad, -self.clip_value, self.clip_value, out=grad)
        if self.clip_norm is not None and grads:
            norm = xp.sqrt(sum((grad * grad).sum() for grad in grads))
            factor = self.clip_norm / xp.maximum(norm, self.clip_norm)
            for grad in grads:
                grad *= factor
