"""Environments in a child process, which step while the parent learns. ALE holds the GIL, so a thread won't do.

Each environment has a row of shared memory for its request and its outcome. The pipes carry only row numbers, a byte
each: a whole round's in one write. A row has one request at a time, so neither pipe can ever fill.
"""

import contextlib
import mmap
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from chainerdqn._support.errors import InputError, RunError, first_line
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.envs.signature import Outcome, Reader

MOST_ROWS = 256
_RESET, _STEP, _FAILED = range(3)
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from chainerdqn.envs.process import serve; serve()"
# The fields of an Outcome after its arrays, and whether it has a mask.
_NUMBERS = np.dtype("f8, ?, ?, ?, f8, ?")


class Rows:
    """The shared memory."""

    def __init__(self, descriptor: int, count: int, reader: Reader) -> None:
        columns: list[Any] = [
            ("request", np.int64, (2,)),
            ("numbers", _NUMBERS),
            ("frame", reader.encoding.dtype, reader.encoding.shape),
            ("goal", np.float32, (reader.goal_size,)),
            ("mask", bool, (reader.actions,)),
            ("error", "U1000"),
        ]
        row = np.dtype(columns, align=True)
        os.ftruncate(descriptor, count * row.itemsize)
        rows = np.frombuffer(mmap.mmap(descriptor, count * row.itemsize), row)
        self.requests, self._numbers, self._frames, self._goals, self._masks, self.errors = (
            rows[column[0]] for column in columns
        )

    def write(self, row: int, outcome: Outcome) -> None:
        self._frames[row], self._numbers[row] = outcome.frame, (*outcome[3:], outcome.mask is not None)
        if outcome.goal is not None:
            self._goals[row] = outcome.goal
        if outcome.mask is not None:
            self._masks[row] = outcome.mask

    def read(self, row: int) -> Outcome:
        *numbers, has_mask = self._numbers.item(row)
        goal = self._goals[row].copy() if self._goals.size else None
        return Outcome(self._frames[row].copy(), goal, self._masks[row].copy() if has_mask else None, *numbers)


class EnvProcess:
    """Hosts `count` environments of `maker`. `sample` is one more of them, of which only the spaces are used."""

    def __init__(self, maker: EnvMaker, sample: gymnasium.Env, count: int) -> None:
        assert count <= MOST_ROWS
        self.readers = [RemoteReader(self, row, sample, maker) for row in range(count)]
        self._unsent = bytearray()
        self._busy: set[int] = set()
        # An id that the user's program registered is unknown to a fresh interpreter.
        registration = None if maker.spec.game else gymnasium.registry.get(maker.spec.id or "")
        try:
            job = cloudpickle.dumps((maker, registration, count))
        except Exception as error:
            cause = f"the environment cannot be sent to another process ({first_line(error)})"
            raise InputError(cause, "pass a function that makes it, or set env_processes to 0") from error
        (requests, self._requests), (self._answers, answers) = os.pipe(), os.pipe()
        with tempfile.TemporaryFile() as memory, tempfile.TemporaryFile() as greeting:
            self._rows = Rows(memory.fileno(), count, self.readers[0])
            descriptors = [memory.fileno(), requests, answers]
            greeting.write(pickle.dumps(descriptors) + job)
            greeting.seek(0)
            # Its own session keeps Ctrl-C from it: the parent needs it until the checkpoint is written.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _SERVE, *sys.path], stdin=greeting, pass_fds=descriptors, start_new_session=True
            )
        os.close(requests)
        os.close(answers)

    def ask(self, row: int, kind: int, argument: int) -> None:
        """An earlier request of this row is carried out first, and its outcome dropped."""
        self._wait_for(row)
        self._rows.requests[row] = kind, argument
        self._unsent.append(row)
        self._busy.add(row)

    def dispatch(self) -> None:
        if self._unsent:
            with contextlib.suppress(BrokenPipeError):  # waiting for the answer will tell
                os.write(self._requests, self._unsent)
            self._unsent.clear()

    def answer(self, row: int) -> Outcome:
        self._wait_for(row)
        if self._rows.requests[row, 0] == _FAILED:
            raise RunError(self._rows.errors[row])
        return self._rows.read(row)

    def _wait_for(self, row: int) -> None:
        while row in self._busy:
            self.dispatch()
            if not (done := os.read(self._answers, MOST_ROWS)):
                raise RunError(f"the environments' process ended with status {self._process.wait()}")
            self._busy.difference_update(done)

    def close(self) -> None:
        """The child closes its environments and leaves. One that is stuck in a step is not waited for long."""
        os.close(self._requests)
        os.close(self._answers)
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class RemoteReader(Reader):
    def __init__(self, process: EnvProcess, row: int, sample: gymnasium.Env, maker: EnvMaker) -> None:
        super().__init__(sample, maker.spec.channel_axis, maker.spec.masks)
        self._process, self._row, self._is_announced = process, row, False
        # Masks that the child ignores never arrive here.
        self.is_offered_masks = not maker.spec.game

    def reset(self, seed: int) -> Outcome:
        self._is_announced = False
        self._process.ask(self._row, _RESET, seed)
        return self._process.answer(self._row)

    def step(self, action: int) -> Outcome:
        if not self._is_announced:
            self.announce(action)
        self._is_announced = False
        return self._process.answer(self._row)

    def announce(self, action: int) -> None:
        self._process.ask(self._row, _STEP, action)
        self._is_announced = True

    def dispatch(self) -> None:
        self._process.dispatch()


def serve() -> None:
    """The child's main loop. It ends when the parent does, however that happens."""
    # A scheduler signals every process of a job.
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    memory, requests, answers = pickle.load(sys.stdin.buffer)
    maker, registration, count = pickle.load(sys.stdin.buffer)
    if registration:
        gymnasium.registry[registration.id] = registration
    with contextlib.ExitStack() as envs, contextlib.suppress(BrokenPipeError):
        readers = [maker.spec.reader(envs.enter_context(maker())) for _ in range(count)]
        rows = Rows(memory, count, readers[0])
        while asked := os.read(requests, MOST_ROWS):
            for row in asked:
                _carry_out(rows, row, readers[row])
                os.write(answers, bytes([row]))
    sys.stdout.flush()
    os._exit(0)  # the parent waits, and tearing down an interpreter takes long


def _carry_out(rows: Rows, row: int, reader: Any) -> None:
    kind, argument = rows.requests[row].tolist()
    try:
        rows.write(row, reader.reset(argument) if kind == _RESET else reader.step(argument))
    except (InputError, RunError) as error:
        rows.requests[row, 0], rows.errors[row] = _FAILED, str(error)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        what = f"{type(error).__name__} at {place.filename}:{place.lineno}: {first_line(error)}"
        rows.requests[row, 0], rows.errors[row] = _FAILED, f"the environment raised {what}"
