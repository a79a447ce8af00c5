"""All that depends on the operating system: memory, cores, disks, locks, signals, processes and displays."""

import contextlib
import errno
import fcntl
import math
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import IO, BinaryIO

import psutil

from chainerdqn._support.errors import InputError

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# Ctrl-C, `kill`, and a closed terminal.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PARENT_POLL_SECONDS = 0.2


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
    """The bytes that this process can still take, under the tightest of its limits."""
    return min(_limits())[0]


def _limits() -> Iterator[tuple[int, str]]:
    """The bytes left under each limit, and its name."""
    yield psutil.virtual_memory().available, "this machine"
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        yield address_space - psutil.Process().memory_info().vms, "the address space limit (ulimit -v)"
    files = {1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"), 2: ("memory.max", "memory.current", "")}
    for group, version in _cgroups("memory"):
        with contextlib.suppress(OSError, ValueError):  # no such group, or its limit is "max"
            yield _cgroup_room(group, *files[version]), "the container's limit"


def usable_threads() -> int:
    """The usable cores, or fewer under OMP_NUM_THREADS and its like."""
    counts = [usable_cores()]
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        with contextlib.suppress(ValueError):
            counts.append(int(os.environ.get(name, "").partition(",")[0]))
    return min(count for count in counts if count > 0)


def usable_cores() -> int:
    """The cores that this process may run on, or fewer under a container's quota or PYTHON_CPU_COUNT."""
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with contextlib.suppress(ValueError):  # a study gives each run its share in this way
        cores.append(int(os.environ.get("PYTHON_CPU_COUNT", "")))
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


def _cgroup_room(group: Path, limit_file: str, usage_file: str, prefix: str) -> int:
    room = int((group / limit_file).read_text()) - int((group / usage_file).read_text())
    with contextlib.suppress(OSError):
        counters = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        # Cached files count as used, but the kernel drops them when asked for memory.
        room += sum(int(counters.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
    return room


def _amount(size: int) -> str:
    return f"{size / 10**9:,.1f} GB" if size >= 10**9 else f"{size / 10**6:.0f} MB"


def sync(path: Path) -> None:
    """Force a file's content, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync stops at the drive's cache
            with contextlib.suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        os.fsync(descriptor)
    except OSError as error:
        # Some shared and network drives cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def on_signals(interrupt: Callable[[], None]) -> Iterator[None]:
    """Call `interrupt` on each of STOP_SIGNALS within the block. A Ctrl-C that follows any of them exits at once."""
    received: list[int] = []

    def handle(number: int, frame: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            os._exit(130)
        received.append(number)
        interrupt()

    with signal_handlers_restored() as handlers:
        for number, handler in handlers.items():
            if not (number == signal.SIGHUP and handler == signal.SIG_IGN):  # nohup ignores it
                signal.signal(number, _only_here(handle))
        yield


@contextlib.contextmanager
def signal_handlers_restored() -> Iterator[dict[signal.Signals, object]]:
    """Yield the handlers of STOP_SIGNALS, and put them back after the block. Only the main thread has any."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS if is_main}
    try:
        yield dict(handlers)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise TimeoutError in a block that takes longer, even if it waits in a system call. Only in the main thread."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "pthread_kill"):
        yield
        return

    def expire(number: int, frame: FrameType | None) -> None:
        raise TimeoutError(f"no answer within {seconds:.0f} seconds")

    handler = signal.signal(signal.SIGUSR2, expire)
    timer = threading.Timer(seconds, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR2])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGUSR2, signal.SIG_DFL if handler is None else handler)


def on_parent_death(callback: Callable[[], object], parent: int | None = None) -> None:
    """Run `callback` in a daemon thread once the parent process has died, however it died.

    `parent` is its process id. A child of `multiprocessing` knows it. Any other child should be told it, since
    the system forgets a parent that dies while the child is still starting.
    """
    starter = multiprocessing.parent_process()
    pid = parent or (starter and starter.pid) or os.getppid()

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            # `is_running` sees through a reused id, but counts a dead process that nobody has waited for.
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_PARENT_POLL_SECONDS)
        callback()

    threading.Thread(target=watch, name="chainerdqn-parent-watch", daemon=True).start()


def outlast_stop_signals() -> None:
    """Let STOP_SIGNALS pass this process by. What it starts still heeds them, as it would not if they were ignored."""
    for number in STOP_SIGNALS:
        signal.signal(number, _only_here(lambda number, frame: None))


def _only_here(handler: Callable[[int, FrameType | None], None]) -> Callable[[int, FrameType | None], None]:
    """A forked child inherits a handler, and must die of the signal all the same."""
    pid = os.getpid()

    def handle(number: int, frame: FrameType | None) -> None:
        if os.getpid() == pid:
            return handler(number, frame)
        signal.signal(number, signal.SIG_DFL)
        return signal.raise_signal(number)

    return handle


def private_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Take over standard input and output as pipes that no other code, and no process started from here, can touch.

    Afterwards the input is empty, and what is written to the output goes to standard error.
    """
    private = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2 if sys.stderr else nothing, 1)
    if hasattr(os, "register_at_fork"):  # a forked child would hold them open after this process has died
        os.register_at_fork(after_in_child=lambda: [os.dup2(nothing, each) for each in private])
    return os.fdopen(private[0], "rb"), os.fdopen(private[1], "wb")


def widen_pipe(pipe: IO[bytes] | None, size: int) -> None:
    """Let a pipe hold `size` bytes where the system allows, so that its writer need not wait for its reader."""
    if pipe and size > 2**16 and hasattr(fcntl, "F_SETPIPE_SZ"):
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, min(size, 2**20))


def kill_session(leader: int) -> None:
    """Kill a process that was started in a session of its own, and whatever it has left running there."""
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGKILL) if hasattr(os, "killpg") else os.kill(leader, signal.SIGTERM)


def kill_children() -> None:
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()


def has_display() -> bool:
    """Whether a window could open."""
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
