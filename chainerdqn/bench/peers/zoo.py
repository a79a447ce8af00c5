"""Stable-Baselines3's DQN, with the settings that RL Baselines3 Zoo (Raffin 2020) has tuned for each task."""

from collections.abc import Callable
from typing import Any

from chainerdqn._support.errors import InputError

try:
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
except ImportError:
    raise InputError("Stable-Baselines3 is not installed", "pip install stable-baselines3") from None

_NAMES = (
    *("learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma", "target_update_interval"),
    *("train_freq", "gradient_steps", "exploration_fraction", "exploration_final_eps"),
)
# The steps of a run, and the values of those settings.
TUNED: dict[str, tuple[int, tuple[Any, ...]]] = {
    "CartPole-v1": (50_000, (2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04)),
    "Acrobot-v1": (100_000, (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1)),
    "MountainCar-v0": (120_000, (4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07)),
    "LunarLander-v3": (100_000, (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1)),
}


class ZooDqn:
    def __init__(self, task: str, seed: int) -> None:
        if task not in TUNED:
            raise InputError(f"the zoo has no settings for {task}", f"give --tasks among {', '.join(TUNED)}")
        torch.set_num_threads(1)
        self._task, (self._steps, values) = task, TUNED[task]
        settings = dict(zip(_NAMES, values, strict=True))
        self._model = DQN(
            "MlpPolicy", task, policy_kwargs={"net_arch": [256, 256]}, seed=seed, device="cpu", **settings
        )

    def learn(self, goes_on: Callable[[int], bool], steps: int | None = None) -> int:
        """Asks `goes_on` after each step, and returns how many it made."""
        self._model.learn(steps or self._steps, lambda *_: goes_on(self._model.num_timesteps))
        return int(self._model.num_timesteps)

    def play(self, games: int, seed: int) -> list[float]:
        scores: Any = evaluate_policy(
            self._model, make_vec_env(self._task, seed=seed), games, return_episode_rewards=True
        )
        return [float(score) for score in scores[0]]
