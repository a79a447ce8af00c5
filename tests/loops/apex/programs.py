"""Runs on real Ray, each for a process of its own: `python -m tests.loops.apex.programs NAME`."""

import sys

import chainer
import gymnasium
import ray
from ray.cluster_utils import Cluster

import chainerdqn
from chainerdqn.loops.apex.cluster import private_ray

from .counting import SETTINGS, Counting


def endless():
    chainerdqn.train("apex", env=Counting, out="run", steps=10**9, flush_seconds=0, checkpoint_seconds=1, **SETTINGS)


def resume():
    chainerdqn.resume("run", env=Counting, steps=sys.argv[2])


class LoseTheWorkerNode(chainerdqn.Callback):
    """Kills it once both actors have reported, and replaces it once the other actor has gone on alone."""

    def __init__(self, cluster):
        self.cluster, self.worker, self.stage, self.actors = cluster, cluster.add_node(num_cpus=1), "whole", []

    def on_record(self, run, record):
        if record["kind"] != "episode":
            return
        self.actors.append(record["actor"])
        both_report = min(map(self.actors.count, range(2))) >= 5
        if self.stage == "whole" and both_report:
            print("actors on", len({actor["Address"]["NodeID"] for actor in ray._private.state.actors().values()}))
            self.cluster.remove_node(self.worker, allow_graceful=False)
            self.stage, self.actors = "halved", []
        elif self.stage == "halved" and self.actors[-30:] == [record["actor"]] * 30:
            print("one goes on alone")
            self.cluster.add_node(num_cpus=1)
            self.stage, self.actors = "mended", []
        elif self.stage == "mended" and both_report:
            print("both are back")
            run.stop()


def two_nodes():
    """Each node has room for one actor, so that Ray has no choice of where and when to start them."""
    quick_to_notice = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    with private_ray():
        cluster = Cluster()
        cluster.add_node(num_cpus=1, include_dashboard=False, _system_config=quick_to_notice)
        settings = {"address": cluster.address, "steps": 10**9, "callbacks": [LoseTheWorkerNode(cluster)]}
        chainerdqn.train("apex", env=Counting, out="run", **settings, **SETTINGS)
        cluster.shutdown()


class Failing(Counting):
    total = 0

    def step(self, action):
        self.total += 1
        return super().step(action) if self.total < 200 else 1 / 0


class UserObjects(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.only = chainer.links.Linear(3)

    def forward(self, x):
        return self.only(x)


def failing():
    """With a chain and a registration that exist in this script alone."""
    gymnasium.register("Failing-v0", Failing)
    chainerdqn.train("apex", env="Failing-v0", model=UserObjects(), out="run", actors=1, **SETTINGS)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
