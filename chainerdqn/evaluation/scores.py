"""Scoring a model over whole games."""

import contextlib
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from chainerdqn._support.files import StrPath
from chainerdqn._support.messages import ProgressBar, format_score
from chainerdqn._support.schema import Rule, convert
from chainerdqn._support.seeds import global_seed
from chainerdqn.envs.maker import EnvMaker, OwnEnv
from chainerdqn.evaluation.display import Video, frame_rate, picture
from chainerdqn.evaluation.games import Games, ModelSource, open_network, played_spec


@dataclass(frozen=True)
class Evaluation:
    mean: float
    interval: tuple[float, float] | None
    """The mean's 95% bootstrap confidence interval; None for a single game."""
    scores: list[float]
    lengths: list[int]
    protocol: str
    goals_reached: list[int] | None = None
    cut: int = 0
    """How many of the games a time limit ended, before they ended by themselves."""

    def __str__(self) -> str:
        interval = (
            " (95% confidence interval {} to {})".format(*map(format_score, self.interval)) if self.interval else ""
        )
        games = "1 game" if len(self.scores) == 1 else f"{len(self.scores)} games"
        lines = [
            f"mean score {format_score(self.mean)}{interval} over {games}, {self.cut or 'none'} cut by a time limit",
            self.protocol,
        ]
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
    maker = EnvMaker(*played_spec(network, env, protocol, epsilon, env_args), seed, render=video is not None)
    played: list[tuple[float, int, int, bool]] = []
    with contextlib.closing(maker), contextlib.ExitStack() as recording, global_seed(seed % 2**32):
        film = recording.enter_context(Video(video, frame_rate(maker.instance()))) if video else None
        for number in ProgressBar(range(0, episodes, maker.lanes or 1), unit="game", leave=False, disable=None):
            games = Games(network, maker, seed, number, episodes - number)
            if film:
                film.show(picture(maker.instance()))
            while not games.are_over:
                is_filmed = film and games.is_open[0]
                games.step()
                if film and is_filmed:
                    film.show(picture(maker.instance()))
            played += zip(
                *(each.tolist() for each in (games.scores, games.lengths, games.goals, games.is_cut)), strict=True
            )
            recording.close()
            film = None
        has_goals = maker.signature().goal_size > 0
    scores, lengths, goals, cut = map(list, zip(*played, strict=True))
    mean, interval = statistics.fmean(scores), _interval(scores)
    return Evaluation(mean, interval, scores, lengths, maker.spec.describe(), goals if has_goals else None, sum(cut))


def _interval(scores: list[float]) -> tuple[float, float] | None:
    if len(scores) < 2:
        return None
    rng, values = np.random.default_rng(0), np.array(scores)
    low, high = np.percentile([rng.choice(values, len(values)).mean() for _ in range(2000)], [2.5, 97.5])
    return float(low), float(high)
