"""One set of settings for many tasks. fitting.py chooses those that depend on the task."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.agent.objectives import Conservative, Objective
from chainerdqn.agent.rewards import Rewards
from chainerdqn.agent.schedules import Linear
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.adaptive import AdaptiveSettings, AdaptiveUpdates
from chainerdqn.loops.novelty import Novelty
from chainerdqn.loops.offline import Demonstrations, DemonstrationSettings, Logged
from chainerdqn.loops.recurrent import MemorySettings, RecurrentUpdates
from chainerdqn.loops.replay import ReplayUpdates, TimingSettings
from chainerdqn.networks import Network, QNetwork, RecurrentNetwork
from chainerdqn.networks.base import state_size_of
from chainerdqn.networks.recurrent import RecurrentLayout
from chainerdqn.recipes.base import DqnRecipe
from chainerdqn.recipes.builder import Builder, UserObjects
from chainerdqn.recipes.groups.environment import ParallelSettings, StackSettings, TimeLimitSettings
from chainerdqn.recipes.groups.learning import AdamSettings, ExplorationSettings, MunchausenLoss
from chainerdqn.recipes.groups.network import QuantileSettings, layout_for
from chainerdqn.recipes.groups.replay import ReplaySettings, ReturnSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings
from chainerdqn.replay import ReplayBuffer


@dataclass(frozen=True, kw_only=True)
class GeneralEnv(StackSettings, TimeLimitSettings):
    """Any environment, with a time limit and stacked frames if they are asked for."""


@dataclass(frozen=True, kw_only=True)
class GeneralNetwork(QuantileSettings):
    standardize: bool = option(True, "shift and scale the inputs by what the run has seen of them", fixed=True)
    input_knee: int = option(
        3,
        "inputs count by their logarithm beyond so many deviations; 0: never, and they keep the warm-up's units",
        high=1000,
        fixed=True,
        formerly=0,
    )
    differences: bool = option(
        False, "stacked vectors: see the older ones as changes from step to step", fixed=True, formerly=False
    )
    channels: tuple[int, ...] | None = option(
        None, "images: the channels of each convolution; none: dense layers alone", low=1, high=4096, fixed=True
    )
    hidden: tuple[int, ...] = option((128, 128), "the units of each hidden layer", low=1, fixed=True)

    def build(self, signature: Signature, spec: EnvSpec, rng: np.random.Generator) -> Network:
        """Its convolutions take images of any type as they are."""
        convolutions, side = [], min(signature.frame_shape[-2:])
        for channels in self.channels or ():
            # Windows that do not overlap shrink a large image cheaply.
            kernel, stride = (4, 4) if side >= 32 else (3, 3) if side >= 16 else (3 if side > 4 else 2, 1)
            convolutions.append((channels, kernel, stride, 0))
            side = (side - kernel) // stride + 1
        scale = 1 / 255 if signature.dtype == np.uint8 and not self.standardize else 1.0
        # A few sprites on black are faint: at the usual scale, the biases' jitter would drown them.
        scale *= 255 / 16 if spec.subtracts_background and not self.standardize else 1
        torso = {"scale": scale, "standardize": self.standardize, "convolutions": tuple(convolutions)}
        torso["input_knee"] = self.input_knee * self.standardize
        torso["differences"] = self.differences and self.standardize and signature.stack > 1 and not convolutions
        layout = layout_for(
            signature, **self.layers(), **torso, hidden=self.hidden, layer_norm=True, levels=signature.heads.runs
        )
        if not signature.memory:
            return QNetwork(layout, rng)
        recurrent = RecurrentLayout(**vars(layout), memory=signature.memory, previous=signature.previous_size)
        return RecurrentNetwork(recurrent, rng)


class General(DqnRecipe):
    """For any environment. Leave the recipe out, and its settings are fitted to the one that you name."""

    adapts = follows_units = True
    run = RunSettings(steps=80_000, threads=1)
    environment = GeneralEnv(env="CartPole-v1", stack=1, levels=33)
    network = GeneralNetwork()
    loss = MunchausenLoss(double=False, huber=None)
    optimizer = AdamSettings(learning_rate=1e-3, final_learning_rate=1e-5, decay_steps=80_000, clip_norm=10.0)
    exploration = ExplorationSettings(epsilon_end=0.01, epsilon_steps=8000, detours=0.01)
    adaptive = AdaptiveSettings()
    recurrence = MemorySettings()
    imitation = DemonstrationSettings()
    returns = ReturnSettings(gamma=0.995, rewards="raw")
    replay = ReplaySettings(capacity=100_000, batch_size=128, n_step=8, beta_steps=80_000)
    parallel = ParallelSettings(envs=16)
    timing = TimingSettings(warmup=2000, update_every=8, target_every=200)
    evaluation = EvaluationSettings(eval_every=20_000, eval_epsilon=0.0)

    def check(self) -> None:
        if self.imitation.demonstrations and (self.recurrence.memory or self.replay.alpha):
            raise InputError("demonstrations go neither with --memory nor with --alpha", "leave one of the two out")
        if not self.recurrence.memory:
            return
        obstacles = {"--double": self.loss.double, "quantiles": self.network.quantiles or self.network.implicit}
        for obstacle, stands in (obstacles | {"--trace-decay none": self.adaptive.trace_decay is None}).items():
            if stands:
                raise InputError(f"memory cannot be learnt with {obstacle}", "leave one of the two out")
        if (size := self.replay.batch_size) % (length := self.recurrence.sequence):
            cause = f"with memory, a batch holds whole sequences, but batch_size is {size:,} and sequence is {length:,}"
            raise InputError(cause, "make the first a multiple of the second")

    def signature(self, plain: Signature, own: UserObjects) -> Signature:
        size = self.recurrence.state_size * self.recurrence.memory
        if own.model is not None and bool(size) != bool(size := state_size_of(own.model)):
            cause = "the model remembers, but memory is off" if size else "memory needs a model that carries a state"
            remedy = "give it a state_size, and let forward(x, previous, state) return the Q-values and the next state"
            raise InputError(cause, "leave that setting out" if size else remedy)
        if size and own.loss is not None:
            raise InputError("memory cannot be learnt with a loss of your own", "leave one of the two out")
        if plain.has_players and (size or plain.stack > 1):
            raise InputError("one network plays both sides, so it cannot remember", "leave out --memory and --stack")
        if plain.has_players and self._summed_steps > 1:
            raise InputError("plain returns would add up both players' rewards", "leave out --trace-decay none")
        return dataclasses.replace(plain, memory=size)

    def buffer(self, signature: Signature, envs: int, rng: np.random.Generator) -> ReplayBuffer:
        return dataclasses.replace(self.replay, n_step=self._summed_steps).build(
            signature, self.returns.gamma, envs, rng
        )

    @property
    def _summed_steps(self) -> int:
        """Corrected returns are summed from single steps."""
        return self.replay.n_step if self.adaptive.trace_decay is None else 1

    def objective(self) -> Objective:
        if self.imitation.demonstrations:
            return Conservative(self.loss.double, self.loss.huber, munchausen=self.loss.munchausen)
        return super().objective()

    def updates(self, builder: Builder, signature: Signature) -> ReplayUpdates:
        returns, shown = self.returns, None
        if builder.log:
            steps = logged(builder, returns.gamma, returns.rewards, self._summed_steps, holds_out=False)
            shown = Demonstrations(steps, self.imitation.imitation_steps)
        length = self.recurrence.sequence if signature.memory else self.replay.n_step
        # To a network that remembers, or to another player, the same observation is not the same state.
        watches_idling = not (signature.memory or signature.has_players)
        parts = self.adaptive, self.timing, self.replay, length, self.optimizer
        return adaptive_updates(builder, signature, *parts, demonstrations=shown, watches_idling=watches_idling)


def adaptive_updates(
    builder: Builder,
    signature: Signature,
    settings: AdaptiveSettings,
    timing: TimingSettings,
    replay: ReplaySettings,
    length: int,
    optimizer: AdamSettings,
    **options: Any,
) -> AdaptiveUpdates:
    rate = builder.learning_rate(optimizer)
    if rate is None and builder.own.optimizer is None:
        rate = Linear(optimizer.learning_rate, optimizer.learning_rate, 0)
    novelty = Novelty(math.prod(signature.observation_shape), builder.generator("novelty"))
    parts = settings, timing, length, signature.heads, novelty, builder.generator("draws")
    kind = RecurrentUpdates if signature.memory else AdaptiveUpdates
    return kind(replay.batch_size, replay.betas(), rate, *parts, **options)


def logged(builder: Builder, gamma: float, rewards: Rewards, n_step: int, holds_out: bool) -> Logged:
    """The builder's log in replays. Only images are worth compressing."""
    assert builder.log
    signature, rng = builder.signature, builder.generator("log")

    def make(steps: int) -> ReplayBuffer:
        settings = ReplaySettings(capacity=max(steps, n_step), n_step=n_step, compress=signature.encoding.is_image)
        return settings.build(signature, gamma, 1, rng)

    return Logged(builder.log, signature, rewards, make, holds_out)
