"""Showing things in a Jupyter notebook, under the cell that is running."""

import html
import sys
from pathlib import Path

from chainerdqn._support.messages import printable, tell

# A notebook stores all that it shows, and a browser chokes on much more.
MOST_BYTES = 25_000_000


def is_running() -> bool:
    """Whether this process is a notebook's kernel. Such a one has imported IPython already."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def show_file(path: Path) -> None:
    """Put a copy of a PNG, GIF or MP4 file into the notebook."""
    from IPython import display

    if path.stat().st_size > MOST_BYTES:
        tell(f"{path} is too large to be shown in a notebook; steps= makes a shorter one")
    elif path.suffix.lower() == ".mp4":
        display.display(display.Video(path.read_bytes(), embed=True, mimetype="video/mp4"))
    else:
        display.display(display.Image(path.read_bytes()))


class Bar:
    """A progress bar with a line of text, which changes in place."""

    def __init__(self) -> None:
        from IPython import display

        self._handle, self._is_shown = display.DisplayHandle(), False

    def show(self, share: float, text: str) -> None:
        page = f'<progress value="{share:.4f}"></progress> {html.escape(printable(text))}'
        send = self._handle.update if self._is_shown else self._handle.display
        send({"text/html": page, "text/plain": text}, raw=True)
        self._is_shown = True
