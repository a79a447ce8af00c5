"""As much of cupyx as Chainer touches."""

import sys
import types

import numpy
from cupy import on_device

rsqrt = on_device(lambda x, **keywords: 1 / numpy.sqrt(x, **keywords), "cupyx.rsqrt")

for _name in ("cupyx.scipy", "cupyx.scipy.linalg", "cupyx.scipy.special"):
    sys.modules[_name] = types.ModuleType(_name)
