"""A study on real Ray, for a process of its own: `python -m tests.studies.on_a_cluster`."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

import chainerdqn
from chainerdqn.cli import main
from chainerdqn.loops.apex.fleet import private_ray
from chainerdqn.training.checkpoints import saved_step

from ..support import wait_for

SETTINGS = {
    "env": "far_env:Far-v0",
    "steps": 300,
    "warmup": 20,
    "batch_size": 4,
    "hidden": 8,
    "eval_every": 0,
    "device": "cpu",
}
RUNS = [Path(f"study/n-step={n}/seed-1") for n in (1, 3)]


class Gates(chainerdqn.Callback):
    """Saves at step 100, stands still at 101 until its node is lost, and at 200 until the study is stopped."""

    def __init__(self):
        self.signs = Path.cwd()

    def on_start(self, run):
        self.is_moved = run.steps > 0
        print("began at", run.steps, "in", run.folder)
        (run.folder / "notes").mkdir(exist_ok=True)
        (run.folder / "notes/large").write_bytes(bytes(range(256)) * 20_000)

    def on_step(self, run):
        if run.steps == 100:
            time.sleep(run.settings["checkpoint_seconds"])
        if run.steps == 200:
            (self.signs / f"waiting-{run.settings['n_step']}").touch()
        if run.steps == 200 or (run.steps == 101 and not self.is_moved):
            while not run.is_stopping:
                time.sleep(0.05)


def study(address):
    sys.path.append("not on the nodes")
    own = {"init": "initial.npz", "callbacks": Gates(), "checkpoint_seconds": 0.2}
    try:
        chainerdqn.train_seeds(
            "mlp", seeds=[1], vary={"n_step": [1, 3]}, address=address, out="study", **own, **SETTINGS
        )
    except KeyboardInterrupt as interruption:
        print(interruption, [saved_step(run) for run in RUNS], "connected:", ray.is_initialized())
    del sys.modules["far_env"]
    print("status", main(["resume", "study", "--address", address]))


def cluster_with_mishaps():
    # A dead node refuses its health checks at once, and a slow one has all the time that it needs.
    timing = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200, "health_check_timeout_ms": 600_000}
    timing["worker_register_timeout_seconds"] = 600
    cluster = Cluster()
    cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=timing)
    with subprocess.Popen([sys.executable, "-um", __spec__.name, cluster.address]) as user:
        wait_for(lambda: all(saved_step(run) == 0 for run in RUNS), user)
        Path("initial.npz").unlink()
        node = cluster.add_node(num_cpus=2)
        wait_for(lambda: all(saved_step(run) == 100 for run in RUNS), user)
        cluster.remove_node(node, allow_graceful=False)
        cluster.add_node(num_cpus=2)
        wait_for(lambda: len(list(Path().glob("waiting-*"))) == 2, user)
        user.send_signal(signal.SIGINT)
    left = Path(cluster.head_node.get_session_dir_path()).glob("chainerdqn-*/*")
    print("nodes with leftovers:", len({path.parent for path in left}))


if __name__ == "__main__":
    with private_ray():
        study(sys.argv[1]) if sys.argv[1:] else cluster_with_mishaps()
