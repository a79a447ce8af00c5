"""What is done to Chainer as soon as an old program has imported it."""

import importlib

from chainerdqn._support import bootstrap
from chainerdqn.compat import chainer1, no_gpu, probe


def install() -> None:
    bootstrap.require_chainer()
    chainer1.install()
    if not probe.has_gpu():
        no_gpu.install()
    # `enable` routes Chainer to the kernels once `ops` is whole: it may be what is importing Chainer now.
    importlib.import_module("chainerdqn.ops")
