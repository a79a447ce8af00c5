"""Action masks: true where an action is allowed. A replay keeps them among its extras."""

from typing import Any

import numpy as np
from chainer.backend import get_array_module

# Of a transition's observation, and of its next one.
MASK, NEXT_MASK = "mask", "next_mask"


def masked(values: Any, mask: Any) -> Any:
    """Forbidden actions get minus infinity, which no maximum picks and to which a softmax gives no weight."""
    if mask is None or values is None:
        return values
    return get_array_module(values).where(mask, values, values.dtype.type(-np.inf))
