"""Real Ray, on loopback."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest

from chainerdqn._support.system import on_signals
from chainerdqn.loops.apex.collector import Chunk
from chainerdqn.training.checkpoints import read

from ...support import COMMAND, ROOT, newest_checkpoint, records, wait_for
from .counting import assert_sound

ray = pytest.importorskip("ray")


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray keeps a token there
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    # Ray's sockets need a short path, and it notes there where the last cluster was.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield


@contextlib.contextmanager
def program(*argv):
    command = [sys.executable, "-u", "-m", "tests.loops.apex.programs", *map(str, argv)]
    with open("log", "w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:  # noqa: PTH123
        try:
            yield process
        finally:
            process.kill()
            print(Path("log").read_text())  # shown if the test fails


def stored_steps():
    loop = read(newest_checkpoint("run"))["loop"]
    assert_sound(loop["buffer"](), loop["steps"])
    return loop["steps"]


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def episodes_by_actor():
    text = Path("run/metrics.jsonl").read_text() if Path("run/metrics.jsonl").exists() else ""
    return [text.count(f'"actor": {index}') for index in range(2)]


@pytest.mark.slow
def test_a_private_ray_replaces_killed_actors_and_a_killed_learner_resumes():
    with program("endless") as process:
        wait_for(lambda: min(episodes_by_actor()), process)
        family = psutil.Process(process.pid).children(recursive=True)
        sockets = [each for member in family for each in member.net_connections()]
        hosts = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
        assert hosts and hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        assert not any("dashboard.py" in word for member in family for word in member.cmdline())

        actors = [member for member in family if member.cmdline()[0].startswith("ray::RemoteCollector")]
        assert len(actors) == 2
        for actor in actors:
            actor.kill()
        before = max(episodes_by_actor())
        wait_for(lambda: min(episodes_by_actor()) > before + 20, process)
        saved = len(list(Path("run/checkpoints").glob("[0-9]*"))) and newest_checkpoint("run")
        wait_for(lambda: any(Path("run/checkpoints").glob("[0-9]*")) and newest_checkpoint("run") != saved, process)
        family = psutil.Process(process.pid).children(recursive=True)
        workers = [member for member in family if member.cmdline()[:1] and "Agent" not in member.cmdline()[0]]
    while any(map(is_running, workers)):
        time.sleep(0.1)
    # Ray's idle agents would take another minute to leave.
    for member in filter(is_running, family):
        member.kill()

    total = stored_steps() + 1500
    with program("resume", total) as process:
        assert process.wait() == 0
    assert stored_steps() == total
    assert [each["step"] for each in records("run", "training")] == list(range(1000, total + 1, 1000))


@pytest.mark.slow
def test_a_run_survives_the_loss_of_its_worker_node_and_is_saved_when_the_head_dies():
    with program("two_nodes") as process:
        assert process.wait() == 0
    log = Path("log").read_text()
    assert {"actors on 2 private False", "one goes on alone", "both are back"} <= set(log.splitlines())
    assert re.search(r"error: the token for Ray at \S+ is missing or wrong; .*ray get-auth-token", log)
    assert re.search(r"Ray's head at \S+ is gone", log) and f"aved at step {stored_steps():,}" in log


def test_a_learner_that_is_busy_when_the_head_dies_gets_a_signal(monkeypatch, capsys):
    from chainerdqn.loops.apex import fleet

    with socket.socket() as silent, on_signals((stopped := threading.Event()).set):
        silent.bind(("127.0.0.1", 0))
        context = SimpleNamespace(gcs_address=f"127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setattr(fleet.ray, "get_runtime_context", lambda: context)
        monkeypatch.setattr(fleet.worker, "_global_node", object())
        monkeypatch.setattr(fleet.ray, "is_initialized", lambda: True)
        monkeypatch.setattr(fleet, "_CALL_SECONDS", 0)
        fleet.HeadWatch()
        while not stopped.is_set():
            time.sleep(0.01)
    assert "is gone" in capsys.readouterr().err


@pytest.mark.slow
def test_an_actors_exit_saves_the_run_and_a_private_ray_is_neither_found_nor_left_in_charge_of_signals():
    with program("failing") as process:
        assert process.wait() == 1
    log = Path("log").read_text()
    assert "actor 0 failed: SystemExit: 3; saved at step 384" in log and "our own handler" in log
    assert re.search("no Ray cluster has a node on this machine.* private True", log)
    assert stored_steps() == 384


@pytest.mark.slow
def test_an_atari_run_is_like_any_other_even_under_uv_run(cli):
    settings = ["--steps", "600", "--warmup", "400", "--capacity", "1k", "--actors", "1", "--envs", "2", "--out", "run"]
    # Ray looks for a parent whose command starts with `uv run`, and would have a uv that is not there start the actors.
    Path("uv").mkdir()
    Path("uv/run").write_text('cd ..; "$@" || exit')
    subprocess.run(["uv", "run", *COMMAND, "train", "apex", *settings], executable="sh", cwd="uv", check=True)
    assert read(newest_checkpoint("run"))["loop"]["updates_made"] > 0
    assert "MsPacman" in cli("eval", "run", "--episodes", 1).out


def fleet_of_one(monkeypatch, actor, wait):
    """A fleet with no Ray behind it: a request is its own answer."""
    from chainerdqn.loops.apex import fleet

    def get(answer):
        if isinstance(answer, Exception):
            raise answer
        return answer

    monkeypatch.setattr(fleet, "ray", SimpleNamespace(put=id, get=get, wait=wait, exceptions=ray.exceptions))
    monkeypatch.setattr(fleet, "HeadWatch", mock.Mock)
    source = fleet.Fleet([])
    source._members.append(fleet._Member(0, actor, []))
    source.publish({})
    return source


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_chunk_after_a_gap_is_dropped_and_the_actor_starts_afresh(monkeypatch, is_lost):
    answers, asked_afresh = iter([("a", 0), ("a", 1), ("a", 3), ("a", 4), ("b", 0), ("b", 1)]), []

    def collect(packed, weights, request, afresh):
        asked_afresh.append(afresh)
        chunk = Chunk(*next(answers), {}, {}, {})
        return ray.exceptions.ObjectLostError("", None, "") if is_lost and request == 2 else chunk

    actor = SimpleNamespace(collect=SimpleNamespace(remote=collect))
    source = fleet_of_one(monkeypatch, actor, lambda requests, timeout: (requests, []))
    taken = [source.next_chunk(0) for _ in range(4)]
    assert [each and each[1][:2] for each in taken] == [("a", 0), ("a", 1), None, ("b", 0)]
    assert asked_afresh == [True, False, False, False, True, False]


def test_an_actor_is_nudged_and_then_named_once_in_each_silence(monkeypatch, capsys):
    actor = mock.Mock(__ray_ready__=mock.Mock())
    actor.collect.remote.return_value = Chunk("a", 0, {}, {}, {})
    source = fleet_of_one(monkeypatch, actor, lambda requests, timeout: (requests if timeout else [], []))
    nudge = actor.__ray_ready__.options().remote
    for earlier in range(2):
        for seconds, warnings in [(20, 0), (20, 0), (30, 1)]:
            source._members[0].heard_at -= seconds
            assert source.next_chunk(0) is source.next_chunk(0) is None
            assert nudge.call_count == earlier + 1 and capsys.readouterr().err.count("actor 0 is silent") == warnings
        assert source.next_chunk(1)


def test_a_wrong_address_is_refused_at_once(cli):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        cli("train", "apex", "--env", "CartPole-v1", "--address", address).refused("no Ray answers at")
    cli("train", "apex", "--env", "CartPole-v1", "--address", "ray://head").refused("HOST:PORT")
    assert not Path("runs").exists()
