"""A bonus for seldom seen observations, for tasks whose own rewards say little."""

import numpy as np

from chainerdqn._support.state import State, Stateful
from chainerdqn.networks.units import centres_and_spreads

CELLS = 2**16
# Each observation falls into a cell of a grid along four random directions. The strides fold that grid into a table.
_STRIDES = np.array([1, 17, 293, 4999])
_CELLS_PER_DEVIATION = 2


class Novelty(Stateful):
    """Counts the observations' hashes (after Tang et al. 2017).

    It counts what is learnt from, not what is played, so an old transition earns the bonus that is due today.
    """

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self._directions = rng.standard_normal((size, len(_STRIDES)), np.float32)
        self._counts = np.zeros(CELLS, np.float32)

    def fit(self, observations: np.ndarray) -> None:
        """Sizes the grid to the spread of these observations."""
        rows = observations.reshape(len(observations), -1)
        centres, spreads = centres_and_spreads(rows)
        self._directions /= np.where(spreads > 1e-30, spreads, np.maximum(abs(centres), 1))[:, None]
        spreads = centres_and_spreads(rows @ self._directions)[1]
        self._directions *= _CELLS_PER_DEVIATION / np.where(spreads > 1e-3, spreads, 1)

    def visit(self, observations: np.ndarray, weight: float) -> np.ndarray:
        """Counts each observation as `weight` visits. Returns its bonus, which starts near 1 and falls towards 0."""
        with np.errstate(all="ignore"):
            places = np.floor(observations.reshape(len(observations), -1) @ self._directions).astype(np.int64)
        cells = (places @ _STRIDES) % CELLS
        np.add.at(self._counts, cells, np.float32(weight))
        return 1 / np.sqrt(1 + self._counts[cells])

    def get_state(self) -> State:
        return {"directions": self._directions, "counts": self._counts}

    def set_state(self, state: State) -> None:
        self._directions[:], self._counts[:] = state["directions"], state["counts"]
