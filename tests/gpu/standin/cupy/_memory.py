"""Device memory in which a kernel that leaves its array, or uses a freed one, faults."""

import contextlib
import ctypes
import mmap
import threading
import weakref

import numpy

from ._ledger import FAULT, ledger

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_FORBIDDEN, _OPEN, _MAP_FIXED = 0, mmap.PROT_READ | mmap.PROT_WRITE, 0x10


class OutOfMemoryError(MemoryError):
    pass


def require_room(size):
    if (FAULT == "out-of-memory" and size > 2**20) or size > ledger.free_bytes:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")


def _map(address, size, access):
    return _libc.mmap(address, size, access, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED * bool(address), -1, 0)


def guarded(size):
    """Bytes that read as NaN, with a forbidden page at their end, or in the reverse order at their start."""
    require_room(size)
    pages = -(-max(size, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    start = _map(_map(None, pages + 2 * mmap.PAGESIZE, _FORBIDDEN) + mmap.PAGESIZE, pages, _OPEN)
    owner = (ctypes.c_char * size).from_address(start if ledger.reverse else start + pages - size)
    weakref.finalize(owner, _map, start, pages, _FORBIDDEN).atexit = False
    memory = numpy.frombuffer(owner, numpy.uint8)
    memory.fill(0xFF)
    return memory


class MemoryPool:
    malloc = staticmethod(guarded)

    def free_all_blocks(self):
        ledger.note("cupy.cuda.MemoryPool.free_all_blocks", [self])


class _Thread(threading.local):
    allocator = staticmethod(guarded)


_thread = _Thread()


@contextlib.contextmanager
def using_allocator(allocator):
    before, _thread.allocator = _thread.allocator, allocator
    try:
        yield
    finally:
        _thread.allocator = before


def allocate(shape, dtype):
    size = int(numpy.prod(shape)) * numpy.dtype(dtype).itemsize
    return _thread.allocator(size).view(dtype).reshape(shape)
