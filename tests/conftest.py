import contextlib
import os
import shutil
import signal
import subprocess
import sys
from typing import NamedTuple

import psutil
import pytest

from chainerdqn.cli import main


def pytest_configure(config):
    # Child processes import the tests' environments and chains. At the end, the folder hides no installed package.
    sys.path.append(str(config.rootpath))
    # A script's background job ignores Ctrl-C, and the processes to which tests send one would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if os.name != "posix" and (item.get_closest_marker("posix") or item.get_closest_marker("forks_beside_threads")):
        pytest.skip("needs POSIX")


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_timeout_set_timer():
    """A test that runs out of time loses its subprocesses first, or `with Popen` would go on waiting for them."""
    result = yield
    fail = hasattr(signal, "SIGALRM") and signal.getsignal(signal.SIGALRM)

    def kill_and_fail(*arguments):
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        fail(*arguments)

    if callable(fail):
        signal.signal(signal.SIGALRM, kill_and_fail)
    return result


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, *words):
        """Exit status 2, and one line that has all these words."""
        assert self.status == 2, self
        assert self.err.startswith("error: ") and self.err.count("\n") == 1, self.err
        for word in words:
            assert word in self.err
        assert not self.out


@pytest.fixture
def cli(capsys):
    def run(*argv):
        capsys.readouterr()
        try:
            status = main([str(word) for word in argv])
        except SystemExit as leaving:
            status = leaving.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(autouse=True)
def _scratch_folder_and_no_display(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    if sys.platform != "linux":
        monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


@pytest.fixture
def xvfb(tmp_path, monkeypatch):
    """A real X server. Yields the file in which it keeps its screen."""
    if sys.platform != "linux" or not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    reader, writer = os.pipe()
    command = ["Xvfb", "-displayfd", str(writer), "-screen", "0", "800x600x24", "-fbdir", tmp_path, "-nolisten", "tcp"]
    with subprocess.Popen(command, pass_fds=[writer], stderr=subprocess.DEVNULL) as server:
        os.close(writer)
        with os.fdopen(reader) as announcement:
            monkeypatch.setenv("DISPLAY", ":" + announcement.readline().strip())
        yield tmp_path / "Xvfb_screen0"
        server.terminate()


@pytest.fixture(autouse=True)
def _no_curve(monkeypatch):
    """Drawing curve.png takes longer than the rest of a very short run. Subprocesses and shared runs still draw it."""
    monkeypatch.setattr("chainerdqn.training.driver.Driver._draw", lambda *arguments: None)
