"""Runs on real Ray, each for a process of its own: `python -m tests.distributed.programs NAME`."""

import contextlib
import signal
import sys
import threading
import time
from pathlib import Path

import chainer
import gymnasium
import ray
from ray.cluster_utils import Cluster

import chainerdqn
from chainerdqn.distributed.cluster import private_ray

from ..support import records
from .counting import SETTINGS, Counting


def endless():
    chainerdqn.train("apex", env=Counting, out="run", steps=10**9, flush_seconds=0, checkpoint_seconds=1, **SETTINGS)


def resume():
    chainerdqn.resume("run", env=Counting, steps=sys.argv[2])


def two_nodes():
    """The worker node is killed once both actors have reported. Its actor then finds room on the head."""

    def kill_the_worker():
        while not Path("run/metrics.jsonl").exists() or Path("run/metrics.jsonl").read_text().count('"actor": 1') < 5:
            time.sleep(0.05)
        print("actors on", len({actor["Address"]["NodeID"] for actor in ray._private.state.actors().values()}))
        cluster.remove_node(worker, allow_graceful=False)
        while len({each["actor"] for each in records("run", "episode")[-30:]}) != 1:
            time.sleep(0.05)
        while len({each["actor"] for each in records("run", "episode")[-30:]}) != 2:
            time.sleep(0.05)
        print("both are back")
        signal.raise_signal(signal.SIGTERM)

    quick_to_notice = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    with private_ray():
        cluster = Cluster()
        cluster.add_node(num_cpus=2, include_dashboard=False, _system_config=quick_to_notice)
        worker = cluster.add_node(num_cpus=2)
        threading.Thread(target=kill_the_worker, daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            settings = {"address": cluster.address, "steps": 10**9, "flush_seconds": 0}
            chainerdqn.train("apex", env=Counting, out="run", **settings, **SETTINGS)
        cluster.shutdown()


class Failing(Counting):
    total = 0

    def step(self, action):
        self.total += 1
        return super().step(action) if self.total < 200 else 1 / 0


class Own(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.only = chainer.links.Linear(3)

    def forward(self, x):
        return self.only(x)


def failing():
    """With a chain and a registration that exist in this script alone."""
    gymnasium.register("Failing-v0", Failing)
    chainerdqn.train("apex", env="Failing-v0", model=Own(), out="run", actors=1, **SETTINGS)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
