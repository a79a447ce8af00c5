"""Environments in a child process, which emulate while the parent learns. ALE holds the GIL, so a thread won't do."""

import collections
import contextlib
import signal
import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Any

import gymnasium

from chainerdqn._support.errors import RunError
from chainerdqn.envs.spec import EnvSpec, make_env

_SERVE = "import sys; sys.path[:] = sys.argv[2:]; from chainerdqn.envs.remote import serve; serve(int(sys.argv[1]))"


class EnvProcess:
    """Hosts any number of environments of one spec, and answers requests in the order they were made."""

    def __init__(self, spec: EnvSpec) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # Its own session keeps Ctrl-C from it: the parent needs it until the checkpoint is written.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _SERVE, str(theirs.fileno()), *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())
        self._answers: dict[int, collections.deque[Any]] = collections.defaultdict(collections.deque)
        self._connection.send(spec)

    def ask(self, number: int, method: str, argument: Any) -> None:
        try:
            self._connection.send((number, method, argument))
        except OSError:
            raise self._died() from None

    def answer(self, number: int) -> Any:
        while not self._answers[number]:
            try:
                whose, answer = self._connection.recv()
            except (EOFError, OSError):
                raise self._died() from None
            self._answers[whose].append(answer)
        return self._answers[number].popleft()

    def close(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()

    def _died(self) -> RunError:
        return RunError(f"the emulator's process ended with status {self._process.wait()}")


class RemoteEnv(gymnasium.Env):
    """Environment `number` of `process`. It behaves exactly like `local`, which lends it its spaces."""

    def __init__(self, process: EnvProcess, number: int, local: gymnasium.Env) -> None:
        self._process, self._number, self._announced = process, number, False
        self.observation_space, self.action_space = local.observation_space, local.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self._announced:
            self.step(None)
        self._process.ask(self._number, "reset", seed)
        return self._process.answer(self._number)

    def announce(self, action: int) -> None:
        self._process.ask(self._number, "step", action)
        self._announced = True

    def step(self, action: Any) -> Any:
        if not self._announced:
            self.announce(action)
        self._announced = False
        return self._process.answer(self._number)


def serve(descriptor: int) -> None:
    """The child's main loop. It ends when the parent does, however that happens."""
    # A scheduler signals every process of a job.
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    connection = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        spec = connection.recv()
        envs: dict[int, gymnasium.Env] = collections.defaultdict(lambda: make_env(spec))
        while True:
            number, method, argument = connection.recv()
            answer = envs[number].reset(seed=argument) if method == "reset" else envs[number].step(argument)
            connection.send((number, answer))
