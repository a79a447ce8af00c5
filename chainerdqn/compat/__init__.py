"""Runs programs that were written for the Gym, Chainer, ChainerRL, CuPy, NumPy and SciPy of 2016 to 2020."""

import functools
import sys

from chainerdqn._support import bootstrap
from chainerdqn._support.errors import InputError
from chainerdqn.compat import advice, allocator, imports, launch, old_python, probe

__all__ = ["enable"]


@functools.cache
def enable() -> None:
    """Give this process, and the Python processes that it starts, the old libraries' behaviour. There is no undo."""
    for name in ("gym", "chainerrl", "atari_py"):
        if name in sys.modules:
            raise InputError(f"another {name} is already imported; call chainerdqn.compat.enable() before importing it")
    imports.offer(imports.STAND_INS, bootstrap.CHAINERRL_FOLDER)
    if not probe.has_gpu():
        imports.forget("cupy")  # Chainer may have imported a real one
        imports.offer(imports.WITHOUT_GPU)
    # A library is mended when the program imports it, so that settings made before the import still count.
    imports.after_import("numpy", "chainerdqn.compat.old_numpy:install")
    imports.after_import("scipy", "chainerdqn.compat.old_scipy:install")
    imports.after_import("chainerdqn.ops", "chainerdqn.ops:route_chainer")
    imports.after_import("chainer", "chainerdqn.compat.old_chainer:install")
    imports.after_import("chainerrl", "chainerdqn.compat.old_chainerrl:install")
    old_python.install()
    allocator.install()
    advice.install()
    launch.include_children()
