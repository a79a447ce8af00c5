import threading
from types import SimpleNamespace

from ._ledger import FAULT, ledger
from ._memory import MemoryPool, OutOfMemoryError, using_allocator  # noqa: F401
from ._streams import Event, Graph, Stream, wait_for_device  # noqa: F401

if FAULT == "no-cublas":
    raise ImportError("libcublas.so.12: cannot open shared object file: No such file or directory")

cublas = SimpleNamespace()


class _Thread(threading.local):
    def __init__(self):
        self.devices, self.has_context = [0], False


_thread = _Thread()


class Device:
    def __init__(self, device=None):
        self.id = _thread.devices[-1] if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __hash__(self):
        return self.id

    def __enter__(self):
        _thread.devices.append(self.id)
        self.use()
        return self

    def __exit__(self, *error):
        _thread.devices.pop()
        Device().use()

    def use(self):
        """Since CUDA 12, setting a device makes its context, which takes memory."""
        _thread.devices[-1], _thread.has_context = self.id, True
        ledger.contexts.add(self.id)

    def synchronize(self):
        ledger.note("cupy.cuda.Device.synchronize", [self])
        wait_for_device()
        if ledger.is_lost:
            raise RuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")


def get_current_stream():
    ledger.note("cupy.cuda.get_current_stream")
    return Stream()


def _device_count():
    ledger.note("cupy.cuda.runtime.getDeviceCount")
    if FAULT == "no-driver":
        raise RuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime version")
    if FAULT == "no-device":
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return 2


def _properties(number):
    ledger.note("cupy.cuda.runtime.getDeviceProperties", [number])
    return {"name": b"NumPy stand-in, not a GPU", "major": 7 if FAULT == "old-card" else 9, "minor": 0}


def _noted(name, function):
    return lambda: ledger.note(f"cupy.cuda.{name}") or function()


runtime = SimpleNamespace(
    getDeviceCount=_device_count,
    getDeviceProperties=_properties,
    getDevice=_noted("runtime.getDevice", lambda: _thread.devices[-1]),
    memGetInfo=_noted("runtime.memGetInfo", lambda: (ledger.free_bytes, ledger.free_bytes)),
)
driver = SimpleNamespace(ctxGetCurrent=_noted("driver.ctxGetCurrent", lambda: int(_thread.has_context)))


def _from_nvrtc(answer):
    if FAULT == "no-nvrtc":
        raise RuntimeError("CuPy failed to load libnvrtc.so.12")
    return answer


nvrtc = SimpleNamespace(getVersion=lambda: _from_nvrtc((13, 0)), getSupportedArchs=lambda: _from_nvrtc((75, 80, 90)))
