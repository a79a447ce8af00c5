"""Finding out whether a GPU can be used, without starting CUDA in this process."""

import functools
import importlib.util
import os
import subprocess
import sys

_PROBE = "from chainerdqn.ops.devices import select_device; select_device('cuda')"
_ANSWER = "CHAINERDQN_COMPAT_GPU"


@functools.cache
def has_gpu() -> bool:
    """Another process asks, since the program may yet fork or set CUDA_VISIBLE_DEVICES. Children inherit the answer."""
    if _ANSWER not in os.environ:
        os.environ[_ANSWER] = "1" if importlib.util.find_spec("cupy") and _probe() else "0"
    return os.environ[_ANSWER] == "1"


def _probe() -> bool:
    plain = os.environ | {"CHAINERDQN_COMPAT_PREFIX": ""}
    command = [sys.executable, "-P", "-c", _PROBE]
    return not subprocess.run(command, env=plain, stdin=subprocess.DEVNULL, capture_output=True).returncode
