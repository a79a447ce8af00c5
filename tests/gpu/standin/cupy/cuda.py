import threading
from types import SimpleNamespace

from ._ledger import FAULT, ledger

if FAULT == "no-cublas":
    raise ImportError("libcublas.so.12: cannot open shared object file: No such file or directory")

cublas = SimpleNamespace()


class _Thread(threading.local):
    def __init__(self):
        self.devices = [0]


_thread = _Thread()


class OutOfMemoryError(MemoryError):
    pass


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
        return self

    def __exit__(self, *error):
        _thread.devices.pop()

    def use(self):
        _thread.devices[-1] = self.id

    def synchronize(self):
        ledger.note("cupy.cuda.Device.synchronize", [self])
        ledger.synchronisations += 1


class Event:
    pass


class Stream:
    pass


def _device_count():
    ledger.note("cupy.cuda.runtime.getDeviceCount")
    if FAULT == "no-driver":
        raise RuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime version")
    if FAULT == "no-device":
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return 2


def _properties(number):
    ledger.note("cupy.cuda.runtime.getDeviceProperties", [number])
    return {"name": b"NumPy stand-in, not a GPU"}


runtime = SimpleNamespace(getDeviceCount=_device_count, getDeviceProperties=_properties)
