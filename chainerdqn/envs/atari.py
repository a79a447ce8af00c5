"""An Atari game whose every episode is a pure function of its seed and actions.

ALE's own sticky actions live partly outside its snapshots, and reseeding it reloads the ROM. So the emulator
runs deterministically here, and sticky actions, frame skips and no-ops draw on the episode's generator.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms

from chainerdqn._ext.screens import shrink
from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Checked, option

_UNKNOWN_GREY = 256
# Models depend on this number. It is odd, so that each median is a value that was seen.
_BACKGROUND_FRAMES = 63


@dataclass(frozen=True, kw_only=True)
class AtariProtocol(Checked):
    """How a game is played and seen. The defaults are those of Mnih et al. 2015."""

    # "raw" is the RGB screen reshaped, not transposed, to 3 x height x width, as the first program had it.
    screen: Literal["grey", "raw"] = "grey"
    # Show each pixel's distance from the background, so that what moves or has gone stands alone on black.
    subtract_background: bool = False
    size: tuple[int, int] = option((84, 84), low=1, high=160)
    skip: tuple[int, int] = option((4, 4), low=1, high=32)
    max_of_two: bool = True
    sticky: float = option(0.0, high=1)
    noops: int = option(30, high=1000)
    max_steps: int = option(27_000, low=1, high=10**6)
    # Pong and Breakout keep only their actions 1 to 3.
    three_paddle_actions: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.skip[0] > self.skip[1]:
            raise InputError(f"skip must be the least and the most frames of a step, not {self.skip}")

    def describe(self) -> str:
        sticky = f"sticky actions {self.sticky:g}" if self.sticky else "no sticky actions"
        noops = f"up to {self.noops} no-ops" if self.noops else "no no-ops"
        skip = "-".join(map(str, sorted(set(self.skip))))
        return f"{sticky}, {noops}, frame skip {skip}, at most {self.max_steps:,} steps"


# What old Gym's `-v0` ids meant.
GYM_V0 = AtariProtocol(screen="raw", skip=(2, 4), max_of_two=False, sticky=0.25, noops=0, max_steps=10_000)


class Atari(gymnasium.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 25}  # type: ignore[misc]
    render_mode = "rgb_array"

    def __init__(self, game: str, protocol: AtariProtocol) -> None:
        self.protocol = protocol
        self.ale = _load(game)
        self._actions = list(self.ale.getMinimalActionSet())
        if protocol.three_paddle_actions and game in ("pong", "breakout"):
            self._actions = self._actions[1:4]
        height, width = self.ale.getScreenDims()
        shape = (3, height, width) if protocol.screen == "raw" else protocol.size
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        self.action_names = [action.name for action in self._actions]

        self._palette = np.full((256, 3), -1, np.int32)
        self._greys = np.full((256, 256), _UNKNOWN_GREY, np.uint16)
        self.ale.reset_game()
        self._start = self.ale.cloneState(include_rng=True)
        self._start_rgb = self.ale.getScreenRGB()
        self._background: np.ndarray | None = None
        self._start_observation = self._observe(None)
        if protocol.subtract_background:
            self._background = self._find_background()
            self._start_observation = _distance(self._start_observation, self._background)
        # A snapshot misses something that Qbert and Tetris set in their first frame; so let every game come after one.
        self.ale.act(Action.NOOP)
        self.ale.restoreState(self._start)
        self._at_start = True
        self._held = Action.NOOP
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.ale.restoreState(self._start)
        self._held, self._steps = Action.NOOP, 0
        noops = int(self.np_random.integers(1, self.protocol.noops + 1)) if self.protocol.noops else 0
        for _ in range(noops):
            self.ale.act(Action.NOOP)
        # A restored emulator shows a stale screen until it runs.
        self._at_start = noops == 0
        observation = self._start_observation.copy() if self._at_start else self._observe(None)
        return observation, {"lives": self.ale.lives()}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self._actions):
            raise InputError(f"action {action} is not one of this game's {len(self._actions)}")
        ale, protocol = self.ale, self.protocol
        least, most = protocol.skip
        frames = least if least == most else int(self.np_random.integers(least, most + 1))
        reward, previous = 0, None
        for frame, draw in enumerate(self.np_random.random(frames).tolist()):
            if draw >= protocol.sticky:
                self._held = self._actions[action]
            reward += ale.act(self._held)
            if protocol.max_of_two and frame == frames - 2:
                previous = self._colours()
        self._at_start = False
        self._steps += 1
        terminated = ale.game_over(with_truncation=False)
        truncated = not terminated and self._steps >= protocol.max_steps
        return self._observe(previous), float(reward), terminated, truncated, {"lives": ale.lives()}

    def render(self) -> Any:
        return self._start_rgb.copy() if self._at_start else self.ale.getScreenRGB()

    def _find_background(self) -> np.ndarray:
        """The median of the game's first second. Its first screen won't do: Pong's has other colours."""
        screens = []
        for _ in range(_BACKGROUND_FRAMES):
            self.ale.act(Action.NOOP)
            screens.append(self._screen(None))
        return np.sort(screens, axis=0, kind="stable")[_BACKGROUND_FRAMES // 2]

    def _observe(self, previous: np.ndarray | None) -> np.ndarray:
        screen = self._screen(previous)
        return screen if self._background is None else _distance(screen, self._background)

    def _screen(self, previous: np.ndarray | None) -> np.ndarray:
        if self.protocol.screen == "raw":
            rgb = self.ale.getScreenRGB()
            return rgb.reshape(3, *rgb.shape[:2])
        current = self.ale.getScreen()
        previous = current if previous is None else previous
        observation = np.empty(self.protocol.size, np.uint8)
        if not shrink(previous, current, self._greys, observation):
            self._learn_palette(current)
            shrink(previous, current, self._greys, observation)
        return observation

    def _colours(self) -> np.ndarray:
        """The screen as palette indices, all of them known."""
        screen = self.ale.getScreen()
        if screen.tobytes().translate(None, self._known):
            self._learn_palette(screen)
        return screen

    def _learn_palette(self, screen: np.ndarray) -> None:
        """ALE does not hand out its palette, so each colour is read off the first screen that shows it."""
        self._palette[screen] = self.ale.getScreenRGB()
        known = np.flatnonzero(self._palette[:, 0] >= 0)
        brighter = np.maximum(self._palette[known, None], self._palette[None, known])
        # OpenCV's fixed-point weights for RGB to grey.
        self._greys[np.ix_(known, known)] = (brighter.dot((9798, 19235, 3735)) + 2**14) // 2**15
        self._known = known.astype(np.uint8).tobytes()


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.maximum(first, second) - np.minimum(first, second)


def _load(game: str) -> ALEInterface:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    rom = str(roms.get_rom_path(game))
    # loadROM ends the whole process on a ROM that it has no rules for.
    if ALEInterface.isSupportedROM(rom) is None:
        raise InputError(f"the emulator has no single-player rules for {game}; choose another game")
    ale = ALEInterface()
    ale.setInt("random_seed", 0)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(rom)
    return ale
