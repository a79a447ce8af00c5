"""Old GPU code: on the real CuPy with NumPy 1's rules, or with no GPU on NumPy, where a transfer is a copy."""

import functools
from types import ModuleType
from typing import Any

import numpy as np

from chainerdqn._ext.compat import Mended, judge_callers, set_method
from chainerdqn.compat import old_numbers, old_numpy
from chainerdqn.compat.advice import notice

is_pretending = False


def install(cupy: ModuleType) -> None:
    """Mend the real CuPy, whose operators, `where` and `clip` all end in a call of its class `ufunc`."""
    old_numpy.give_lost_names(cupy)
    casts = {f"cupy_{name}": each for name, each in old_numbers.casts_by_name(cupy.ndarray).items()}
    casts["cupy_true_divide"] = casts["cupy_divide"]

    def rewrite(ufunc: Any, *args: Any, **options: Any) -> old_numbers.Call | None:
        if ufunc.name not in casts or options.get("dtype") is not None:
            return None
        return (ufunc, *casts[ufunc.name](*args)), options

    set_method(cupy.ufunc, "__call__", Mended(cupy.ufunc.__call__, rewrite=rewrite))
    # The modules of `where` and `clip` only pass their caller's operands on.
    judge_callers(dict.fromkeys(("cupy._sorting.search", "cupy._math.misc")))


@functools.cache
def pretend() -> None:
    """Called at each sign that the program wants a GPU."""
    global is_pretending
    is_pretending = True
    notice("no GPU is usable, so this program's GPU code runs on the CPU; `chainerdqn info` says why")
    for owner in (np.ndarray, np.number, np.bool_):
        set_method(owner, "get", lambda array, stream=None: np.array(array))
    set_method(np.ndarray, "set", lambda array, source, stream=None: np.copyto(array, source, casting="no"))


def transfer(arrays: Any) -> Any:
    """Programs change what `to_cpu` gave them, and count on the original staying as it was."""
    pretend()
    if isinstance(arrays, list | tuple):
        return type(arrays)(map(transfer, arrays))
    return None if arrays is None else np.array(arrays)


def keep_chainer_on_cpu() -> None:
    """`cuda.available` stays false, so a program that asks chooses the CPU by itself."""
    import chainer
    import cupy
    from chainer.backends import cuda

    cpu, stock_to_cpu = chainer.backend.CpuDevice(), cuda.to_cpu

    def device(*wanted: Any) -> Any:
        if any(type(each) is not bool and isinstance(each, int | np.integer) and each >= 0 for each in wanted):
            pretend()
        return cuda.DummyDevice

    def gpu_device(number: int) -> Any:
        pretend()
        return cpu

    def stay(resident: Any, device: Any = None) -> Any:
        pretend()
        return resident

    def to_cpu(array: Any, stream: Any = None) -> Any:
        return transfer(stock_to_cpu(array)) if is_pretending else stock_to_cpu(array)

    vars(cuda).update(
        available=False,
        cupy=cupy,
        Device=cupy.cuda.Device,
        Stream=cupy.cuda.Stream,
        check_cuda_available=pretend,
        get_device=device,
        get_device_from_id=lambda device_id: device(device_id),
        to_gpu=lambda array, device=None, stream=None: transfer(array),
        to_cpu=to_cpu,
        elementwise=cupy.ElementwiseKernel,
        reduce=cupy.ElementwiseKernel,
    )
    cuda.GpuDevice.from_device_id = staticmethod(gpu_device)
    for resident in (chainer.DeviceResident, chainer.Variable, chainer.Parameter):
        resident.to_gpu = stay
