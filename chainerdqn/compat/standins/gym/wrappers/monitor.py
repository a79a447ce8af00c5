"""Recording episodes into a folder, under old Gym's file names."""

import atexit
import itertools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import error
from ..core import Step, Wrapper
from .monitoring import StatsRecorder, VideoRecorder

_numbers = itertools.count()


def capped_cubic_video_schedule(episode_id: int) -> bool:
    return episode_id in (root**3 for root in range(10)) or episode_id % 1000 == 0


class Monitor(Wrapper):
    env_semantics_autoreset = False
    file_prefix = "openaigym"

    def __init__(self, env: Any, directory: Any, *args: Any, **options: Any) -> None:
        super().__init__(env)
        self.videos: list[tuple[str, str]] = []
        self.video_recorder: VideoRecorder | None = None
        self.episode_id = 0
        self._start(directory, *args, **options)
        atexit.register(self._finish)

    def _start(
        self,
        directory: Any,
        video_callable: Any = None,
        force: bool = False,
        resume: bool = False,
        write_upon_reset: bool = False,
        uid: Any = None,
        mode: str | None = None,
    ) -> None:
        folder = Path(directory).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if force:
            for file in folder.glob(f"{self.file_prefix}.*"):
                file.unlink()
        elif not resume and any(folder.glob(f"{self.file_prefix}.manifest.*")):
            raise error.Error(f"{directory} holds an earlier Monitor's files; pass force=True or resume=True")
        self.directory, self.write_upon_reset, self.enabled = str(folder), write_upon_reset, True
        self.video_callable: Callable[[int], bool] = (
            capped_cubic_video_schedule if video_callable is None else video_callable or (lambda episode: False)
        )
        self.file_infix = f"{next(_numbers)}.{uid or os.getpid()}"
        name = f"{self.file_prefix}.episode_batch.{self.file_infix}"
        self.stats_recorder = StatsRecorder(self.directory, name, env_id=self.spec and self.spec.id)
        self.stats_recorder.type = "e" if mode == "evaluation" else "t"

    def _reset(self, **options: Any) -> Any:
        if not self.enabled:
            return self.env.reset(**options)
        self.stats_recorder.before_reset()
        observation = self.env.reset(**options)
        self.stats_recorder.after_reset(observation)
        self._end_video()
        if self.video_callable(self.episode_id):
            name = Path(self.directory, f"{self.file_prefix}.video.{self.file_infix}.video{self.episode_id:06}.mp4")
            self.video_recorder = VideoRecorder(self.env, name, {"episode_id": self.episode_id})
            self.video_recorder.capture_frame()
        self.episode_id += 1
        if self.write_upon_reset:
            self._flush()
        return observation

    def _step(self, action: Any) -> Step:
        if not self.enabled:
            return self.env.step(action)
        self.stats_recorder.before_step(action)
        step = self.env.step(action)
        self.stats_recorder.after_step(*step)
        if self.video_recorder:
            self.video_recorder.capture_frame()
        return step

    def _close(self) -> None:
        self._finish()
        self.env.close()

    def _end_video(self) -> None:
        if recorder := self.video_recorder:
            if recorder.enabled:
                self.videos.append((recorder.path, recorder.metadata_path))
            recorder.close()
        self.video_recorder = None

    def _flush(self) -> None:
        self.stats_recorder.flush()
        manifest = {
            "stats": Path(self.stats_recorder.path).name,
            "videos": [[Path(file).name for file in files] for files in self.videos],
            "env_info": {"gym_version": "0.17.3", "env_id": self.stats_recorder.env_id},
        }
        name = f"{self.file_prefix}.manifest.{self.file_infix}.manifest.json"
        Path(self.directory, name).write_text(json.dumps(manifest))

    def _finish(self) -> None:
        atexit.unregister(self._finish)
        if self.enabled:
            self.enabled = False
            self._end_video()
            self.stats_recorder.close()
            self._flush()

    def get_total_steps(self) -> int:
        return self.stats_recorder.total_steps

    def get_episode_rewards(self) -> list[float]:
        return self.stats_recorder.episode_rewards

    def get_episode_lengths(self) -> list[int]:
        return self.stats_recorder.episode_lengths


class AttachedMonitor:
    """`env.monitor`, which recorded the environment that it belonged to."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._monitor: Monitor | None = None

    def start(self, directory: Any, *args: Any, seed: int | None = None, **options: Any) -> None:
        self.close()
        env, unmonitored = self._env, Wrapper(self._env)
        vars(unmonitored).update(step=env.step, reset=env.reset)
        self._monitor = Monitor(unmonitored, directory, *args, **options)
        env.step, env.reset = self._monitor.step, self._monitor.reset
        if seed is not None:
            env.seed(seed)

    def close(self) -> None:
        if self._monitor:
            self._monitor._finish()
