"""Choosing the CPU or a GPU, and saying why a GPU cannot be used."""

import contextlib
import dataclasses
import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Iterator

import chainer
import numpy as np
from chainer import Link, backend
from chainer.backends import cuda

from chainerdqn._support.errors import InputError, RunError, first_line, install_command
from chainerdqn.ops.dispatch import Array


@dataclasses.dataclass(frozen=True)
class Device:
    gpu: int | None = None
    description: str = "cpu"
    # A GPU that `auto` found. Training takes it only if it is faster than the CPU.
    is_candidate: bool = False

    @property
    def name(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    @property
    def chainer(self) -> backend.Device:
        return chainer.get_device("@numpy" if self.gpu is None else f"@cupy:{self.gpu}")

    def place(self, link: Link) -> Link:
        """Moves a link here, in place."""
        return link.to_device(self.chainer)


def select_device(name: str) -> Device:
    """`auto`, `cpu`, `cuda` or `cuda:N`. Only `auto` falls back to the CPU; its description says why."""
    if name == "cpu":
        return Device()
    match = re.fullmatch(r"auto|cuda(?::([0-9]{1,4}))?", name) if isinstance(name, str) else None
    if not match:
        raise InputError(f"unknown device {name!r}", "use auto, cpu, cuda or cuda:N")
    number = int(match[1] or 0)
    obstacle = _obstacle(number)
    if obstacle is None:
        model = cuda.cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()
        return Device(number, f"cuda:{number} ({model})", is_candidate=name == "auto")
    cause, remedy = obstacle
    if name == "auto":
        return Device(None, f"cpu (no GPU is usable: {cause})")
    raise InputError(f"cannot use {name}: {cause}", f"{remedy}, or use --device cpu")


def device_of_run(name: str, chosen: str | None) -> Device:
    """`chosen` is what `auto` settled on when the run began, if it had a choice."""
    if name != "auto" or chosen is None:
        return select_device(name)
    if chosen == "cpu":
        return Device(None, "cpu, as chosen when the run began")
    return dataclasses.replace(select_device(name), is_candidate=False)


def _obstacle(number: int) -> tuple[str, str] | None:
    """Cause and remedy. `cuda.available` alone is true with no driver, and false in silence without cuBLAS."""
    if not cuda.available:
        if "cupy" not in sys.modules and importlib.util.find_spec("cupy") is None:
            return "CuPy is not installed", f"run {install_command('cuda12')}"
        return _missing_libraries(cuda._resolution_error)
    cupy = cuda.cupy
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        if "NoDevice" in str(error):
            return "the NVIDIA driver sees no GPU", "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        return "the NVIDIA driver is missing or too old for this CuPy", "install a current driver"
    if number >= count:
        return f"there is no GPU number {number}", f"choose one of cuda:0 to cuda:{count - 1}"
    try:
        with _entered(cupy.cuda.Device(number)):
            # CuPy loads NVRTC and cuBLAS only when they are first needed.
            probe = cupy.ones((2, 2), np.float32)
            probe.dot(probe + probe).get()
    except Exception as error:
        if is_out_of_gpu_memory(error):
            return f"GPU {number} is out of memory", "stop other programs on it"
        return _too_old(number) or _missing_libraries(error)
    return None


def _entered(gpu: cuda.Device) -> cuda.Device:
    """Leaving `with gpu:` sets the device from before. In a new thread that is GPU 0, and would take its memory."""
    if not cuda.cupy.cuda.driver.ctxGetCurrent():
        gpu.use()
    return gpu


def _too_old(number: int) -> tuple[str, str] | None:
    """Each version of NVRTC drops the oldest cards: 13 starts at sm_75, so it lacks a GTX 10xx and a V100."""
    try:
        card, oldest = cuda.cupy.cuda.runtime.getDeviceProperties(number), min(cuda.cupy.cuda.nvrtc.getSupportedArchs())
        version = cuda.cupy.cuda.nvrtc.getVersion()[0]
    except Exception:  # NVRTC itself is missing
        return None
    if (own := 10 * card["major"] + card["minor"]) >= oldest:
        return None
    change = f"run pip uninstall cupy-cuda{version}x and then {install_command('cuda12')}"
    cause = f"GPU {number} is sm_{own}, and this CuPy's NVRTC {version} starts at sm_{oldest}"
    return cause, change if version > 12 else "use a newer GPU"


def _missing_libraries(error: BaseException) -> tuple[str, str]:
    """The extra must be that of the CuPy which is installed, since two of them break each other."""
    extra = "cuda13" if any(importlib.metadata.distributions(name="cupy-cuda13x")) else "cuda12"
    return (
        f"CuPy cannot load its CUDA libraries ({first_line(error)})",
        f"run {install_command(extra)}, which brings them",
    )


def is_out_of_gpu_memory(error: BaseException) -> bool:
    """CuPy's pool, CUDA's runtime, its driver and cuBLAS each have their own words for it."""
    words = "cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED"
    return type(error).__name__ == "OutOfMemoryError" or any(word in str(error) for word in words)


@contextlib.contextmanager
def working_on(device: backend.Device) -> Iterator[None]:
    """Makes a Chainer device the current one in this thread."""
    try:
        with _entered(device.device) if isinstance(device, cuda.GpuDevice) else chainer.using_device(device):
            yield
    except Exception as error:
        if is_out_of_gpu_memory(error):
            explained = RunError(
                "the GPU is out of memory", "stop other programs on it, lower --batch-size, or use --device cpu"
            )
            for note in getattr(error, "__notes__", []):  # that the run was saved, and how to resume it
                explained.add_note(note)
            raise explained from error
        raise


def to_host(array: Array) -> np.ndarray:
    """The array as NumPy's. On a GPU, this waits for the device."""
    return array if isinstance(array, np.ndarray | np.generic) else array.get()
