import ctypes

import numpy

from ._ledger import FAULT, ledger
from ._memory import allocate, require_room
from ._streams import enqueue, is_capturing, refuse_in_capture, wait_for_device
from .cuda import Device

# Their results' sizes or values are needed on the host.
_SYNCHRONISING = {"nonzero", "unique", "flatnonzero", "argwhere", "bincount"}
_CUBLAS = {"dot", "matmul", "tensordot", "einsum", "__matmul__"}
_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"]
_UFUNCS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide", "floordiv": "floor_divide"},
    **{"mod": "remainder", "pow": "power", "and": "bitwise_and", "or": "bitwise_or"},
}
_IN_PLACE = {"fill", "copyto", "__setitem__", *(f"__i{name}__" for name in _BINARY)}
_OTHER_OPERATORS = ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", "getitem", "setitem"]


def unwrap(value):
    """The NumPy arrays behind arguments, which must all be on the current device."""
    if isinstance(value, ndarray):
        if value.device != Device():
            raise ValueError(f"an array of device {value.device.id} is used while device {Device().id} is current")
        return value._host
    if isinstance(value, numpy.ndarray):
        raise TypeError("a host array is used on the device")
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def wrap(value):
    if isinstance(value, numpy.ndarray | numpy.generic):
        return ndarray(numpy.asarray(value), Device())
    return type(value)(map(wrap, value)) if type(value) in (list, tuple) else value


def on_device(function, name):
    def call(*arguments, **keywords):
        ledger.note(name, arguments, keywords)
        if FAULT == "no-nvrtc":
            raise RuntimeError("CuPy failed to load libnvrtc.so.12")
        if FAULT == "old-card":
            raise RuntimeError("nvrtc: error: invalid value for --gpu-architecture (-arch)")
        if short_name in _SYNCHRONISING:
            wait_for_device()
        if short_name in _CUBLAS:
            refuse_in_capture("cuBLAS")
        hosts, named_hosts = unwrap(arguments), {key: unwrap(value) for key, value in keywords.items()}

        def work():
            with numpy.errstate(all="ignore"):
                return function(*hosts, **named_hosts)

        if not is_capturing():
            return wrap(enqueue(work))
        if short_name in _IN_PLACE or keywords.get("out") is not None:
            enqueue(work)
            return keywords.get("out")
        result = numpy.asarray(work())  # of stale inputs: only its shape counts
        if not any(isinstance(host, numpy.ndarray) and numpy.shares_memory(result, host) for host in hosts):
            result = allocate(result.shape, result.dtype)
            enqueue(lambda: numpy.copyto(result, work()))
            if short_name == "mean":
                enqueue(lambda: None)  # CuPy sums, and then divides
        return wrap(result)

    short_name = name.rpartition(".")[2]
    return call


class MemoryPointer:
    def __init__(self, host):
        self.ptr = host.ctypes.data

    def copy_from_host_async(self, address, size):
        ledger.note("cupy.cuda.MemoryPointer.copy_from_host_async", [self, address, size])
        refuse_in_capture("a copy from the host")
        ledger.staged_bytes.append(size)
        enqueue(lambda: ctypes.memmove(self.ptr, address, size))


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, host, device):
        if host.base is None:
            require_room(host.nbytes)
        self._host, self.device = host, device

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "flags", "strides", "itemsize"):
            return getattr(self._host, name)
        if name == "data":
            return MemoryPointer(self._host)
        if name == "T":
            return self.transpose()
        if name in ("reshape", "transpose", "view"):
            # Views launch nothing, so any device may be current.
            return lambda *arguments: ndarray(getattr(self._host, name)(*arguments), self.device)
        method = on_device(getattr(numpy.ndarray, name), f"cupy.ndarray.{name}")
        return lambda *arguments, **keywords: method(self, *arguments, **keywords)

    def __array__(self, *arguments, **keywords):
        raise TypeError("a device array is used on the host")

    def __array_ufunc__(self, function, method, *inputs, **keywords):
        apply = on_device(getattr(function, method), f"cupy.{function.__name__}")
        return (ufunc(function.__name__, apply) if method == "__call__" else apply)(*inputs, **keywords)

    def __len__(self):
        return len(self._host)

    def __deepcopy__(self, memo):
        return ndarray(self._host.copy(), self.device)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def get(self, stream=None):
        ledger.note("cupy.ndarray.get", [self])
        wait_for_device()
        return self._host.copy()

    def set(self, host, stream=None):
        ledger.note("cupy.ndarray.set", [self, host])
        if (host.shape, host.dtype) != (self.shape, self.dtype):
            raise TypeError("set needs the same shape and dtype")
        ledger.uploads.append((host.dtype.name, host.shape))
        wait_for_device()
        self._host[...] = host

    def reduced_view(self):
        ledger.note("cupy.ndarray.reduced_view", [self])
        return self


class ufunc:
    """As in CuPy, operators and elementwise functions pass their operands through this class's `__call__`."""

    def __init__(self, name, apply):
        self.name, self._apply = f"cupy_{name}", apply

    def __call__(self, *operands, **keywords):
        return self._apply(*operands, **keywords)


def _operator(name):
    apply = on_device(getattr(numpy.ndarray, name), f"cupy.ndarray.{name}")
    if name[2:-2] in _UFUNCS:
        apply = ufunc(_UFUNCS[name[2:-2]], apply)
    elif name[2] == "i" and name[3:-2] in _UFUNCS:
        update = ufunc(_UFUNCS[name[3:-2]], lambda left, right, out, apply=apply: apply(out, right))
        apply = lambda left, right: update(left, right, left)  # noqa: E731
    elif name[2] == "r" and name[3:-2] in _UFUNCS:
        reflected = ufunc(_UFUNCS[name[3:-2]], lambda left, right, apply=apply: apply(right, left))
        apply = lambda right, left: reflected(left, right)  # noqa: E731

    def method(self, *others):
        if name in ("__getitem__", "__setitem__"):
            keys = others[0] if isinstance(others[0], tuple) else others[:1]
            if any(isinstance(key, ndarray) and key.dtype == bool for key in keys):
                wait_for_device()
        elif others and getattr(others[0], "__array_priority__", 0) > self.__array_priority__:
            return NotImplemented
        result = apply(self, *others)
        return self if name[3:-2] in _BINARY and name[2] == "i" else result

    return method


for _name in [*_OTHER_OPERATORS, *(prefix + name for name in _BINARY for prefix in ("", "r", "i"))]:
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))


def asarray(source, dtype=None):
    ledger.note("cupy.asarray", [source, dtype])
    if isinstance(source, ndarray) and source.device == Device() and dtype in (None, source.dtype):
        return source
    return array(source, dtype)


def array(source, dtype=None, copy=True):
    ledger.note("cupy.array", [source, dtype])
    if isinstance(source, ndarray):
        return wrap(numpy.array(source._host, dtype))
    refuse_in_capture("a copy from the host")
    host = numpy.asarray(source, dtype)
    ledger.uploads.append((host.dtype.name, host.shape))
    copy = allocate(host.shape, host.dtype)
    enqueue(lambda: numpy.copyto(copy, host))
    return wrap(copy)


def empty(shape, dtype=float):
    ledger.note("cupy.empty", [shape, dtype])
    return wrap(allocate(shape, dtype))


def asnumpy(source):
    return source.get() if isinstance(source, ndarray) else numpy.asarray(source)
