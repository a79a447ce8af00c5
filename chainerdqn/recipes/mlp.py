"""DQN for vector observations."""

from dataclasses import dataclass

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.replay import TimingSettings
from chainerdqn.networks import Network
from chainerdqn.recipes.base import DqnRecipe
from chainerdqn.recipes.groups.environment import ParallelSettings, TimeLimitSettings
from chainerdqn.recipes.groups.learning import AdamSettings, ExplorationSettings, QLearningSettings
from chainerdqn.recipes.groups.network import QuantileSettings, q_network
from chainerdqn.recipes.groups.replay import ReplaySettings, ReturnSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings


@dataclass(frozen=True, kw_only=True)
class MlpNetwork(QuantileSettings):
    hidden: tuple[int, ...] = option((128, 128), "the units of each hidden layer", low=1, fixed=True)

    def build(self, signature: Signature, spec: EnvSpec, rng: np.random.Generator) -> Network:
        if signature.dtype == "uint8":
            cause = f"mlp takes vectors, but {spec.id or 'the environment'} gives pixels"
            raise InputError(cause, "use the recipe quick")
        return q_network(signature, spec, rng, **self.layers(), hidden=self.hidden)


class Mlp(DqnRecipe):
    """A small DQN for vector observations, such as CartPole's."""

    run = RunSettings(steps=60_000, threads=1)
    environment = TimeLimitSettings(env="CartPole-v1")
    network = MlpNetwork()
    loss = QLearningSettings(huber=None)
    optimizer = AdamSettings(learning_rate=3e-3, final_learning_rate=1e-5, decay_steps=60_000)
    exploration = ExplorationSettings(random_warmup=False, epsilon_end=0.05, epsilon_steps=10_000)
    returns = ReturnSettings(gamma=0.995, rewards="raw")
    replay = ReplaySettings(batch_size=64, n_step=10)
    parallel = ParallelSettings()
    timing = TimingSettings(target_every=200)
    evaluation = EvaluationSettings(eval_every=10_000, eval_epsilon=0.0)
