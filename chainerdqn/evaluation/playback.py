"""Watching a model play one game."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from chainerdqn._support.files import StrPath, as_path
from chainerdqn._support.messages import format_score, tell
from chainerdqn._support.schema import Rule, convert
from chainerdqn.envs.maker import OwnEnv
from chainerdqn.evaluation.display import Video, Window, frame_rate, picture
from chainerdqn.evaluation.games import ModelSource, Move, env_maker, open_network, play_game

_PANEL_WIDTH = 220
_LONG_WAIT = 2000


class Playback(NamedTuple):
    score: float
    steps: int
    video: Path | None
    """None if the game was shown in a window."""

    def __str__(self) -> str:
        return f"score {format_score(self.score)} in {self.steps:,} steps" + (
            f"; video in {self.video}" if self.video else ""
        )


def play(
    model: ModelSource = None,
    *,
    video: StrPath | None = None,
    env: str | OwnEnv | None = None,
    env_args: dict[str, Any] | None = None,
    seed: int = 0,
    steps: int | None = None,
    epsilon: float | None = None,
    q_values: bool = False,
    device: str = "cpu",
) -> Playback:
    """Show one game, or its first `steps`, in a window, or write it to `video` (.mp4 or .gif).

    With no display and no `video`, an MP4 goes into the model's run folder, or else the current folder.
    """
    seed, steps = convert("seed", seed, int), convert("steps", steps, int | None, Rule(low=1))
    network = open_network(model, device)
    maker = env_maker(network, env, None, epsilon, env_args)
    with contextlib.ExitStack() as stack:
        game = stack.enter_context(contextlib.closing(maker(render=True)))
        screen: Window | Video | None = None
        if video is None and (screen := Window.open(f"chainerdqn: {maker.spec.id or 'play'}", frame_rate(game))):
            stack.callback(screen.close)
        if screen is None:
            if video is None:
                video = _unused_video_name(model)
                tell(f"There is no display, so the game goes to {video}")
            screen = stack.enter_context(Video(video, frame_rate(game)))
        names = getattr(game.unwrapped, "action_names", None)
        for move in _noting_a_long_wait(play_game(network, game, maker.spec, seed, 0)):
            rgb = picture(game)
            is_open = screen.show(np.hstack([rgb, _panel(move, names, len(rgb))]) if q_values else rgb)
            if not is_open or move.steps == steps:
                break
    return Playback(move.score, move.steps, as_path(video) if video else None)


def _noting_a_long_wait(moves: Iterator[Move]) -> Iterator[Move]:
    """A young agent may never serve the ball, and its game then lasts until the time limit."""
    for _, at_one_score in itertools.groupby(moves, lambda move: move.score):
        for waited, move in enumerate(at_one_score):
            if waited == _LONG_WAIT:
                advice = "if the agent is stuck, --epsilon 0.05 may free it, and --steps N cuts the game short"
                tell(f"The score has stood still for {_LONG_WAIT:,} steps; {advice}")
            yield move


def _unused_video_name(source: ModelSource) -> Path:
    folder = Path()
    if isinstance(source, str | os.PathLike):
        home = as_path(source) if as_path(source).is_dir() else as_path(source).parent
        if (home / "config.json").exists() and os.access(home, os.W_OK):
            folder = home
    names = (folder / (f"game-{count}.mp4" if count > 1 else "game.mp4") for count in itertools.count(1))
    return next(name for name in names if not name.exists())


def _panel(move: Move, names: Sequence[str] | None, height: int) -> np.ndarray:
    """A bar for each action, from the lowest Q-value to the highest. The action taken is yellow."""
    image = Image.new("RGB", (_PANEL_WIDTH, height))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default_imagefont()
    row = min(height / len(move.values), 40)
    allowed = move.values[move.values != -np.inf]
    lengths = np.maximum(move.values - allowed.min(), 0) / max(np.ptp(allowed), 1e-9)
    for action, (value, length) in enumerate(zip(move.values, np.nan_to_num(lengths), strict=True)):
        top, colour = action * row, "gold" if action == move.action else "steelblue"
        draw.text((10, top + 2), f"{names[action] if names else action}  {format_score(value)}", "white", font)
        draw.rectangle((10, top + 0.6 * row, 12 + length * (_PANEL_WIDTH - 24), top + 0.85 * row), colour)
    return np.asarray(image)
