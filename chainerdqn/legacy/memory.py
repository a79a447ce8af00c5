"""The original's deque of transitions, over a ReplayBuffer that stores each screen once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chainerdqn.ops.devices import to_host
from chainerdqn.replay import Batch, ReplayBuffer


class Memory(Sequence):
    """Holds (state, action, reward, next state, is terminal). Screens are bytes for as long as that loses nothing."""

    def __init__(self, maxlen: int, rng: np.random.Generator) -> None:
        self.maxlen, self._rng = maxlen, rng
        self.clear()

    def clear(self) -> None:
        self._buffer: ReplayBuffer | None = None
        self._last_screen: np.ndarray | None = None
        self._unpacked: list[tuple[Any, ...]] | None = None

    def __len__(self) -> int:
        return 0 if self._buffer is None else len(self._buffer)

    def __getitem__(self, index: Any) -> Any:
        if self._unpacked is None:
            rows = [row for batch in self._sweep(100, False) for row in zip(batch.keys, *_columns(batch), strict=True)]
            self._unpacked = [row[1:] for row in sorted(rows, key=lambda row: row[0])]
        return self._unpacked[index]

    def append(self, transition: tuple[Any, ...]) -> None:
        state, action, reward, following, is_terminal = transition
        state, following = _compact(state), _compact(following)
        dtype = np.result_type(state, following)
        if self._buffer is None or np.promote_types(dtype, self._buffer.dtype) != self._buffer.dtype:
            earlier = list(self)
            self.clear()
            # The agent applies its own gamma, which may change at any time.
            self._buffer = ReplayBuffer(self.maxlen, state.shape, dtype, gamma=1.0, seed=self._rng)
            for each in earlier:
                self.append(each)
        buffer = self._buffer
        if self._last_screen is None or not np.array_equal(state, self._last_screen):
            buffer.begin(state.astype(buffer.dtype, copy=False))
            self._last_screen = state
        buffer.append(int(action), float(reward), following.astype(buffer.dtype, copy=False), bool(is_terminal), False)
        self._last_screen, self._unpacked = None if is_terminal else following, None

    def shuffled(self, size: int) -> Iterator[tuple[np.ndarray, ...]]:
        """One pass in batches, each of which overwrites the one before."""
        return map(_columns, self._sweep(size, True))

    def _sweep(self, size: int, reuse: bool) -> Iterator[Batch]:
        return iter(()) if self._buffer is None else self._buffer.sweep(size, reuse=reuse)


def _columns(batch: Batch) -> tuple[np.ndarray, ...]:
    return batch.observations, batch.actions, batch.returns, batch.next_observations, batch.discounts == 0


def _compact(screen: Any) -> np.ndarray:
    screen = to_host(screen) if hasattr(screen, "get") else np.asarray(screen)
    with np.errstate(invalid="ignore"):
        small = screen.astype(np.uint8)
    return small if screen.dtype == np.uint8 or np.array_equal(small, screen) else screen.astype(np.float32)
