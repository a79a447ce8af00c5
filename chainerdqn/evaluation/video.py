"""Writing pictures to a video file."""

import contextlib
import subprocess
from pathlib import Path
from typing import Self

import numpy as np

from chainerdqn._support.errors import InputError, RunError
from chainerdqn._support.files import StrPath, atomic_path

_GIF_FILTER = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
_ENCODINGS = {
    # H.264 needs even sides.
    ".mp4": [
        "-vf",
        "pad=ceil(iw/2)*2:ceil(ih/2)*2",
        "-c:v",
        "libx264",
        "-pix_fmt",
        "yuv420p",
        "-crf",
        "15",
        "-f",
        "mp4",
    ],
    ".gif": ["-vf", _GIF_FILTER, "-f", "gif"],
}


class Video(contextlib.ExitStack):
    """Written by the ffmpeg inside imageio-ffmpeg. The file appears when the block ends without an error."""

    def __init__(self, path: StrPath, rate: int) -> None:
        super().__init__()
        self._path, self._rate = Path(path), rate
        self._ffmpeg: subprocess.Popen[bytes] | None = None
        if self._path.suffix.lower() not in _ENCODINGS:
            raise InputError(f"cannot write a video named {path}", "end the name in .mp4 or .gif")

    def __enter__(self) -> Self:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._scratch = self.enter_context(atomic_path(self._path))
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror}", "choose another place") from None
        return self

    def show(self, rgb: np.ndarray) -> bool:
        self._ffmpeg = self._ffmpeg or self._start(*rgb.shape[:2])
        assert self._ffmpeg.stdin
        try:
            self._ffmpeg.stdin.write(rgb.tobytes())
        except BrokenPipeError:
            raise self._failure() from None
        return True

    def _start(self, height: int, width: int) -> subprocess.Popen[bytes]:
        """imageio-ffmpeg's own writer ignores ffmpeg's exit status, and would pass a broken file for a good one."""
        import imageio_ffmpeg

        source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", str(self._rate), "-i", "-"]
        encoding = _ENCODINGS[self._path.suffix.lower()]
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "quiet", "-xerror", *source, *encoding, self._scratch]
        ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        self.callback(self._finish, ffmpeg)
        return ffmpeg

    def _finish(self, ffmpeg: subprocess.Popen[bytes]) -> None:
        ffmpeg.communicate()
        if ffmpeg.returncode:
            raise self._failure()

    def _failure(self) -> RunError:
        return RunError(f"ffmpeg could not write {self._path}", "check the disk's free space")
