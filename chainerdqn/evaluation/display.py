"""An environment's pictures, and a window to show them in."""

import contextlib
import os
from typing import Any, Self

import gymnasium
import numpy as np

from chainerdqn._support.desktop import has_display
from chainerdqn._support.errors import InputError, first_line

# Gymnasium's own renderers import pygame too, and its greeting would land among our results.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")


def frame_rate(env: gymnasium.Env) -> int:
    return int(env.metadata.get("render_fps") or 25)


def picture(env: gymnasium.Env) -> np.ndarray:
    """The environment's RGB picture, enlarged by a whole factor if it is small."""
    try:
        rgb: Any = env.render()
    except (NotImplementedError, gymnasium.error.Error) as error:
        raise InputError(
            f"the environment cannot draw itself ({first_line(error)})", "use eval for its scores"
        ) from None
    if not isinstance(rgb, np.ndarray) or rgb.ndim != 3:
        raise InputError("the environment gives no picture", 'make it with render_mode="rgb_array"')
    if rgb.dtype.kind == "f":  # from 0 to 1, as MinAtar's
        rgb = (rgb.clip(0, 1) * 255).round().astype(np.uint8)
    zoom = max(420 // len(rgb), 1)
    return rgb.repeat(zoom, axis=0).repeat(zoom, axis=1)


class Window:
    """Shows at most `rate` pictures a second; 0 for no limit."""

    def __init__(self, title: str, rate: int) -> None:
        import pygame

        self._pygame, self._rate, self._clock = pygame, rate, pygame.time.Clock()
        self._title, self._surface = title, None

    @classmethod
    def open(cls, title: str, rate: int) -> Self | None:
        """None where there is no display. SDL would then succeed, and show nothing."""
        if not has_display():
            return None
        # Or SDL would turn Ctrl-C and SIGTERM into a request to close the window.
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        window = cls(title, rate)
        with contextlib.suppress(window._pygame.error):
            window._pygame.display.init()
            if window._pygame.display.get_driver() not in ("dummy", "offscreen"):
                return window
        window.close()
        return None

    def show(self, rgb: np.ndarray) -> bool:
        """False once the user has closed the window or pressed Escape."""
        pygame = self._pygame
        if self._surface is None:
            pygame.display.set_caption(self._title)
            self._surface = pygame.display.set_mode((rgb.shape[1], rgb.shape[0]))
        assert self._surface is not None
        self._surface.blit(pygame.surfarray.make_surface(rgb.swapaxes(0, 1)), (0, 0))
        pygame.display.flip()
        self._clock.tick(self._rate)
        return not any(
            event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE)
            for event in pygame.event.get()
        )

    def close(self) -> None:
        self._pygame.display.quit()
