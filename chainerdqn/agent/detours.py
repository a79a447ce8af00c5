"""Exploring by holding one random action for a while (Dabney et al. 2021). In a maze, one step is just undone."""

import numpy as np

from chainerdqn._support.state import State, Stateful, indices

LONGEST = 32
# The first stream finds new ground, and the last plays almost as the agent would.
LAST_STREAMS_SHARE = 0.05


class Detours(Stateful):
    def __init__(self, chance: float, streams: int, actions: int) -> None:
        self._chances = chance * np.geomspace(1, LAST_STREAMS_SHARE, streams)
        self._actions = actions
        self._steps_left, self._held = np.zeros((2, streams), np.int64)

    def apply(self, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One step's actions: those chosen, except in streams that are on a detour."""
        starts = (rng.random(len(chosen)) < self._chances) & (self._steps_left == 0)
        if count := np.count_nonzero(starts):
            self._steps_left[starts] = np.minimum(rng.zipf(2, count), LONGEST)
            self._held[starts] = rng.integers(self._actions, size=count)
        away = self._steps_left > 0
        self._steps_left -= away
        return np.where(away, self._held, chosen)

    def get_state(self) -> State:
        return {"steps_left": self._steps_left.tolist(), "held": self._held.tolist()}

    def set_state(self, state: State) -> None:
        self._steps_left[:] = indices(state["steps_left"], LONGEST)
        self._held[:] = indices(state["held"], self._actions)
