"""Process-wide switches: kernels on or off, and the number of threads."""

import os

import threadpoolctl

_enabled = os.environ.get("CHAINERDQN_KERNELS") != "0"
_threads = min(os.cpu_count() or 1, 8)


def set_kernels(enabled: bool) -> None:
    global _enabled
    _enabled = bool(enabled)


def kernels_enabled() -> bool:
    return _enabled


def instruction_set() -> str:
    return "none"


def set_threads(count: int) -> None:
    global _threads
    _threads = count
    threadpoolctl.threadpool_limits(count, "blas")


def get_threads() -> int:
    return _threads
