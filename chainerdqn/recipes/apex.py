"""Ape-X (Horgan et al. 2018): many actors on Ray fill the replay of one learner."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.agent.exploration import EpsilonGreedy, Explorer
from chainerdqn.envs.batch import Stream
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.apex.collector import Assignment
from chainerdqn.loops.apex.loop import ApexLoop, ApexTiming, Source
from chainerdqn.networks.inference import snapshot
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.builder import Builder
from chainerdqn.recipes.groups.base import Settings, require_order
from chainerdqn.recipes.groups.environment import AtariSettings
from chainerdqn.recipes.groups.loss import QLearningSettings
from chainerdqn.recipes.groups.optimizer import AdamSettings
from chainerdqn.recipes.groups.replay import ReplaySettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings
from chainerdqn.recipes.quick import QuickNetwork


class ApexNetwork(QuickNetwork):
    """Vectors skip the convolutions."""

    def layers(self, stream: Stream, spec: EnvSpec) -> dict[str, Any]:
        return super().layers(stream, spec) if stream.dtype == "uint8" else {"hidden": self.hidden, "layer_norm": True}


@dataclass(frozen=True, kw_only=True)
class EpsilonLadder(Settings):
    epsilon: float = option(0.4, "the first actor's epsilon; the last one's is its eighth power", high=1)

    def build(self, index: int, actors: int) -> Explorer:
        return EpsilonGreedy(self.epsilon ** (1 + 7 * index / max(actors - 1, 1)))


@dataclass(frozen=True, kw_only=True)
class FleetSettings(Settings):
    address: str | None = option(
        None, "HOST:PORT of a Ray cluster, or auto; none: start a private one", incidental=True
    )
    actors: int = option(2, "Ray actors, each of which takes one CPU", low=1, high=4096, fixed=True)
    envs: int = option(8, "environments of each actor", low=1, high=256, fixed=True)
    chunk_steps: int = option(32, "steps of each environment in one message", low=1, high=1024)
    warmup: int = option(5000, "steps before learning starts")
    steps_per_update: tuple[int, int] = option((4, 8), "the least and the most steps for each update", low=1)
    target_every: int = option(2000, "steps between copies of the target network", low=1)
    publish_every: int = option(50, "updates between new weights for the actors", low=1)

    def check(self) -> None:
        if self.steps_per_update[0] > self.steps_per_update[1]:
            raise InputError(f"steps_per_update is the least and then the most, not {self.steps_per_update}")

    def timing(self) -> ApexTiming:
        return ApexTiming(
            warmup=self.warmup,
            steps_per_update=self.steps_per_update,
            target_every=self.target_every,
            publish_every=self.publish_every,
        )


class Apex(Recipe):
    """Ape-X: actors on a Ray cluster, each with its own epsilon, feed one prioritized learner."""

    run = RunSettings(steps=1_000_000, threads=1)
    environment = AtariSettings(sticky=0.25, noops=0)
    network = ApexNetwork()
    loss = QLearningSettings(huber=None)
    optimizer = AdamSettings(learning_rate=5e-4, adam_eps=1.5e-4, clip_norm=10.0)
    exploration = EpsilonLadder()
    replay = ReplaySettings(capacity=400_000, n_step=5, alpha=0.6, rewards="root")
    fleet = FleetSettings()
    evaluation = EvaluationSettings()

    def check(self) -> None:
        require_order(self.settings, "envs", "capacity")

    def build(self, builder: Builder) -> ApexLoop:
        if importlib.util.find_spec("ray") is None:
            raise InputError("apex needs Ray", 'run pip install ".[ray]" in chainerdqn\'s folder')
        from chainerdqn.loops.apex.cluster import connection
        from chainerdqn.loops.apex.fleet import Fleet

        def start_fleet(assignments: list[Assignment]) -> Source:
            builder.resources.enter_context(connection(self.fleet.address, self.fleet.actors))
            fleet = Fleet(assignments)
            builder.resources.callback(fleet.close)
            return fleet

        return self.loop(builder, start_fleet)

    def loop(self, builder: Builder, start_actors: Callable[[list[Assignment]], Source]) -> ApexLoop:
        fleet, replay, (sample,) = self.fleet, self.replay, builder.streams()
        learner = self.learner(builder, sample, replay.batch_size)
        buffer = replay.build(sample, fleet.actors * fleet.envs, builder.generator("replay"))
        on_host = snapshot(learner.model).to_device("@numpy")
        assignments = [
            Assignment(
                index=index,
                explorer=builder.explorer(self.exploration.build(index, fleet.actors), fleet.envs, sample.actions),
                model=on_host,
                make_env=builder.make_env,
                envs=fleet.envs,
                chunk_steps=fleet.chunk_steps,
                rewards=replay.rewards,
                life_loss=replay.life_loss,
                gamma=replay.gamma,
                n_step=replay.n_step,
                seed=builder.seed,
                kernels=ops.kernels_enabled(),
            )
            for index in range(fleet.actors)
        ]
        updates = replay.updates(builder.learning_rate(self.optimizer))
        return ApexLoop(start_actors(assignments), buffer, learner, updates, fleet.timing())
