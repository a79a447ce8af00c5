"""The one way in which the parts of a run are saved and restored."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

# A tree of JSON values, arrays and replay buffers.
State = dict[str, Any]


class Stateful:
    """A part whose state is the attributes that `saved` names: numbers, generators, other parts and lists of parts.

    Each is stored under its name, less a leading underscore. A part that holds anything else extends both methods.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    # Set by a `set_state` that could not bring everything back: why the run will not continue bit for bit.
    caveat: str | None = None

    def get_state(self) -> State:
        return {name.lstrip("_"): _stored(getattr(self, name)) for name in self.saved}

    def set_state(self, state: State) -> None:
        for name in self.saved:
            setattr(self, name, _restored(getattr(self, name), state[name.lstrip("_")]))

    def caveats(self) -> Iterator[str]:
        """Those of this part and of all the parts within it."""
        if self.caveat:
            yield self.caveat
        for name in self.saved:
            value = getattr(self, name)
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, Stateful):
                    yield from child.caveats()


def _stored(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value.get_state()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return [_stored(item) for item in value] if isinstance(value, list) else value


def _restored(value: Any, stored: Any) -> Any:
    """Parts and generators are restored in place, since others may hold them too."""
    if isinstance(value, Stateful):
        value.set_state(stored)
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = stored
    elif isinstance(value, list):
        value[:] = [_restored(item, each) for item, each in zip(value, stored, strict=True)]
    else:
        return type(value)(stored)
    return value


def indices(stored: Any, count: int) -> list[int]:
    """A stored list of whole numbers, each from 0 to `count` - 1."""
    if not all(type(each) is int and 0 <= each < count for each in stored):
        raise ValueError(f"expected whole numbers from 0 to {count - 1}")
    return list(stored)
