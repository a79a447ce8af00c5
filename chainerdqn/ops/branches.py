"""Marking work that may run beside what follows it. Only a CUDA graph that is being recorded makes use of that."""

import contextlib
import threading
from typing import Protocol


class Recording(Protocol):
    def branch(self) -> contextlib.AbstractContextManager[object]: ...

    def rejoin(self) -> None: ...


class _Thread(threading.local):
    recording: Recording | None = None


thread = _Thread()
_IN_LINE = contextlib.nullcontext()


def beside() -> contextlib.AbstractContextManager[object]:
    """Until `rejoin`, nothing may read what the block writes, or write what it reads."""
    return thread.recording.branch() if thread.recording else _IN_LINE


def rejoin() -> None:
    if thread.recording:
        thread.recording.rejoin()
