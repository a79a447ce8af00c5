import numpy

from ._ledger import FAULT, ledger
from .cuda import Device, OutOfMemoryError

# Their results' sizes or values are needed on the host.
_SYNCHRONISING = {"nonzero", "unique", "flatnonzero", "argwhere", "bincount"}
_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"]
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
        ledger.synchronisations += name.rpartition(".")[2] in _SYNCHRONISING
        with numpy.errstate(all="ignore"):
            return wrap(function(*unwrap(arguments), **{key: unwrap(value) for key, value in keywords.items()}))

    return call


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, host, device):
        if FAULT == "out-of-memory" and host.nbytes > 2**20:
            raise OutOfMemoryError(f"Out of memory allocating {host.nbytes:,} bytes")
        self._host, self.device = host, device

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "flags", "strides", "itemsize"):
            return getattr(self._host, name)
        if name == "T":
            return self.transpose()
        if name in ("reshape", "transpose", "view"):
            # Views launch nothing, so any device may be current.
            return lambda *arguments: ndarray(getattr(self._host, name)(*arguments), self.device)
        method = on_device(getattr(numpy.ndarray, name), f"cupy.ndarray.{name}")
        return lambda *arguments, **keywords: method(self, *arguments, **keywords)

    def __array__(self, *arguments, **keywords):
        raise TypeError("a device array is used on the host")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return on_device(getattr(ufunc, method), f"cupy.{ufunc.__name__}")(*inputs, **keywords)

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
        ledger.synchronisations += 1
        return self._host.copy()

    def set(self, host, stream=None):
        ledger.note("cupy.ndarray.set", [self, host])
        if (host.shape, host.dtype) != (self.shape, self.dtype):
            raise TypeError("set needs the same shape and dtype")
        ledger.uploads.append((host.dtype.name, host.shape))
        ledger.synchronisations += 1
        self._host[...] = host

    def reduced_view(self):
        ledger.note("cupy.ndarray.reduced_view", [self])
        return self


def _operator(name):
    apply = on_device(getattr(numpy.ndarray, name), f"cupy.ndarray.{name}")

    def method(self, *others):
        if name in ("__getitem__", "__setitem__"):
            keys = others[0] if isinstance(others[0], tuple) else others[:1]
            ledger.synchronisations += any(isinstance(key, ndarray) and key.dtype == bool for key in keys)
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
    host = numpy.array(source, dtype)
    ledger.uploads.append((host.dtype.name, host.shape))
    return wrap(host)


def asnumpy(source):
    return source.get() if isinstance(source, ndarray) else numpy.asarray(source)
