"""A pixel task that is learnt in seconds, for checking an agent before a long run."""

from typing import Any, ClassVar

import gymnasium
import numpy as np

SIDE, CELL = 4, 10
CORNERS = {
    "top left": (0, 0),
    "top right": (0, SIDE - 1),
    "bottom left": (SIDE - 1, 0),
    "bottom right": (SIDE - 1, SIDE - 1),
}
_MOVES = [(-1, 0), (1, 0), (0, -1), (0, 1)]


class Grid(gymnasium.Env):
    """A white square walks on a grid. Its first corner ends the episode: +1 if the beacon is lit there, else -1.

    With `beacon=False` nothing is lit or paid, and only a goal vector can tell where to go.
    """

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 5}  # type: ignore[misc]
    action_names = ("UP", "DOWN", "LEFT", "RIGHT")

    def __init__(self, beacon: bool = True, render_mode: str | None = None) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (SIDE * CELL, SIDE * CELL), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(_MOVES))
        self.render_mode = render_mode
        self._has_beacon = beacon
        self.position, self._beacon = (1, 1), (0, 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        row, column = self.np_random.integers(1, SIDE - 1, 2).tolist()
        self.position = (row, column)
        self._beacon = list(CORNERS.values())[self.np_random.integers(len(CORNERS))]
        return self._screen(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        row, column = (min(max(at + by, 0), SIDE - 1) for at, by in zip(self.position, _MOVES[action], strict=True))
        self.position = (row, column)
        ended = self.position in CORNERS.values()
        reward = (1.0 if self.position == self._beacon else -1.0) if ended and self._has_beacon else 0.0
        return self._screen(), reward, ended, False, {}

    def render(self) -> Any:
        return np.repeat(self._screen()[..., None], 3, axis=2)

    def _screen(self) -> np.ndarray:
        cells = np.zeros((SIDE, SIDE), np.uint8)
        cells[self._beacon] = 128 * self._has_beacon
        cells[self.position] = 255
        return cells.repeat(CELL, axis=0).repeat(CELL, axis=1)
