"""metrics.jsonl, and the TensorBoard events that mirror it."""

import json
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from chainerdqn._support.files import open_regular
from chainerdqn._support.messages import tell
from chainerdqn.training import tensorboard

METRICS = "metrics.jsonl"
_AXES = ("kind", "step", "episode", "seconds")


def read_metrics(folder: Path) -> Iterator[dict[str, Any]]:
    """Skips lines that are not records, such as the half line that a live or killed run ends with."""
    with open_regular(folder / METRICS) as file:
        for line in file:
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(record, dict) and "kind" in record and type(record.get("step")) is int:
                yield record


class Metrics:
    """Opens at a checkpoint's position, dropping what came after it, and writes the events anew from what is left."""

    def __init__(self, folder: Path, position: int, events_folder: Path | None, flush_seconds: float) -> None:
        self._file = (folder / METRICS).open("ab")
        if self._file.tell() < position:
            tell(f"warning: {METRICS} is shorter than when the checkpoint was made, so it has a gap")
            self._file.write(b"\n")
        else:
            self._file.truncate(position)
            self._file.seek(position)
        self._file.flush()
        self._flush_seconds, self._flushed_at = flush_seconds, time.monotonic()
        try:
            self._events = _start_events(folder, events_folder)
        except OSError:
            self._file.close()
            raise
        for record in read_metrics(folder):
            self._mirror(record)

    def write(self, record: dict[str, Any]) -> None:
        record = {name: value for name, value in record.items() if value is not None}
        self._file.write(json.dumps(record).encode() + b"\n")
        self._mirror(record)
        if time.monotonic() - self._flushed_at >= self._flush_seconds:
            self._flush()

    def commit(self) -> int:
        """Force everything to the disk, and return the position for a checkpoint."""
        self._flush()
        os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            self._events.close()

    def _flush(self) -> None:
        self._file.flush()
        self._events.flush()
        self._flushed_at = time.monotonic()

    def _mirror(self, record: dict[str, Any]) -> None:
        values = {
            f"{record['kind']}/{name}": value
            for name, value in record.items()
            if name not in _AXES and isinstance(value, int | float)
        }
        self._events.write(tensorboard.scalars(time.time(), record["step"], values))


def _start_events(folder: Path, events_folder: Path | None) -> BinaryIO:
    # In a folder that other runs share, the name tells which files are this run's to replace.
    owner = f"chainerdqn-{zlib.crc32(bytes(folder.resolve())):08x}" if events_folder else "chainerdqn"
    home = (events_folder or folder).resolve()
    home.mkdir(parents=True, exist_ok=True)
    for stale in home.glob(f"events.out.tfevents.*.{owner}"):
        stale.unlink()
    file = (home / f"events.out.tfevents.{int(time.time())}.{owner}").open("wb")
    file.write(tensorboard.opening(time.time()))
    return file
