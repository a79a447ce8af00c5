"""As much of cupyx as we and Chainer touch."""

import sys
import types

import numpy
from cupy import ledger, on_device

rsqrt = on_device(lambda x, **keywords: 1 / numpy.sqrt(x, **keywords), "cupyx.rsqrt")


def empty_pinned(shape, dtype):
    ledger.note("cupyx.empty_pinned", [shape, dtype])
    return numpy.full(shape, 0xFF, dtype)


for _name in ("cupyx.scipy", "cupyx.scipy.linalg", "cupyx.scipy.special"):
    sys.modules[_name] = types.ModuleType(_name)
