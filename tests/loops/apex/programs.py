"""Runs on real Ray, each for a process of its own: `python -m tests.loops.apex.programs NAME`."""

import os
import signal
import subprocess
import sys
import time

import chainer
import gymnasium
import psutil
import ray
from ray.cluster_utils import Cluster

import chainerdqn
from chainerdqn.loops.apex import fleet as ours
from chainerdqn.loops.apex.fleet import private_ray

from .counting import SETTINGS, Counting


def endless():
    chainerdqn.train("apex", env=Counting, out="run", steps=10**9, flush_seconds=0, checkpoint_seconds=1, **SETTINGS)


def resume():
    chainerdqn.resume("run", env=Counting, steps=sys.argv[2])


def live_actors():
    return [each["Address"]["NodeID"] for each in ray._private.state.actors().values() if each["State"] == "ALIVE"]


def wait_for_actors(count):
    """The run stands still meanwhile, so it makes about as many steps on any machine, and leaves Ray the cores."""
    while len(live_actors()) != count:
        time.sleep(0.1)


class LoseNodes(chainerdqn.Callback):
    """Kills the worker node, replaces it once the other actor has gone on alone, and at last kills the head."""

    def __init__(self, cluster):
        self.cluster, self.worker, self.stage, self.actors = cluster, cluster.add_node(num_cpus=1), "whole", []

    def on_start(self, run):
        wait_for_actors(2)
        print("actors on", len(set(live_actors())), "private", ours.is_private())

    def on_record(self, run, record):
        if record["kind"] != "episode":
            return
        self.actors.append(record["actor"])
        both_report = min(map(self.actors.count, range(2))) >= 5
        if self.stage == "whole" and both_report:
            self.cluster.remove_node(self.worker, allow_graceful=False)
            wait_for_actors(1)
            self.stage, self.actors = "halved", []
        elif self.stage == "halved" and self.actors[-30:] == [record["actor"]] * 30:
            print("one goes on alone")
            self.cluster.add_node(num_cpus=1)
            wait_for_actors(2)
            self.stage, self.actors = "mended", []
        elif self.stage == "mended" and both_report:
            print("both are back")
            self.cluster.head_node.kill_gcs_server()
            self.stage = "headless"


def two_nodes():
    """Each node has room for one actor, so that Ray has no choice of where and when to start them."""
    # A dead node refuses its health checks at once, and a slow one has all the time that it needs.
    timing = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200, "health_check_timeout_ms": 600_000}
    timing["worker_register_timeout_seconds"] = 600
    ours._CALL_SECONDS = 0.2
    with private_ray():
        cluster = Cluster()
        cluster.add_node(num_cpus=1, include_dashboard=False, _system_config=timing)
        stranger = [sys.executable, "-m", "chainerdqn", "train", "apex", "--env", "CartPole-v1"]
        subprocess.run([*stranger, "--address", cluster.address], env=os.environ | {"RAY_AUTH_TOKEN": "0" * 64})
        try:
            settings = {"address": "auto", "steps": 10**9, "callbacks": LoseNodes(cluster)}
            chainerdqn.train("apex", env=Counting, out="run", **settings, **SETTINGS)
        except (chainerdqn.RunError, KeyboardInterrupt) as error:
            print(error)


class Failing(Counting):
    total = 0

    def step(self, action):
        self.total += 1
        return super().step(action) if self.total < 200 else sys.exit(3)


class Linear(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.only = chainer.links.Linear(3)

    def forward(self, x):
        return self.only(x)


class Seek(chainerdqn.Callback):
    def on_start(self, run):
        try:
            print("found", ours._find_cluster())
        except chainerdqn.InputError as error:
            print(error, "private", ours.is_private())


def failing():
    """With a chain and a registration that exist in this script alone."""
    gymnasium.register("Failing-v0", Failing)
    signal.signal(signal.SIGTERM, lambda *_: print("our own handler"))
    try:
        chainerdqn.train("apex", env="Failing-v0", model=Linear(), out="run", actors=1, callbacks=Seek(), **SETTINGS)
    finally:
        signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    # `auto` must not come upon a Ray that is not this program's.
    every, me = psutil.process_iter, psutil.Process()
    psutil.process_iter = lambda *names: (each for each in every(*names) if each in me.children())
    globals()[sys.argv[1]]()
