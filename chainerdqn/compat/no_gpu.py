"""Running GPU code on the CPU. Every "GPU array" is a NumPy array, and every transfer is a copy, as it was."""

import functools
import sys
from typing import Any

import numpy as np

from chainerdqn._ext.compat import set_method
from chainerdqn.compat.notices import notice

is_pretending = False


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


def to_gpu(array: Any, device: Any = None, stream: Any = None) -> Any:
    pretend()
    # Nobody can see whether a temporary, such as `memory[indices]`, was copied. Its two references are this
    # function's and getrefcount's. Python 3.14 no longer counts those of the caller's variables.
    is_temporary = sys.version_info < (3, 14) and sys.getrefcount(array) == 2
    return array if is_temporary and type(array) is np.ndarray and array.base is None else transfer(array)


def install() -> None:
    """Mend Chainer. `cuda.available` stays false, so a program that asks chooses the CPU by itself."""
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
        to_gpu=to_gpu,
        to_cpu=to_cpu,
        elementwise=cupy.ElementwiseKernel,
        reduce=cupy.ElementwiseKernel,
    )
    cuda.GpuDevice.from_device_id = staticmethod(gpu_device)
    for resident in (chainer.DeviceResident, chainer.Variable, chainer.Parameter):
        resident.to_gpu = stay
