"""The tasks that draw themselves in text. Programs register their own lakes with these classes."""

from typing import Any

from gymnasium.envs import toy_text as today

from .hosted import Hosted


class _Tabular(Hosted):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.nS, self.nA = self.observation_space.n, self.action_space.n


class FrozenLakeEnv(_Tabular, today.FrozenLakeEnv):  # type: ignore[misc]
    def __init__(self, desc: Any = None, map_name: str = "4x4", is_slippery: bool = True) -> None:
        super().__init__(desc=desc, map_name=map_name, is_slippery=is_slippery)


class CliffWalkingEnv(_Tabular, today.CliffWalkingEnv):  # type: ignore[misc]
    pass


class TaxiEnv(_Tabular, today.TaxiEnv):  # type: ignore[misc]
    pass


class BlackjackEnv(Hosted, today.BlackjackEnv):  # type: ignore[misc]
    pass
