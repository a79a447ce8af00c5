"""Action masks: true where an action is allowed. A replay keeps them among its extras."""

from typing import Any

import numpy as np
from chainer.backend import get_array_module

from chainerdqn.envs.batch import Stream

# Of a transition's observation, and of its next one.
MASK, NEXT_MASK = "mask", "next_mask"


def mask_extras(stream: Stream) -> dict[str, Any]:
    """The `extras` of a replay for this stream."""
    return {} if stream.mask is None else dict.fromkeys((MASK, NEXT_MASK), ((stream.actions,), np.bool_))


def masked(values: Any, mask: Any) -> Any:
    """Forbidden actions get minus infinity, which no maximum picks and to which a softmax gives no weight."""
    if mask is None or values is None:
        return values
    return get_array_module(values).where(mask, values, values.dtype.type(-np.inf))


def redraw_forbidden(actions: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each is drawn anew among the allowed ones, so a uniform choice among all ends up uniform among those."""
    actions = actions.copy()
    for row in np.flatnonzero(~masks[np.arange(len(actions)), actions]):
        allowed = np.flatnonzero(masks[row])
        actions[row] = allowed[rng.integers(len(allowed))]
    return actions
