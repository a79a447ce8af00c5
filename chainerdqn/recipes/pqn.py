"""Parallelised Q-learning (Gallici et al. 2024), on the network and screens of `quick`."""

from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn.agent.policy import Actor
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.base import Loop
from chainerdqn.loops.rollouts import RolloutLoop, RolloutSettings
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.builder import Builder
from chainerdqn.recipes.groups.environment import AtariSettings, ParallelSettings
from chainerdqn.recipes.groups.learning import AdamSettings, ExplorationSettings, LossSettings
from chainerdqn.recipes.groups.replay import ReturnSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings
from chainerdqn.recipes.quick import SmallNetwork


class PqnNetwork(SmallNetwork):
    def torso(self, signature: Signature, spec: EnvSpec) -> dict[str, Any]:
        """LayerNorm after every layer is what keeps it stable without a target network."""
        return super().torso(signature, spec) | {"channel_norm": True} if signature.encoding.is_image else {}


class Pqn(Recipe):
    """PQN: many environments, Q(lambda) and LayerNorm, with no replay and no target network."""

    adapts = True
    run = RunSettings(steps=2_000_000)
    environment = AtariSettings(subtract_background=True, sticky=0.25, noops=0)
    network = PqnNetwork(dueling=False)
    loss = LossSettings()
    optimizer = AdamSettings(learning_rate=2.5e-4, decay_steps=2_000_000, clip_norm=10.0)
    exploration = ExplorationSettings(random_warmup=False, epsilon_end=0.001, epsilon_steps=200_000)
    returns = ReturnSettings()
    parallel = ParallelSettings(envs=32, env_processes=None)
    rollouts = RolloutSettings()
    evaluation = EvaluationSettings(eval_every=500_000)

    def check(self) -> None:
        if (batch_size := self.rollouts.batch_size) > (size := self.parallel.envs * self.rollouts.rollout):
            cause = f"batch_size is {batch_size}, but a rollout has only {size} steps"
            raise InputError(cause, "lower it, or raise envs or rollout")

    def for_one_instance(self, is_copied: bool) -> dict[str, Any]:
        """A rollout keeps its size."""
        changes = self.parallel.for_one_instance(is_copied)
        return changes and changes | {"rollout": min(self.parallel.envs * self.rollouts.rollout, 4096)}

    def build(self, builder: Builder) -> Loop:
        learner = self.learner(builder, builder.signature, self.rollouts.batch_size)
        envs = builder.parallel_envs(self.parallel)
        exploration = self.exploration.build(warmup=envs.count * self.rollouts.rollout)
        actor = Actor(envs, builder.policy(learner, exploration, builder.signature, envs.count), self.returns.shaping())
        rate = builder.learning_rate(self.optimizer)
        return RolloutLoop(actor, learner, self.rollouts, self.returns.gamma, rate, builder.generator("rollouts"))
