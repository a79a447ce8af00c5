"""Real processes, real signals and real damage."""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import psutil
import pytest

import chainerdqn
from chainerdqn._support.files import as_path
from chainerdqn.envs import trial
from chainerdqn.training import checkpoints
from chainerdqn.training.folder import default_folder

from ..support import (
    COMMAND,
    IS_WINDOWS,
    OWN_CONSOLE,
    assert_same_run,
    flags,
    newest_checkpoint,
    press_ctrl_c,
    records,
    shell_words,
    wait_for,
)
from .test_metrics import scalars

# `make test-kills` sets 100.
KILLS = int(os.environ.get("CHAINERDQN_TEST_KILLS", "4"))
SIGNALS = [signal.SIGINT] if IS_WINDOWS else [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
SETTINGS = {
    "device": "cpu",
    "capacity": 500,
    "warmup": 100,
    "batch_size": 8,
    "hidden": 8,
    "alpha": 0.5,
    "eval_every": 500,
    "eval_episodes": 1,
}


def heed_hangups():
    """Even if the tests run under nohup."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def start(*argv, preexec_fn=None if IS_WINDOWS else heed_hangups):
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *argv], text=True, preexec_fn=preexec_fn, **streams, **OWN_CONSOLE)


def send(process, number):
    press_ctrl_c(process) if number == signal.SIGINT else process.send_signal(number)


def start_endless(folder, **settings):
    return start("train", "mlp", "--out", folder, "--steps", "1e9", *flags(SETTINGS | settings))


def stamp(path):
    return path.exists() and path.stat().st_ino


def assert_as_if_undisturbed(folder):
    saved = list(Path(folder).glob("checkpoints/[0-9]*[0-9]"))
    steps = max([int(path.name.rpartition("-")[2]) for path in saved], default=0) + 600
    chainerdqn.resume(folder, steps=steps)
    chainerdqn.train("mlp", steps=steps, out="undisturbed", **SETTINGS)
    assert_same_run("undisturbed", folder)
    # TensorBoard keeps the final scores of the run's earlier ends.
    ours = {tag: each[-1:] if tag.startswith(("final/", "random/")) else each for tag, each in scalars(folder).items()}
    assert ours == scalars("undisturbed")


@pytest.mark.slow
def test_kills_at_random_times_lose_nothing():
    rng, config, while_writing = random.Random(0), Path("run/config.json"), 0
    for kill in range(KILLS):
        before = stamp(config)
        # Checkpoints follow each other so closely that many kills fall into one.
        with start("resume", "run") if kill else start_endless("run", checkpoint_seconds=0.01) as process:
            wait_for(lambda: stamp(config) != before, process)  # noqa: B023
            time.sleep(rng.uniform(0, 0.4) if kill else 0)
            process.kill()
            assert "warning" not in process.communicate()[1]
        while_writing += any(Path("run").rglob("*.partial"))
    print(f"{while_writing} of {KILLS} kills left a file half written")
    assert_as_if_undisturbed("run")
    assert len(list(Path("run/checkpoints").iterdir())) == 2
    assert not list(Path("run").rglob("*.partial"))


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_saves_and_prints_the_command_that_resumes(cli, monkeypatch, number):
    monkeypatch.setattr("chainerdqn.training.folder._LOCK_SECONDS", 0)
    folder = "my run's $HOME"
    with start_endless(folder, flush_seconds=0) as process:
        wait_for(Path(folder, "best.npz").exists, process)
        cli("resume", folder).refused("another process is writing")
        cli("train", "mlp", "--out", folder).refused("holds a run already")
        send(process, number)
        last_line = process.communicate()[1].splitlines()[-1]
    assert process.returncode == 130
    program, command, place = shell_words(last_line.partition("To continue: ")[2])
    assert (program, command) == ("chainerdqn", "resume") and as_path(place).samefile(folder)
    assert int(newest_checkpoint(folder).name.rpartition("-")[2]) >= records(folder)[-1]["step"]
    assert_as_if_undisturbed(folder)


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_to_every_process_of_the_job_still_saves(number):
    settings = flags({"device": "cpu", "capacity": 500, "envs": 2, "max_steps": 20, "flush_seconds": 0, "aim_steps": 0})
    with start("train", "quick", "--out", "run", "--emulator-processes", "2", *settings) as process:
        wait_for(lambda: Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size, process)
        for emulator in [] if IS_WINDOWS else psutil.Process(process.pid).children():
            emulator.send_signal(number)
        time.sleep(0.2)
        send(process, number)
        assert "Saved at step" in process.communicate()[1]
    assert process.returncode == 130


def test_an_evaluation_cut_short_by_a_signal_is_made_up_for():
    made = []

    class Interrupting(gymnasium.Wrapper):
        def step(self, action):
            if len(made) == 2 and self is made[1] and Path("run").exists():
                signal.raise_signal(signal.SIGTERM)
            return self.env.step(action)

    def make():
        made.append(Interrupting(gymnasium.make("CartPole-v1")))
        return made[-1]

    with pytest.raises(KeyboardInterrupt, match="Saved at step 500"):
        chainerdqn.train("mlp", env=make, steps=600, out="run", **SETTINGS)
    assert not records("run", "evaluation")
    chainerdqn.resume("run", env=make)
    assert [record["step"] for record in records("run", "evaluation")] == [500]


# Python heeds a signal that comes just before a sleep only after it, and takes two waiting signals for one.
STUCK = """
import gymnasium, os, signal, time, chainerdqn
class Stuck(gymnasium.Wrapper):
    def step(self, action):
        if not os.path.exists("runs"):
            return self.env.step(action)
        signal.raise_signal(signal.SIGINT)
        print("still here", flush=True)
        for _ in range(900):
            time.sleep(0.1)
chainerdqn.train("mlp", env=Stuck(gymnasium.make("CartPole-v1")), quiet=True)
"""


def test_a_second_ctrl_c_exits_at_once():
    with subprocess.Popen([sys.executable, "-c", STUCK], stdout=subprocess.PIPE, text=True, **OWN_CONSOLE) as process:
        assert process.stdout.readline() == "still here\n"
        press_ctrl_c(process)
        assert process.wait(60) == 130


@pytest.fixture
def run():
    chainerdqn.train("mlp", steps=300, out="run", **SETTINGS)
    chainerdqn.resume("run", steps=700)
    return Path("run")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink])
@pytest.mark.parametrize("name", ["state.json", "arrays.npz", "replay.bin", "SHA256SUMS"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(cli, run, name, damage):
    damage(newest_checkpoint(run) / name)
    outcome = cli("resume", run)
    assert "warning: checkpoint 000002-step-700 is damaged" in outcome.err and "resuming at step 300" in outcome.err
    chainerdqn.train("mlp", steps=700, out="undisturbed", **SETTINGS)
    assert_same_run(run, "undisturbed")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_with_no_sound_checkpoint_nothing_is_touched(cli, run):
    for path in run.glob("checkpoints/*/state.json"):
        flip_a_bit(path)
    before = contents(run)
    cli("resume", run).refused("no checkpoint can be used")
    assert contents(run) == before


def test_a_run_without_its_checkpoints_is_not_started_over(cli, run):
    shutil.rmtree(run / "checkpoints")
    before = contents(run)
    outcome = cli("resume", run)
    outcome.refused("are gone")
    assert contents(run) == before
    assert cli(*shlex.split(outcome.err.partition(": chainerdqn")[2])).status == 0


@pytest.mark.parametrize(
    ("change", "cause"), [({"capacity": 600}, "began with capacity"), ({"dueling": False}, "began with dueling")]
)
def test_a_changed_config_is_not_taken_for_damage(cli, run, change, cause):
    config = run / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    before = contents(run)
    cli("resume", run).refused(cause)
    assert contents(run) == before


@pytest.mark.parametrize("surplus", [{"env": "Acrobot-v1"}, {"env": lambda: None}, {"model": object()}])
def test_resume_refuses_what_the_run_did_not_begin_with(run, surplus):
    with pytest.raises(chainerdqn.InputError, match=r"leave .* out"):
        chainerdqn.resume(run, **surplus)


def test_runs_that_start_together_get_their_own_folders():
    assert len({default_folder("mlp") for _ in range(3)}) > 1


def test_a_later_releases_checkpoint_is_not_taken_for_damage(cli, run, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(checkpoints, "VERSION", 99)
        chainerdqn.resume(run, steps=701)
    cli("resume", run).refused("upgrade chainerdqn")


def test_a_write_that_fails_leaves_the_last_checkpoint(run, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would keep a bytecode file that was cut short
    before = contents(run / "checkpoints")
    largest = max(map(len, before.values()))

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest - 500, largest - 500))

    with start("resume", "run", "--steps", "800", preexec_fn=little_room) as process:
        errors = process.communicate()[1]
    assert process.returncode == 1 and "Traceback" not in errors
    assert "cannot write" in errors and errors.endswith("chainerdqn resume run\n")
    assert contents(run / "checkpoints") == before
    assert_as_if_undisturbed(run)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_state():
    env = gymnasium.make("CartPole-v1")
    chainerdqn.train("mlp", env=env, steps=300, out="run", **SETTINGS)
    before = contents(Path("run/checkpoints")), Path("run/model.npz").read_bytes()
    (length,) = checkpoints.read(newest_checkpoint("run"))["loop"]["actor"]["envs"]["lengths"]
    rewards = iter([1.0] * (2 * trial.STEPS + length))
    with pytest.raises(chainerdqn.RunError, match="no longer finite"):
        chainerdqn.resume("run", steps=900, env=gymnasium.wrappers.TransformReward(env, lambda _: next(rewards, 1e30)))
    assert (contents(Path("run/checkpoints")), Path("run/model.npz").read_bytes()) == before


def test_a_non_finite_observation_is_blamed_on_the_environment():
    env = gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda x: x * float("nan"), None)
    with pytest.raises(chainerdqn.RunError, match="observation with NaN"):
        chainerdqn.train("mlp", env=env)
