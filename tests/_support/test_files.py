import errno
import fcntl
import os
from pathlib import Path

import pytest

from chainerdqn._support.files import atomic_write

F_FULLFSYNC = 51  # as on macOS


@pytest.mark.parametrize("is_supported", [True, False])
def test_on_macos_a_file_and_then_its_folder_are_forced_to_the_drive(monkeypatch, is_supported):
    calls, path = [], Path("file")

    def full_sync(descriptor, command):
        calls.append((os.fstat(descriptor).st_ino, command, path.exists()))
        if not is_supported:
            raise OSError(errno.ENOTTY, "a network drive")

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    with atomic_write(path) as file:
        file.write(b"whole")
    assert calls == [(path.stat().st_ino, F_FULLFSYNC, False), (Path().stat().st_ino, F_FULLFSYNC, True)]
    assert path.read_bytes() == b"whole"
