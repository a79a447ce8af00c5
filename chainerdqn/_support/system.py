"""All that depends on the operating system: memory, cores, disks, locks, signals, processes and displays."""

import contextlib
import math
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType

import psutil

from chainerdqn._support.errors import InputError

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def require_memory(size_in_bytes: int, what: str, remedy: str) -> None:
    """Raise InputError unless this process can take `size_in_bytes` more."""
    if size_in_bytes < 2**20:  # not worth reading a dozen files for
        return
    room, limit = min(_limits())
    if size_in_bytes > room:
        raise InputError(
            f"{what} needs {_amount(size_in_bytes)} of memory, but {limit} leaves {_amount(max(room, 0))}", remedy
        )


def free_memory() -> int:
    return min(_limits())[0]


def _limits() -> Iterator[tuple[int, str]]:
    """The bytes left under each limit, and its name."""
    yield psutil.virtual_memory().available, "this machine"
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        yield address_space - psutil.Process().memory_info().vms, "the address space limit (ulimit -v)"
    for room in _cgroup_rooms():
        yield room, "the container's limit"


def usable_threads() -> int:
    """The usable cores, or fewer under OMP_NUM_THREADS and its like."""
    counts = [usable_cores()]
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        with contextlib.suppress(ValueError):
            counts.append(int(os.environ.get(name, "").partition(",")[0]))
    return min(count for count in counts if count > 0)


def usable_cores() -> int:
    """The cores that this process may run on, or fewer under a container's quota."""
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group, version in _cgroups("cpu"):
        files = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with contextlib.suppress(OSError, ValueError):  # no such group, or its limit is "max"
            quota, period = (int(word) for file in files for word in (group / file).read_text().split())
            cores.append(math.ceil(quota / period))
    return min(count for count in cores if count > 0)


def _cgroups(controller: str) -> Iterator[tuple[Path, int]]:
    """The folders whose limits apply to this process, and the version of each."""
    try:
        lines = OWN_CGROUPS.read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            root, version = (CGROUP_ROOT / controller, 1) if controllers else (CGROUP_ROOT, 2)
            # Every ancestor's limit applies, and a container may see its own group as the root.
            group = Path(name.lstrip("/"))
            yield from ((root / folder, version) for folder in (group, *group.parents))


def _cgroup_rooms() -> Iterator[int]:
    files = {1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"), 2: ("memory.max", "memory.current", "")}
    for group, version in _cgroups("memory"):
        with contextlib.suppress(OSError, ValueError):  # no such group, or its limit is "max"
            yield _cgroup_room(group, *files[version])


def _cgroup_room(group: Path, limit_file: str, usage_file: str, prefix: str) -> int:
    room = int((group / limit_file).read_text()) - int((group / usage_file).read_text())
    try:
        counters = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    except OSError:
        return room
    # Cached files count as used, but the kernel drops them when asked for memory.
    return room + sum(int(counters.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))


def _amount(size: int) -> str:
    return f"{size / 10**9:,.1f} GB" if size >= 10**9 else f"{size / 10**6:.0f} MB"


@contextlib.contextmanager
def on_signals(interrupt: Callable[[], None]) -> Iterator[None]:
    """A Ctrl-C that follows any of them exits at once."""
    received: list[int] = []

    def handle(number: int, frame: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            os._exit(130)
        received.append(number)
        interrupt()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
