import contextlib
import itertools
import subprocess
import sys
import time
from pathlib import Path

import filelock
import numpy as np
import psutil
import pytest

import chainerdqn
from chainerdqn._support.system import usable_cores
from chainerdqn.studies import workers
from chainerdqn.training import folder
from chainerdqn.training.checkpoints import saved_step
from chainerdqn.training.folder import claim

from ..support import (
    COMMAND,
    OWN_CONSOLE,
    assert_same_run,
    flags,
    newest_checkpoint,
    press_ctrl_c,
    records,
    wait_for,
)

SMALL = {"steps": 3000, "warmup": 2900, "hidden": 8, "eval_every": 0, "flush_seconds": 0}


@pytest.mark.slow
def test_an_interrupted_study_resumes_and_each_seed_is_the_run_that_it_would_be_alone(cli):
    settings = SMALL | {"steps": 10**9, "warmup": 10**9}
    command = [*COMMAND, "train", "mlp", "--seeds", "1", "2", "--out", "study", *flags(settings)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **OWN_CONSOLE) as study:
        wait_for(lambda: (log := Path("study/seed-1/metrics.jsonl")).exists() and log.stat().st_size, study)
        press_ctrl_c(study)
        assert "chainerdqn resume study" in study.communicate()[1]
    assert study.returncode == 130
    cli(*command[len(COMMAND) :]).refused("holds runs already", "chainerdqn resume study")
    total = max(int(path.name.rpartition("-")[2]) for path in Path("study").glob("*/checkpoints/[0-9]*")) + 500
    assert "|    2 |" in cli("resume", "study", "--steps", total).out
    for seed in (1, 2):
        chainerdqn.train("mlp", seed=seed, out=f"alone-{seed}", quiet=True, **settings | {"steps": total})
        assert_same_run(f"study/seed-{seed}", f"alone-{seed}")


def test_the_workers_of_a_killed_study_save_and_exit_and_it_resumes_at_once(monkeypatch):
    monkeypatch.setattr(folder, "_LOCK_SECONDS", 300)  # for a loaded machine
    settings = SMALL | {"steps": 10**9, "warmup": 10**9}
    with subprocess.Popen([*COMMAND, "train", "mlp", "--seeds", "1", "--out", "study", *flags(settings)]) as study:
        wait_for(lambda: (log := Path("study/seed-1/metrics.jsonl")).exists() and log.stat().st_size, study)
        started = psutil.Process(study.pid).children(recursive=True)
        study.kill()
    with claim(Path("study/seed-1")):
        assert saved_step(Path("study/seed-1")) >= records("study/seed-1")[-1]["step"] > 0
    assert started
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)


def test_a_resume_waits_for_a_run_that_is_saving(monkeypatch):
    monkeypatch.setattr(folder, "_LOCK_SECONDS", 0)
    holder = filelock.FileLock(".lock")
    holder.acquire()
    (scratch := Path("checkpoints/new.partial")).mkdir(parents=True)
    monkeypatch.setattr(folder.time, "sleep", lambda _: (scratch.rmdir(), holder.release()))
    with claim(Path()):
        assert not holder.is_locked


@pytest.mark.parametrize("many", [range(10**18), itertools.count(), np.arange(65)], ids=["range", "endless", "array"])
def test_too_many_seeds_are_refused_before_they_are_listed(many):
    with pytest.raises(chainerdqn.InputError, match="at most 64"):
        chainerdqn.train_seeds("mlp", seeds=many)


def test_one_runs_failure_is_named_and_the_others_finish_and_are_compared(capsys):
    chainerdqn.train("mlp", out="study/a", quiet=True, **SMALL | {"steps": 10})
    chainerdqn.train("mlp", out="study/b", quiet=True, **SMALL | {"steps": 50, "max_steps": 5})
    with pytest.raises(chainerdqn.RunError, match=r"1 of 2 runs failed.*study.b.*50 steps already"):
        chainerdqn.resume_seeds("study", steps=20)
    assert "| IQM |" in " ".join(capsys.readouterr().err.split())
    assert chainerdqn.resume("study/a", quiet=True).steps == 20


