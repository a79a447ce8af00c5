"""Mends Chainer for old programs, as soon as they import it."""

from chainerdqn._support import bootstrap
from chainerdqn.compat import no_gpu, probe


def install() -> None:
    bootstrap.require_chainer()
    if not probe.has_gpu():
        no_gpu.install()
