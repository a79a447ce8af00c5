"""What only Windows does."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import chainerdqn
from chainerdqn._support import system
from chainerdqn._support.files import as_argument, as_path, atomic_write

from ..compat.running import run, write
from ..support import OWN_CONSOLE, SHORT_RUNS, assert_same_run, newest_checkpoint

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")


def test_a_file_that_another_program_holds_stays_whole_and_the_new_one_is_kept():
    (path := Path("file")).write_bytes(b"old")
    with path.open("rb") as held:
        with pytest.raises(system.InUse, match=r"the new one is file\.waiting"), atomic_write(path) as file:
            file.write(b"new")
        assert held.read() == b"old"
    assert {each.name: each.read_bytes() for each in Path().iterdir()} == {"file": b"old", "file.waiting": b"new"}
    threading.Timer(0.1, path.open("rb").close).start()
    with atomic_write(path) as file:
        file.write(b"newer")
    assert {each.name: each.read_bytes() for each in Path().iterdir()} == {"file": b"newer"}


def test_a_run_goes_on_while_its_files_are_held_and_a_resume_puts_them_in_place(capsys):
    settings = SHORT_RUNS["mlp"] | {"eval_every": 60, "eval_episodes": 1, "keep_checkpoints": 1}
    chainerdqn.train("mlp", steps=30, out="run", **settings)
    Path("run/best.npz").write_bytes(Path("run/model.npz").read_bytes())
    with np.load("run/model.npz"), np.load("run/best.npz"), np.load(newest_checkpoint("run") / "arrays.npz"):
        assert chainerdqn.resume("run", steps=70, quiet=True).steps == 70
    assert "the new one is model.npz.waiting" in capsys.readouterr().err
    chainerdqn.resume("run", quiet=True)
    chainerdqn.train("mlp", steps=70, out="undisturbed", **settings)
    assert_same_run("run", "undisturbed")
    assert not list(Path("run").glob("*.waiting"))


@pytest.mark.parametrize(
    ("path", "word"),
    [
        (r"runs\a-1", "runs/a-1"),
        ("C:\\", "C:/"),
        (r"C:\my runs\a&b (it's 1,2)", '''"C:/my runs/a&b (it's 1,2)"'''),
        (r"C:\$HOME", "file:///C:/%24HOME"),
        (r"C:\%PATH%", "file:///C:/%25PATH%25"),
        (r"\\server\share\a`b", "file://server/share/a%60b"),
    ],
)
def test_a_printed_path_means_the_same_to_cmd_and_powershell(path, word):
    assert as_argument(Path(path)) == word and as_path(word.strip('"')) == Path(path)


def test_a_closing_window_is_held_open_until_the_block_has_ended():
    heard = threading.Event()
    with system.on_signals(heard.set):
        # The system would call it so, in a thread of its own.
        (closing := threading.Thread(target=system._CONSOLE_HANDLERS[-1], args=[2])).start()
        assert heard.wait(300)
        closing.join(0.2)
        assert closing.is_alive()
    closing.join()


@pytest.mark.parametrize(
    "source",
    [
        "import os; os.fork()",
        "import multiprocessing as mp; mp.get_context('fork')",
        "import multiprocessing as mp; mp.Process(target=lambda: 0).start()",
    ],
)
def test_a_program_that_needs_fork_is_told(source):
    assert "needs fork, which Windows lacks" in run(write(source)).stderr


def test_chainerrls_asynchronous_training_gets_one_line():
    result = run(write("import chainerrl; chainerrl.misc.async_.run_async(2, lambda number: None)"))
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "needs fork" in result.stderr


def test_a_killed_run_command_takes_its_program_along():
    write("import time; print(flush=True); time.sleep(1000)")
    command = [sys.executable, "-m", "chainerdqn", "run", "program.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **OWN_CONSOLE) as process:
        process.stdout.readline()
        process.kill()
        assert process.stdout.read() == b""
