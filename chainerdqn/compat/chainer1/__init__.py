"""What Chainer 1.24 offered and Chainer 7 does not. Chainer 2 to 6 took almost nothing else away."""

from chainerdqn.compat.chainer1 import arguments, names, optimizers, volatile


def install() -> None:
    for part in (arguments, names, optimizers, volatile):
        part.install()
