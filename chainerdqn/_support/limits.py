"""Refusing at the start what would run out of memory hours later."""

import resource
from collections.abc import Iterator
from pathlib import Path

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


def _limits() -> Iterator[tuple[int, str]]:
    """The bytes left under each limit, and its name."""
    yield psutil.virtual_memory().available, "this machine"
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        yield address_space - psutil.Process().memory_info().vms, "the address space limit (ulimit -v)"
    for room in _cgroup_rooms():
        yield room, "the container's limit"


def _cgroup_rooms() -> Iterator[int]:
    try:
        lines = OWN_CGROUPS.read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers:
            root, files = CGROUP_ROOT, ("memory.max", "memory.current", "")
        elif "memory" in controllers.split(","):
            root, files = CGROUP_ROOT / "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
        else:
            continue
        # Every ancestor's limit applies, and a container may see its own group as the root.
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            try:
                yield _cgroup_room(root / folder, *files)
            except (OSError, ValueError):  # no such group, or its limit is "max"
                continue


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
