"""What a Monitor writes: the episodes' statistics, and videos. ChainerRL subclasses the first."""

import json
import time
from pathlib import Path
from typing import Any

from chainerdqn.evaluation.display import Video

from .. import error

_SAVED = ("initial_reset_timestamp", "timestamps", "episode_lengths", "episode_rewards", "episode_types")


class StatsRecorder:
    def __init__(self, directory: str, file_prefix: str, autoreset: bool = False, env_id: str | None = None) -> None:
        self.path, self.env_id = str(Path(directory, f"{file_prefix}.stats.json").absolute()), env_id
        self.type, self.closed = "t", False
        self.initial_reset_timestamp: float | None = None
        self.timestamps: list[float] = []
        self.episode_lengths: list[int] = []
        self.episode_rewards: list[float] = []
        self.episode_types: list[str] = []
        self.done: bool | None = None
        self.steps, self.total_steps, self.rewards = 0, 0, 0.0

    def before_reset(self) -> None:
        self.done = False
        self.initial_reset_timestamp = self.initial_reset_timestamp or time.time()

    def after_reset(self, observation: Any) -> None:
        self.steps, self.rewards = 0, 0.0
        self.episode_types.append(self.type)

    def before_step(self, action: Any) -> None:
        if self.done is None or self.done:
            raise error.ResetNeeded("a monitored episode is over, or has not begun; call reset() before step()")

    def after_step(self, observation: Any, reward: float, done: bool, info: Any) -> None:
        self.steps, self.total_steps = self.steps + 1, self.total_steps + 1
        self.rewards, self.done = self.rewards + reward, done
        if done:
            self.save_complete()

    def save_complete(self) -> None:
        self.episode_lengths.append(self.steps)
        self.episode_rewards.append(float(self.rewards))
        self.timestamps.append(time.time())

    def flush(self) -> None:
        Path(self.path).write_text(json.dumps({name: getattr(self, name) for name in _SAVED}))

    def close(self) -> None:
        self.flush()
        self.closed = True


class VideoRecorder:
    def __init__(
        self, env: Any, path: Any = None, metadata: Any = None, enabled: bool = True, base_path: Any = None
    ) -> None:
        self.env, self.metadata, self.path = env, metadata or {}, str(path or f"{base_path}.mp4")
        self.metadata_path = str(Path(self.path).with_suffix(".meta.json"))
        self.enabled = enabled and "rgb_array" in env.metadata.get("render.modes", [])
        self._video: Video | None = None

    def capture_frame(self) -> None:
        if self.enabled:
            if self._video is None:
                self._video = Video(self.path, self.env.metadata.get("video.frames_per_second", 30)).__enter__()
            self._video.show(self.env.render(mode="rgb_array"))

    def close(self) -> None:
        if self._video is not None:
            self._video.close()
            Path(self.metadata_path).write_text(json.dumps(self.metadata))
        self._video, self.enabled = None, False
