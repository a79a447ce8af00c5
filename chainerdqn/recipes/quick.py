"""Our own recipe, for the best score per minute on two CPU cores."""

import contextlib
from dataclasses import dataclass

import numpy as np

from chainerdqn._support.messages import tell
from chainerdqn._support.schema import option
from chainerdqn._support.system import usable_threads
from chainerdqn.agent.aiming import aim
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.replay import TimingSettings
from chainerdqn.networks import Network
from chainerdqn.recipes.base import DqnRecipe
from chainerdqn.recipes.groups.environment import AtariSettings, ParallelSettings
from chainerdqn.recipes.groups.learning import AdamSettings, ExplorationSettings, MunchausenLoss
from chainerdqn.recipes.groups.network import Layers, QNetworkSettings, QuantileSettings, q_network
from chainerdqn.recipes.groups.replay import ReplaySettings, ReturnSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings


@dataclass(frozen=True, kw_only=True)
class SmallNetwork(QNetworkSettings):
    channels: tuple[int, int] = option(
        (16, 32), "images: the channels of the two convolutions", low=1, high=4096, fixed=True
    )
    hidden: tuple[int, ...] = option((256,), "the units of each hidden layer", low=1, fixed=True)
    fovea: bool = option(
        False, "Atari: also see the screen from the player's place", fixed=True, atari_only=True, formerly=False
    )
    aim_steps: int = option(
        24_000,
        "Atari: steps of random play before the run, from which the fovea learns to find the player",
        high=10**6,
        most_of_run=0.06,
        atari_only=True,
        formerly=24_000,
    )

    def build(self, signature: Signature, spec: EnvSpec, rng: np.random.Generator) -> Network:
        layers = self.layers() | self.torso(signature, spec)
        return q_network(signature, spec, rng, **layers, hidden=self.hidden, layer_norm=True)

    def prepare(self, network: Network, spec: EnvSpec, rng: np.random.Generator, quiet: bool) -> None:
        if network.conv_torso.fovea is not None:
            if self.aim_steps >= 1000 and not quiet:
                tell(f"Finding the player on the screen, from {self.aim_steps:,} random steps.")
            with contextlib.closing(spec.make_game()) as game:
                aim(network.conv_torso, game, network.actions, spec.stack, self.aim_steps, rng)

    def torso(self, signature: Signature, spec: EnvSpec) -> Layers:
        return {
            # A few sprites on black are faint: at the usual scale, the biases' jitter would drown them.
            "scale": 1 / 16 if spec.subtracts_background else 1 / 255,
            # Windows that do not overlap read each pixel once.
            "convolutions": ((self.channels[0], 4, 4, 0), (self.channels[1], 3, 3, 0)),
            "fovea": (0, 1, 3, 6) if self.fovea and spec.game else (),
        }


@dataclass(frozen=True, kw_only=True)
class QuickNetwork(SmallNetwork, QuantileSettings):
    """The small network, which may learn quantiles."""


# Emulating and learning take about as long as each other, and more threads do not help so small a network.
_THREADS = max(min(usable_threads(), 8) // 2, 1)


class Quick(DqnRecipe):
    """An agent for any Atari game, in about 25 minutes on two CPU cores."""

    adapts = True
    run = RunSettings(steps=1_750_000, threads=_THREADS)
    environment = AtariSettings(subtract_background=True, background="play", sticky=0.25, noops=0)
    network = QuickNetwork(channels=(16, 16), hidden=(128, 256), fovea=True, quantiles=8)
    loss = MunchausenLoss(double=False, huber=1.0)
    optimizer = AdamSettings(
        learning_rate=3.5e-4, final_learning_rate=2e-5, decay_steps=1_750_000, adam_eps=5e-5, clip_norm=10.0
    )
    exploration = ExplorationSettings(epsilon_end=0.003, epsilon_steps=60_000, detours=0.04)
    returns = ReturnSettings(rewards="power", life_cost=1.0)
    replay = ReplaySettings(capacity=1_000_000, batch_size=48, n_step=4, alpha=0.5, beta_steps=1_750_000)
    parallel = ParallelSettings(envs=32, env_processes=None)
    timing = TimingSettings(warmup=5000, update_every=16, target_every=2000, overlap=True)
    evaluation = EvaluationSettings(eval_every=500_000)
