"""CuPy had a generator of its own, and its functions took a dtype."""

from typing import Any

import numpy

from chainerdqn.compat import old_cupy

RandomState = numpy.random.RandomState
_generator = RandomState()


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    method = getattr(_generator, name)

    def draw(*args: Any, dtype: Any = None, **options: Any) -> Any:
        old_cupy.pretend()
        values = method(*args, **options)
        return values if values is None else numpy.asarray(values, dtype)

    return draw
