"""Ape-X (Horgan et al. 2018): many actors on Ray fill the replay of one learner."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chainerdqn import ops
from chainerdqn._support.errors import InputError, install_command
from chainerdqn._support.schema import Settings, option
from chainerdqn.agent.exploration import EpsilonGreedy, Explorer
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.apex.collector import Assignment
from chainerdqn.loops.apex.loop import ApexLoop, FleetSettings, Source
from chainerdqn.loops.replay import ReplayUpdates
from chainerdqn.networks.inference import snapshot
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.builder import Builder
from chainerdqn.recipes.groups.environment import AtariSettings
from chainerdqn.recipes.groups.learning import AdamSettings, QLearningSettings
from chainerdqn.recipes.groups.replay import ReplaySettings, ReturnSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings
from chainerdqn.recipes.quick import QuickNetwork


class ApexNetwork(QuickNetwork):
    def torso(self, signature: Signature, spec: EnvSpec) -> dict[str, Any]:
        """Vectors skip the convolutions."""
        return super().torso(signature, spec) if signature.dtype == "uint8" else {}


@dataclass(frozen=True, kw_only=True)
class EpsilonLadder(Settings):
    epsilon: float = option(0.4, "the first actor's epsilon; the last one's is its eighth power", high=1)

    def build(self, index: int, actors: int) -> Explorer:
        return EpsilonGreedy(self.epsilon ** (1 + 7 * index / max(actors - 1, 1)))


class Apex(Recipe):
    """Ape-X: actors on a Ray cluster, each with its own epsilon, feed one prioritized learner."""

    run = RunSettings(steps=1_000_000, threads=1)
    environment = AtariSettings(sticky=0.25, noops=0)
    network = ApexNetwork()
    loss = QLearningSettings(huber=None)
    optimizer = AdamSettings(learning_rate=5e-4, adam_eps=1.5e-4, clip_norm=10.0)
    exploration = EpsilonLadder()
    returns = ReturnSettings(rewards="root")
    replay = ReplaySettings(capacity=400_000, n_step=5, alpha=0.6)
    fleet = FleetSettings()
    evaluation = EvaluationSettings()

    def for_one_instance(self, is_copied: bool) -> dict[str, Any]:
        if is_copied:
            raise InputError("the actors of apex need environments of their own", "pass a function that makes one")
        return {"envs": 1}

    def build(self, builder: Builder) -> ApexLoop:
        if importlib.util.find_spec("ray") is None:
            raise InputError("apex needs Ray", f"run {install_command('ray')}")
        from chainerdqn.loops.apex.fleet import Fleet, connection

        def start_fleet(assignments: list[Assignment]) -> Source:
            builder.resources.enter_context(connection(self.fleet.address, self.fleet.actors))
            return builder.closing(Fleet(assignments))

        return self.loop(builder, start_fleet)

    def loop(self, builder: Builder, start_actors: Callable[[list[Assignment]], Source]) -> ApexLoop:
        fleet, replay, signature, gamma = self.fleet, self.replay, builder.signature, self.returns.gamma
        learner, envs = self.learner(builder, signature, replay.batch_size), builder.maker.lanes or fleet.envs
        buffer = replay.build(signature, gamma, fleet.actors * envs, builder.generator("replay"))
        on_host = snapshot(learner.model).to_device("@numpy")
        assignments = [
            Assignment(
                index=index,
                explorer=builder.explorer(self.exploration.build(index, fleet.actors), envs, index),
                model=on_host,
                maker=builder.maker,
                signature=signature,
                envs=envs,
                chunk_steps=fleet.chunk_steps,
                shaping=self.returns.shaping(),
                gamma=gamma,
                n_step=replay.n_step,
                seed=builder.seed,
                kernels=ops.kernels_enabled(),
            )
            for index in range(fleet.actors)
        ]
        updates = ReplayUpdates(replay.batch_size, replay.betas(), builder.learning_rate(self.optimizer))
        return ApexLoop(start_actors(assignments), buffer, learner, updates, fleet)
