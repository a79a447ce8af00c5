"""An Atari game whose every episode is a pure function of its seed and actions.

ALE's own sticky actions live partly outside its snapshots, and reseeding it reloads the ROM. So the emulator
runs deterministically here, and sticky actions, frame skips and no-ops draw on the episode's generator.
"""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Checked, option
from chainerdqn._support.system import with_plain_name
from chainerdqn.envs.atari.screen import Background, RamReader, ScreenReader


@dataclass(frozen=True, kw_only=True)
class AtariProtocol(Checked):
    """How a game is played and seen. The defaults are those of Mnih et al. 2015."""

    # "raw" is the RGB screen reshaped, not transposed, to 3 x height x width, as the first program had it.
    screen: Literal["grey", "raw"] = "grey"
    # Show each pixel's distance from the background, so that what moves or has gone stands alone on black.
    subtract_background: bool = False
    background: Background = "opening"
    size: tuple[int, int] = option((84, 84), low=1, high=160)
    skip: tuple[int, int] = option((4, 4), low=1, high=32)
    max_of_two: bool = True
    sticky: float = option(0.0, high=1)
    noops: int = option(30, high=1000)
    max_steps: int = option(27_000, low=1, high=10**6)
    # Pong and Breakout keep only their actions 1 to 3.
    three_paddle_actions: bool = False
    # The console's memory is shown as bytes, as Gym shows it, and not from 0 to 1.
    ram_as_bytes: bool = False
    # The game is started for the agent, and again after each lost life: see `Started`.
    fire: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.skip[0] > self.skip[1]:
            raise InputError(f"skip must be the least and the most frames of a step, not {self.skip}")

    def screen_reader(self, ale: ALEInterface, shows_ram: bool) -> ScreenReader:
        if shows_ram:
            return RamReader(ale, 255 if self.ram_as_bytes else 1)
        return ScreenReader(ale, None if self.screen == "raw" else self.size)

    def draw_skip(self, rng: np.random.Generator) -> int:
        least, most = self.skip
        return least if least == most else int(rng.integers(least, most + 1))

    def describe(self) -> str:
        sticky = f"sticky actions {self.sticky:g}" if self.sticky else "no sticky actions"
        noops = f"up to {self.noops} no-ops" if self.noops else "no no-ops"
        skip = "-".join(map(str, sorted(set(self.skip))))
        background = ", background subtracted" if self.subtract_background else ""
        fire = ", FIRE pressed for each life" if self.fire else ""
        return f"{sticky}, {noops}, frame skip {skip}, at most {self.max_steps:,} steps{background}{fire}"

    def describe_screen(self) -> str:
        if self.screen == "raw":
            frame = "the RGB screen reshaped, not transposed, to 3 x height x width"
        else:
            source = "the brighter of the last two RGB screens in each pixel" if self.max_of_two else "the RGB screen"
            frame = f"{source}, made grey and shrunk by area to {self.size[0]} x {self.size[1]}, as OpenCV does"
        background = ", then replaced by its absolute difference from the background" * self.subtract_background
        return f"{frame}{background}, with pixels from 0 to 255"


@dataclass(frozen=True, kw_only=True)
class AtariArguments(Checked):
    """What `--env-arg` can say about a game, under ALE's names where it has one."""

    obs_type: Literal["screen", "ram"] = "screen"
    mode: int | None = None
    difficulty: int | None = None
    full_action_space: bool = False
    # Names, such as NOOP and UPFIRE.
    actions: tuple[str, ...] | None = None

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        for name in sorted(given.keys() - cls.schema().keys()):
            remedy = f"use {', '.join(cls.schema())}, or the recipe's own flags such as --sticky"
            raise InputError(f"an Atari game takes no argument {name!r:.60}", remedy)
        return cls(**given)

    def action_set(self, ale: ALEInterface) -> list[Action]:
        legal = {action.name: action for action in ale.getLegalActionSet()}
        if not self.actions:
            return list(legal.values() if self.full_action_space else ale.getMinimalActionSet())
        for name in sorted(set(self.actions) - legal.keys()):
            raise InputError(f"{name!r:.60} is no Atari action", f"choose among {', '.join(legal)}")
        return [legal[name] for name in self.actions]


# What old Gym's `-v0` ids meant.
GYM_V0 = AtariProtocol(screen="raw", skip=(2, 4), max_of_two=False, sticky=0.25, noops=0, max_steps=10_000)