def test_runs_share_the_cores_and_the_memory(monkeypatch):
    run = chainerdqn.train("mlp", steps=1, capacity=10**6, quiet=True).folder
    monkeypatch.setattr(workers, "usable_cores", lambda: 8)
    for free, width in ((10**12, 8), (10**9, 3), (0, 1)):
        monkeypatch.setattr(workers, "free_memory", lambda free=free: free)
        assert workers.LocalPool([run] * 10).width == width


@pytest.mark.posix
@pytest.mark.skipif(usable_cores() < 2, reason="one core gets no child processes anyway")
@pytest.mark.parametrize("processes", [None, 1])
@pytest.mark.slow
def test_runs_that_fill_the_cores_start_no_emulators_unless_asked(monkeypatch, processes):
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(workers, "free_memory", lambda: 10**12)
    children, wait = [], subprocess.Popen.wait

    def watch(worker, *timeout, **options):
        while "resume" in worker.args and worker.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):  # libraries start brief children of their own
                children.extend(" ".join(child.cmdline()) for child in psutil.Process(worker.pid).children())
            time.sleep(0.02)
        return wait(worker, *timeout, **options)

    monkeypatch.setattr(subprocess.Popen, "wait", watch)
    settings = {"envs": 2, "threads": 1, "steps": 20, "capacity": 1000, "eval_every": 0, "env_processes": processes}
    chainerdqn.train_seeds("quick", seeds=[1, 2], quiet=True, **settings)
    assert any("envs.process" in command for command in children) == bool(processes)


def test_refusals_leave_nothing_behind(cli):
    cli("train", "mlp", "--seeds", 1, 1).refused("each once")
    cli("train", "mlp", "--seeds", "one").refused("seeds must be")
    cli("train", "mlp", "--seeds", 1, "--seed", 2).refused("leave one out")
    cli("train", "pqn", "--seeds", 1, 2, "--env", "Pendulum-v1", "--levels", 5).refused()
    cli("train", "mlp", "--address", "auto").refused("add --seeds")
    assert not list(Path().iterdir())


def test_runs_import_what_their_parent_would(monkeypatch, tmp_path):
    (beside := tmp_path / "beside the script").mkdir()
    registration = "gymnasium.register('Beside-v0', 'gymnasium.envs.classic_control:CartPoleEnv')"
    (beside / "beside_env.py").write_text(f"import gymnasium; {registration}")
    Path("numpy.py").write_text("raise ImportError('the working folder is not on the path')")
    monkeypatch.syspath_prepend(beside)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    study = chainerdqn.train_seeds("mlp", seeds=[1], env="beside_env:Beside-v0", steps=5, quiet=True)
    assert newest_checkpoint(study / "seed-1").name.endswith("step-5")


def test_only_runs_that_lack_steps_or_their_final_score_are_started_again(monkeypatch):
    class Stop(chainerdqn.Callback):
        def on_episode(self, run, episode):
            run.stop()

    settings = SMALL | {"steps": 100, "eval_every": 1000, "quiet": True}
    for name, callbacks in (("finished", None), ("stopped", Stop()), ("unscored", None)):
        chainerdqn.train("mlp", out=f"study/{name}", callbacks=callbacks, **settings)
    log = Path("study/unscored/metrics.jsonl")
    log.write_text(log.read_text().replace('"final"', '"custom"'))
    started = []
    monkeypatch.setattr(workers.LocalPool, "finish", lambda _, run, job: started.append(run.name))
    for steps, others in ((None, []), ("100", []), (200, ["finished"])):
        started.clear()
        chainerdqn.resume_seeds("study", steps=steps, quiet=True)
        assert sorted(started) == [*others, "stopped", "unscored"]
    assert chainerdqn.resume_seeds("study/finished", quiet=True) and len(started) == 3
