"""Scoring a model over whole games."""

import contextlib
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from chainerdqn._support.files import StrPath
from chainerdqn._support.messages import ProgressBar, format_score
from chainerdqn._support.schema import Rule, convert
from chainerdqn.envs.batch import Episode
from chainerdqn.envs.maker import OwnEnv
from chainerdqn.envs.signature import split_goal
from chainerdqn.evaluation.display import Video, frame_rate, picture
from chainerdqn.evaluation.games import ModelSource, env_maker, open_network, play_game


@dataclass(frozen=True)
class Evaluation:
    mean: float
    interval: tuple[float, float] | None
    """The mean's 95% bootstrap confidence interval; None for a single game."""
    scores: list[float]
    lengths: list[int]
    protocol: str
    goals_reached: list[int] | None = None

    def __str__(self) -> str:
        interval = (
            " (95% confidence interval {} to {})".format(*map(format_score, self.interval)) if self.interval else ""
        )
        games = "1 game" if len(self.scores) == 1 else f"{len(self.scores)} games"
        lines = [f"mean score {format_score(self.mean)}{interval} over {games}", self.protocol]
        for goal in range(max(*self.goals_reached, 1) if self.goals_reached else 0):
            count = sum(reached > goal for reached in self.goals_reached or [])
            lines.append(f"{goal + 1} or more goals reached in {count} of {len(self.scores)} games")
        return "\n".join(lines)


def evaluate(
    model: ModelSource = None,
    episodes: int = 30,
    *,
    env: str | OwnEnv | None = None,
    env_args: dict[str, Any] | None = None,
    seed: int = 0,
    epsilon: float | None = None,
    protocol: str | None = None,
    video: StrPath | None = None,
    device: str = "cpu",
) -> Evaluation:
    """Play whole games one after another, so that short ones are not favoured, and count raw scores.

    `model` is a chain, a path to load onto `device`, or None for the shipped agent. The environment and epsilon are
    the model's own unless given. `protocol` is "sticky" or "nature". `video` records the first game.
    """
    episodes = convert("episodes", episodes, int, Rule(low=1, high=10**6))
    seed = convert("seed", seed, int)
    network = open_network(model, device)
    maker = env_maker(network, env, protocol, epsilon, env_args)
    results: list[Episode] = []
    with contextlib.closing(maker(render=video is not None)) as game, contextlib.ExitStack() as recording:
        film = recording.enter_context(Video(video, frame_rate(game))) if video else None
        for number in ProgressBar(range(episodes), unit="game", leave=False, disable=None):
            for move in play_game(network, game, maker.spec, seed, number):
                if film and number == 0:
                    film.show(picture(game))
                if move.episode:
                    results.append(move.episode)
            recording.close()
        has_goals = split_goal(game.observation_space)[1] > 0
    scores = [result.score for result in results]
    return Evaluation(
        statistics.fmean(scores),
        _interval(scores),
        scores,
        [result.length for result in results],
        maker.spec.describe(),
        [result.goals_reached for result in results] if has_goals else None,
    )


def _interval(scores: list[float]) -> tuple[float, float] | None:
    if len(scores) < 2:
        return None
    rng, values = np.random.default_rng(0), np.array(scores)
    low, high = np.percentile([rng.choice(values, len(values)).mean() for _ in range(2000)], [2.5, 97.5])
    return float(low), float(high)
