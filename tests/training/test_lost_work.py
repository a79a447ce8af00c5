"""Whatever goes wrong around a run, what it has learnt is saved, and the real error is shown."""

import errno
import json
import os
import stat
import sys
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import threadpoolctl
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import chainerdqn
from chainerdqn.envs import trial
from chainerdqn.replay import ReplayBuffer
from chainerdqn.training import checkpoints

from ..support import SHORT_RUNS, assert_same_run, newest_checkpoint, records

MLP = SHORT_RUNS["mlp"]


class Faulty(gymnasium.Wrapper):
    def __init__(self, fault=None):
        super().__init__(gymnasium.make("CartPole-v1"))
        self._fault, self._steps = fault, 0

    def step(self, action):
        self._steps += 1
        observation, reward, *rest = self.env.step(action)
        return (
            observation,
            self._fault() if self._fault and self._steps == 2 * trial.STEPS + 51 else np.array([reward]),
            *rest,
        )


def hang_up():
    raise ConnectionResetError(errno.ECONNRESET, "the simulator hung up")


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (hang_up, ConnectionResetError, "simulator hung up"),
        (lambda: float("nan"), chainerdqn.RunError, "reward nan"),
        (lambda: 1e39, chainerdqn.RunError, r"reward 1e\+39"),
    ],
)
def test_a_failing_environment_loses_no_step(fault, kind, words):
    with pytest.raises(kind, match=rf"(?si){words}.*saved at step 50\. .*chainerdqn.resume\('parts', env=...\)"):
        chainerdqn.train("mlp", env=Faulty(fault), steps=80, out="parts", **MLP)
    assert Path("parts/model.npz").exists()
    chainerdqn.resume("parts", env=Faulty())
    chainerdqn.train("mlp", env=Faulty(), steps=80, out="whole", **MLP)
    assert_same_run("whole", "parts")


def test_the_command_line_does_not_blame_the_disk_for_the_users_own_error(cli, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Faulty-v0", lambda: Faulty(hang_up))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with pytest.raises(ConnectionResetError, match="chainerdqn resume run"):
        cli("train", "mlp", "--env", spec.id, "--out", "run")


def test_a_killed_emulator_process_loses_nothing():
    class Killer(chainerdqn.Callback):
        def on_step(self, run):
            if run.steps == 30:
                for child in set(psutil.Process().children()) - others:
                    child.kill()

    others, settings = set(psutil.Process().children()), SHORT_RUNS["quick"] | {"env": "Pong", "envs": 2}
    settings |= {"env_processes": 2}
    with pytest.raises(chainerdqn.RunError, match=r"environments' process ended.*saved at step 3\d"):
        chainerdqn.train("quick", out="run", steps=50, callbacks=[Killer()], **settings)
    assert chainerdqn.resume("run").steps == 50


def test_a_drive_that_can_neither_sync_folders_nor_lock_still_works(monkeypatch, capsys):
    fcntl = pytest.importorskip("fcntl")

    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    def flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(fcntl, "flock", flock)
    chainerdqn.train("mlp", steps=30, out="run", **MLP)
    assert chainerdqn.resume("run", steps=40).steps == 40
    assert "cannot be locked" in capsys.readouterr().err


def test_a_checkpoint_holds_several_buffers(tmp_path):
    checkpoints.write(
        tmp_path, {"array": np.zeros(1), "buffers": [ReplayBuffer(size, (1,), np.float32) for size in (3, 5)]}
    )
    assert [load().capacity for load in checkpoints.read(tmp_path)["buffers"]] == [3, 5]
    (tmp_path / "replay-2.bin").write_bytes(b"")
    with pytest.raises(chainerdqn.InputError, match="checksums"):
        checkpoints.read(tmp_path)


def test_a_resume_leaves_tensorboards_history_and_a_running_tensorboard_follows_it():
    chainerdqn.train("mlp", steps=60, out="run", **MLP)
    (first,) = Path("run").glob("events.*")
    history, board = first.read_bytes(), EventAccumulator("run", tensor_size_guidance={"scalars": 0})
    chainerdqn.resume("run", steps=150)
    board.Reload()
    newest_checkpoint("run").rename("lost")
    chainerdqn.resume("run", steps=200)
    assert first.read_bytes() == history
    steps = [event.step for event in board.Reload().Tensors("episode/score")]
    assert steps == [each["step"] for each in records("run", "episode")]


def test_an_edit_that_restarts_the_episode_is_named(capsys):
    chainerdqn.train("mlp", steps=8, out="run", **MLP)
    config = Path("run/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_steps": 3}))
    chainerdqn.resume("run", steps=9)
    assert "max_steps changed in config.json, so the open episode starts again" in capsys.readouterr().err


def test_the_callers_limit_on_blas_threads_is_put_back():
    with threadpoolctl.threadpool_limits(1, "blas"):
        chainerdqn.train("mlp", steps=1, threads=2, **MLP)
        assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"} == {1}


def test_a_tilde_and_closed_outputs_are_as_a_user_expects(tmp_path, monkeypatch):
    from chainerdqn.cli import main

    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(tmp_path / "home"))
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    assert main(["train", "mlp", "--steps=1", "--out=~/a"]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
