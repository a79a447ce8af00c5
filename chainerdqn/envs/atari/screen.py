"""An emulator's screen as a network sees it: grey, shrunk, and perhaps without its background."""

import random
from typing import Literal

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface

from chainerdqn._ext.screens import Shrinker

_UNKNOWN_GREY = 256
Background = Literal["opening", "play"]
# The screens, and the frames before each. Models depend on these. An odd count makes each median a value that was seen.
_BACKGROUND_PLAY = {"opening": (63, 1), "play": (127, 24)}


class ScreenReader:
    """Gives grey screens of `size`, or with none, the RGB screen reshaped, not transposed, to 3 x height x width."""

    def __init__(self, ale: ALEInterface, size: tuple[int, int] | None) -> None:
        self._ale = ale
        self.shape: tuple[int, ...] = size or (3, *ale.getScreenDims())
        self.space: gymnasium.Space = gymnasium.spaces.Box(0, 255, self.shape, np.uint8)
        self.background: np.ndarray | None = None
        self._palette = np.full((256, 3), -1, np.int32)
        self._greys = np.full((256, 256), _UNKNOWN_GREY, np.uint16)
        # Reused, which keeps them in the cache.
        self._previous, self._current = np.empty((2, *ale.getScreenDims()), np.uint8)
        self._shrinker = Shrinker(ale.getScreenDims(), size, self._greys) if size else None

    def observe(self, previous: np.ndarray | None = None) -> np.ndarray:
        """The screen now. With the `colours` of an earlier frame, each pixel is the brighter of the two."""
        if self._shrinker is None:
            return self.without_background(self._ale.getScreenRGB().reshape(self.shape))
        self._ale.getScreen(current := self._current)
        previous = current if previous is None else previous
        if (observation := self._shrinker.shrink(previous, current)) is None:
            self._learn_palette(current)
            observation = self._shrinker.shrink(previous, current)
        assert observation is not None
        return observation

    def colours(self) -> np.ndarray:
        """The screen as palette indices, all of them known. The next call overwrites it."""
        self._ale.getScreen(screen := self._previous)
        if self._shrinker and not self._shrinker.knows(screen):
            self._learn_palette(screen)
        return screen

    def subtract(self, background: np.ndarray) -> None:
        self.background = background
        if self._shrinker:
            self._shrinker.subtract(background)

    def find_background(self, source: Background) -> np.ndarray:
        """Plays, and takes the median. The first screen won't do: Pong's has other colours.

        The opening is the game's first second. The player stands in it, and so leaves a ghost on every later screen.
        """
        ale, screens, (count, frames) = self._ale, [], _BACKGROUND_PLAY[source]
        # Of all generators, only this method promises the same numbers in every release.
        draw, actions = random.Random(0).random, ale.getMinimalActionSet() if source == "play" else [Action.NOOP]
        for _ in range(count):
            action = actions[int(draw() * len(actions))]
            for _ in range(frames):
                ale.act(action)
            screens.append(self.observe())
            if source == "play" and ale.game_over():
                ale.reset_game()
        return np.sort(screens, axis=0, kind="stable")[count // 2].copy()

    def without_background(self, screen: np.ndarray) -> np.ndarray:
        if self.background is None:
            return screen
        return np.maximum(screen, self.background) - np.minimum(screen, self.background)

    def _learn_palette(self, screen: np.ndarray) -> None:
        """ALE does not hand out its palette, so each colour is read off the first screen that shows it."""
        new = (self._palette[:, 0] < 0)[screen]
        self._palette[screen[new]] = self._ale.getScreenRGB()[new]
        known = np.flatnonzero(self._palette[:, 0] >= 0)
        brighter = np.maximum(self._palette[known, None], self._palette[None, known])
        # OpenCV's fixed-point weights for RGB to grey.
        self._greys[np.ix_(known, known)] = (brighter.dot((9798, 19235, 3735)) + 2**14) // 2**15


class RamReader(ScreenReader):
    """The console's memory in place of its screen, from 0 to `highest`."""

    def __init__(self, ale: ALEInterface, highest: int) -> None:
        super().__init__(ale, None)
        self.space = gymnasium.spaces.Box(0, highest, (ale.getRAMSize(),), np.float32)
        self._divisor = np.float32(255 / highest)

    def observe(self, previous: np.ndarray | None = None) -> np.ndarray:
        return self._ale.getRAM() / self._divisor
