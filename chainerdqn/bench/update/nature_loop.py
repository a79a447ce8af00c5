"""The `nature` recipe end to end, beside Stable-Baselines3's DQN with the same settings, in turns."""

import math
import statistics
from collections.abc import Callable

from chainerdqn.bench.reporting import calls_per_second
from chainerdqn.bench.update.cases import built
from chainerdqn.bench.update.report import OURS, SB3
from chainerdqn.loops.base import Limit
from chainerdqn.recipes.nature import Nature

ROUNDS, STEPS_PER_CALL = 5, 100

# As late in a run, with the Adam and the gradient clipping that Stable-Baselines3 has.
RECIPE = Nature(capacity=20_000, warmup=STEPS_PER_CALL, epsilon_start=0.1, method="adam", clip_norm=10)
SETTINGS = RECIPE.settings


def steps_per_second(threads: int, seconds: float) -> dict[str, float]:
    import torch

    torch.set_num_threads(threads)
    with built(RECIPE) as loop:

        def ours() -> None:
            for _ in range(STEPS_PER_CALL):
                loop.advance(Limit(math.inf, math.inf))

        contenders = {OURS: ours, SB3: _stable_baselines()}
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(1 + ROUNDS):
            for name, call in contenders.items():
                rates[name].append(STEPS_PER_CALL * calls_per_second(call, seconds / ROUNDS))
    return {name: statistics.median(measured[1:]) for name, measured in rates.items()}


def _stable_baselines() -> Callable[[], object]:
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.vec_env import VecFrameStack

    games = make_atari_env(
        f"ALE/{SETTINGS['env']}-v5",
        seed=SETTINGS["seed"],
        env_kwargs={"frameskip": 1, "repeat_action_probability": SETTINGS["sticky"]},
    )
    agent = DQN(
        "CnnPolicy",
        VecFrameStack(games, SETTINGS["stack"]),
        learning_rate=SETTINGS["learning_rate"],
        buffer_size=SETTINGS["capacity"],
        learning_starts=SETTINGS["warmup"],
        batch_size=SETTINGS["batch_size"],
        train_freq=SETTINGS["update_every"],
        target_update_interval=SETTINGS["target_every"],
        exploration_initial_eps=SETTINGS["epsilon_start"],
        exploration_final_eps=SETTINGS["epsilon_end"],
        max_grad_norm=SETTINGS["clip_norm"],
        device="cpu",
    )
    agent.set_logger(Logger(None, []))
    return lambda: agent.learn(STEPS_PER_CALL, reset_num_timesteps=False)