class Atari(gymnasium.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 25}  # type: ignore[misc]
    render_mode = "rgb_array"

    def __init__(self, game: str, protocol: AtariProtocol, arguments: AtariArguments | None = None) -> None:
        self.protocol, arguments = protocol, arguments or AtariArguments()
        self.ale = _load(game, arguments)
        self._actions = arguments.action_set(self.ale)
        is_minimal = not (arguments.actions or arguments.full_action_space)
        if protocol.three_paddle_actions and game in ("pong", "breakout") and is_minimal:
            self._actions = self._actions[1:4]
        self.screen = protocol.screen_reader(self.ale, arguments.obs_type == "ram")
        self.observation_space = self.screen.space
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        self.action_names = [action.name for action in self._actions]

        self.ale.reset_game()
        self._start = self.ale.cloneState(include_rng=True)
        self._start_rgb, self._start_lives = self.ale.getScreenRGB(), self.ale.lives()
        self._start_observation = self.screen.observe()
        if protocol.subtract_background:
            self.screen.subtract(_background(game, arguments.mode, arguments.difficulty, protocol))
            self._start_observation = self.screen.without_background(self._start_observation)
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
        # A restored emulator shows a stale screen, and in some games stale lives, until it runs.
        self._at_start = noops == 0
        if self._at_start:
            return self._start_observation.copy(), {"lives": self._start_lives}
        return self.screen.observe(), {"lives": self.ale.lives()}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self._actions):
            raise InputError(f"action {action} is not one of this game's {len(self._actions)}")
        ale, protocol = self.ale, self.protocol
        frames = protocol.draw_skip(self.np_random)
        reward, previous = 0, None
        for frame, draw in enumerate(self.np_random.random(frames).tolist()):
            if draw >= protocol.sticky:
                self._held = self._actions[action]
            reward += ale.act(self._held)
            if protocol.max_of_two and frame == frames - 2:
                previous = self.screen.colours()
        self._at_start = False
        self._steps += 1
        terminated = ale.game_over(with_truncation=False)
        truncated = not terminated and self._steps >= protocol.max_steps
        return self.screen.observe(previous), float(reward), terminated, truncated, {"lives": ale.lives()}

    def render(self) -> Any:
        return self._start_rgb.copy() if self._at_start else self.ale.getScreenRGB()


class Started(gymnasium.Wrapper):
    """Presses what Stable-Baselines3's wrappers press at the start of each life, which its agents never learn to."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        names = env.get_wrapper_attr("action_names")
        self._opening, self._lives = [1, 2] if len(names) > 2 and names[1] == "FIRE" else [], 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._press(self._opening, (observation, 0.0, False, False, info))[::4]

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        return self._press([0, *self._opening] if 0 < result[4]["lives"] < self._lives else [], result)

    def _press(self, actions: list[int], result: Any) -> Any:
        for action in actions:
            if not (result[2] or result[3]):
                observation, reward, *rest = self.env.step(action)
                result = observation, result[1] + reward, *rest
        self._lives = result[4]["lives"]
        return result


@functools.lru_cache(16)
def _background(game: str, mode: int | None, difficulty: int | None, protocol: AtariProtocol) -> np.ndarray:
    """It takes thousands of frames, and a process may hold dozens of instances of its game."""
    ale = _load(game, AtariArguments(mode=mode, difficulty=difficulty))
    ale.reset_game()
    return protocol.screen_reader(ale, False).find_background(protocol.background)


def _load(game: str, arguments: AtariArguments) -> ALEInterface:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    rom = with_plain_name(str(roms.get_rom_path(game)))
    # loadROM ends the whole process on a ROM that it has no rules for.
    if ALEInterface.isSupportedROM(rom) is None:
        raise InputError(f"the emulator has no single-player rules for {game}", "choose another game")
    ale = ALEInterface()
    ale.setInt("random_seed", 0)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(rom)
    for name, value, available, choose in (
        ("mode", arguments.mode, ale.getAvailableModes, ale.setMode),
        ("difficulty", arguments.difficulty, ale.getAvailableDifficulties, ale.setDifficulty),
    ):
        if value is not None:
            if value not in available():
                raise InputError(f"{game} has no {name} {value}", f"choose among {str(available())[1:-1]}")
            choose(value)
    return ale
