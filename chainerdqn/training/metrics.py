"""metrics.jsonl, and the TensorBoard events that mirror it."""

import contextlib
import functools
import json
import math
import os
import struct
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import google_crc32c

from chainerdqn._support.files import StrPath, json_text, open_regular
from chainerdqn._support.messages import tell
from chainerdqn._support.state import State
from chainerdqn.loops.base import Record
from chainerdqn.training.callbacks import Callback, LiveRun
from chainerdqn.training.folder import writing_to

METRICS = "metrics.jsonl"
_AXES = ("kind", "step", "episode", "seconds")
_MOST_UNWRITTEN = 1000


def read_metrics(folder: Path, position: int = 0) -> Iterator[Record]:
    """The records from byte `position` on. Skips lines that are not records, such as a killed run's last half line."""
    with open_regular(folder / METRICS) as file:
        file.seek(min(position, os.fstat(file.fileno()).st_size))
        for line in file:
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(record, dict) and "kind" in record and type(record.get("step")) is int:
                yield record


class Metrics(Callback):
    """The callback that writes each record. A resume drops those after the checkpoint, and makes them again."""

    def __init__(self, folder: Path, events_folder: StrPath | None, flush_seconds: float) -> None:
        self._folder, self._events_folder, self._flush_seconds = folder, events_folder, flush_seconds
        self._files = contextlib.ExitStack()
        self._flushed_at = time.monotonic()
        # Each record's line and event.
        self._unwritten: list[tuple[str, bytes]] = []
        # The bytes of metrics.jsonl at the checkpoint.
        self.position = 0

    def on_start(self, run: LiveRun) -> None:
        with writing_to(self._folder):
            self._lines = self._files.enter_context((self._folder / METRICS).open("ab"))
            if self._lines.tell() < self.position:
                tell(f"warning: {METRICS} is shorter than when the checkpoint was made, so it has a gap")
                self._lines.write(b"\n")
            else:
                self._lines.truncate(self.position)
                self._lines.seek(self.position)
            self._lines.flush()
            self._start_events(run)

    def on_record(self, run: LiveRun, record: Record) -> None:
        self._unwritten.append((json_text(record), _scalars_event(time.time(), record)))
        # After a kill, only the evaluations on the disk tell how good best.npz is.
        is_due = record["kind"] == "evaluation" or time.monotonic() - self._flushed_at >= self._flush_seconds
        if is_due or len(self._unwritten) == _MOST_UNWRITTEN:
            with writing_to(self._folder):
                self._flush()

    def on_end(self, run: LiveRun) -> None:
        with writing_to(self._folder), self._files:
            if self._unwritten:
                self._flush()

    def get_state(self) -> State:
        with writing_to(self._folder):
            self._flush()
            os.fsync(self._lines.fileno())
        return {"position": self._lines.tell()}

    def set_state(self, state: State) -> None:
        self.position = max(int(state["position"]), 0)

    def _flush(self) -> None:
        unwritten, self._unwritten = self._unwritten, []
        self._lines.write("".join(f"{line}\n" for line, _ in unwritten).encode())
        self._events.write(b"".join(event for _, event in unwritten))
        self._lines.flush()
        self._events.flush()
        self._flushed_at = time.monotonic()

    def _start_events(self, run: LiveRun) -> None:
        """Open a new events file for this start, as TensorBoard expects: it reads them in the order of their names."""
        home, owner = self._folder.resolve(), "chainerdqn"
        if self._events_folder:
            # In a folder that other runs share, the name tells which files are this run's.
            home, owner = Path(self._events_folder), f"chainerdqn-{zlib.crc32(bytes(home)):08x}"
        home.mkdir(parents=True, exist_ok=True)
        earlier = sorted(home.glob(f"events.out.tfevents.*.{owner}"))
        stamps = [int(stamp) + 1 for path in earlier if (stamp := path.name.split(".")[3]).isdecimal()]
        now = time.time()
        path = home / f"events.out.tfevents.{max([int(now), *stamps])}.{owner}"
        self._events = self._files.enter_context(path.open("wb"))
        self._events.write(_event(now, 0, _field(3, b"brain.Event:2")))
        if earlier:
            # Has TensorBoard drop what earlier files say from that step on. Twice, since it ignores the first in a run.
            self._events.write(2 * _event(now, run.steps + 1 if self.position else 0, _field(7, b"\x08\x01")))
        else:
            for record in read_metrics(self._folder):
                seconds = record.get("seconds")
                wall_time = now - run.seconds + seconds if isinstance(seconds, float) else now
                self._events.write(_scalars_event(wall_time, record))


# The libraries that write TensorBoard's events import PyTorch or TensorFlow wherever one is installed, which costs a
# run seconds and hundreds of megabytes. The few fields that a scalar needs are encoded below instead.
_LARGEST_FLOAT32 = 3.4e38


def _scalars_event(wall_time: float, record: Record) -> bytes:
    kind, summary = record["kind"], b""
    for name, value in record.items():
        if name not in _AXES and isinstance(value, int | float):
            number = math.inf * (1 if value > 0 else -1) if abs(value) > _LARGEST_FLOAT32 else value
            summary += _scalar_start(kind, name) + struct.pack("<f", number)
    return _event(wall_time, record["step"] % 2**64, _field(5, summary))


@functools.lru_cache(1024)
def _scalar_start(kind: str, name: str) -> bytes:
    """A scalar's field, up to the four bytes of its value."""
    return _field(1, _field(1, f"{kind}/{name}".encode(errors="backslashreplace")) + b"\x15" + bytes(4))[:-4]


@functools.lru_cache(1024)
def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    """A protocol buffer field of bytes, text or a message."""
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _event(wall_time: float, step: int, content: bytes) -> bytes:
    """An event as the file has it: after its length, and each of the two with a checksum."""
    event = struct.pack("<cdc", b"\x09", wall_time, b"\x10") + _varint(step) + content
    length = struct.pack("<Q", len(event))
    return length + _masked_crc32c(length) + event + _masked_crc32c(event)


def _masked_crc32c(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
