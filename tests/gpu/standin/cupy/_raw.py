"""RawModule: CUDA source, compiled for the host with emulator.h and really run."""

import ctypes
import hashlib
import os
import re
import subprocess
from pathlib import Path

import numpy

from ._arrays import ndarray, unwrap
from ._ledger import FAULT, ledger
from ._streams import enqueue

_HERE = Path(__file__).parent
_FLAGS = "-std=c++17 -O3 -w -U_FORTIFY_SOURCE -fsanitize=bounds,alignment -fsanitize-undefined-trap-on-error"
_FAILURES = {1: "the arguments do not fit the kernel", 2: "cudaErrorIllegalAddress: an illegal memory access"}
_PLANTED = {
    "wrong-kernel": ("y > 0 ? gy : gy * slope", "gy"),
    "wrong-frames": ("if (also_to)", "if (false)"),
    "crashing-kernel": ("row >= out.rows.size", "row > out.rows.size"),
}


class _Launch(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("blocks", "threads", "reverse", "count")]
    _fields_ += [("arguments", ctypes.POINTER(ctypes.c_char_p)), ("sizes", ctypes.POINTER(ctypes.c_long))]


def _compiler(source, *options):
    command = ["c++", *_FLAGS.split(), *options, "-x", "c++", "-"]
    return subprocess.run(command, input=source, text=True, check=True, stdout=subprocess.PIPE).stdout


def _library(code):
    header = (_HERE / "emulator.h").read_text()
    path = _HERE / "__pycache__" / f"{hashlib.sha256((_FLAGS + header + code).encode()).hexdigest()[:16]}.so"
    if not path.exists():
        names = re.findall(r'extern "C" __global__ [^;{]*?void (\w+)\(', _compiler(code, "-E"))
        entries = "".join(
            f'extern "C" int launch_{name}(emulator::Launch *given) {{ return emulator::launch({name}, *given); }}\n'
            for name in names
        )
        path.parent.mkdir(exist_ok=True)
        _compiler(header + code + entries, "-shared", "-fPIC", "-o", unfinished := f"{path}.{os.getpid()}")
        Path(unfinished).replace(path)
    return ctypes.PyDLL(path)  # it keeps the GIL, since the emulator is one machine


def _packed(argument):
    if argument is None or isinstance(argument, ndarray):
        return numpy.uint64(0 if argument is None else unwrap(argument).ctypes.data).tobytes()
    if isinstance(argument, numpy.generic) or (isinstance(argument, numpy.ndarray) and argument.size == 1):
        return argument.tobytes()
    raise TypeError(f"a kernel would get {type(argument).__name__} as 64 bits, or not at all")


class RawModule:
    def __init__(self, *, code, options=()):
        ledger.note("cupy.RawModule", [], ["code", "options"])
        if FAULT == "no-compiler":
            raise RuntimeError("NVRTC_ERROR_INVALID_OPTION: invalid value for --gpu-architecture")
        self._library = _library(code.replace(*_PLANTED[FAULT]) if FAULT in _PLANTED else code)

    def get_function(self, name):
        entry = getattr(self._library, f"launch_{name}")

        def launch(grid, block, arguments):
            # Only addresses are kept, as in a real graph.
            values = [_packed(argument) for argument in arguments]
            count = len(values)
            tables = (ctypes.c_char_p * count)(*values), (ctypes.c_long * count)(*map(len, values))

            def work():
                if status := entry(ctypes.byref(_Launch(*grid, *block, ledger.reverse, count, *tables))):
                    ledger.is_lost = FAULT == "crashing-kernel"
                    raise RuntimeError(f"{_FAILURES[status]} in {name}")

            enqueue(work)

        return launch
