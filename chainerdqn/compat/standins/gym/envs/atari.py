"""Old Gym's Atari games: no limit on frames, the minimal actions, and the last frame of each skip."""

from typing import Any

import ale_py
import numpy as np
from atari_py import ALEInterface, get_game_path

from chainerdqn.compat.advice import notice

from .. import error, spaces, utils
from ..core import Step
from .viewer import Viewable

ACTION_MEANING = {action.value: name for name, action in ale_py.Action.__members__.items()}
_ONCE_PAL = (
    *("air_raid", "amidar", "assault", "bank_heist", "carnival", "centipede", "double_dunk", "gopher", "pooyan"),
    *("skiing", "tennis", "tutankham", "video_pinball", "wizard_of_wor"),
)


class AtariEnv(Viewable, utils.EzPickle):
    metadata = {"render.modes": ["human", "rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        game: str = "pong",
        obs_type: str = "ram",
        frameskip: Any = (2, 5),
        repeat_action_probability: float = 0.0,
        full_action_space: bool = False,
        mode: int | None = None,
        difficulty: int | None = None,
    ) -> None:
        arguments = game, obs_type, frameskip, repeat_action_probability, full_action_space, mode, difficulty
        utils.EzPickle.__init__(self, *arguments)
        if obs_type not in ("ram", "image"):
            raise error.Error(f"obs_type is {obs_type!r}; use 'ram' or 'image'")
        self.game, self.game_path, self.game_mode, self.game_difficulty = game, get_game_path(game), mode, difficulty
        self._obs_type, self.frameskip = obs_type, frameskip
        self.ale = ALEInterface()
        self.ale.setFloat("repeat_action_probability", repeat_action_probability)
        self.seed()
        self._action_set = self.ale.getLegalActionSet() if full_action_space else self.ale.getMinimalActionSet()
        self.action_space = spaces.Discrete(len(self._action_set))
        self.observation_space = spaces.Box(0, 255, self._get_obs().shape, np.uint8)
        if game in _ONCE_PAL and obs_type == "image":
            rows = self.observation_space.shape[0]
            notice(f"{game} had other colours and 250 rows in old Gym, and has {rows}; check your crop, and train anew")

    def _seed(self, seed: int | None = None) -> list[int]:
        self.np_random, first = utils.np_random(seed)
        second = utils.hash_seed(first + 1) % 2**31
        self.ale.setInt("random_seed", second)
        self.ale.loadROM(self.game_path)  # which is when the emulator reads its seed
        if self.game_mode is not None:
            self.ale.setMode(self.game_mode)
        if self.game_difficulty is not None:
            self.ale.setDifficulty(self.game_difficulty)
        return [first, second]

    def _reset(self, **options: Any) -> np.ndarray:
        self.ale.reset_game()
        return self._get_obs()

    def _step(self, action: Any) -> Step:
        frames = self.frameskip if isinstance(self.frameskip, int) else self.np_random.randint(*self.frameskip)
        buttons = int(self._action_set[action])
        reward = float(sum(self.ale.act(buttons) for _ in range(frames)))
        return self._get_obs(), reward, self.ale.game_over(), {"ale.lives": self.ale.lives()}

    def _get_image(self) -> np.ndarray:
        return self.ale.getScreenRGB()

    def _get_ram(self) -> np.ndarray:
        return self.ale.getRAM()

    def _get_obs(self) -> np.ndarray:
        return self._get_ram() if self._obs_type == "ram" else self._get_image()

    def get_action_meanings(self) -> list[str]:
        return [ACTION_MEANING[action] for action in self._action_set]

    def clone_state(self) -> Any:
        return self.ale.cloneState()

    def clone_full_state(self) -> Any:
        return self.ale.cloneSystemState()

    def restore_state(self, state: Any) -> None:
        self.ale.restoreState(state)

    restore_full_state = restore_state
