"""Ape-X (Horgan et al. 2018): many actors on Ray fill the replay of one learner."""

import importlib.util
from dataclasses import dataclass
from typing import Any

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.distributed.collector import Assignment
from chainerdqn.distributed.loop import ApexLoop, ApexTiming
from chainerdqn.envs.stream import Stream
from chainerdqn.loops.recording import Rewards
from chainerdqn.networks.inference import snapshot
from chainerdqn.recipes.learning import GameSettings, LearningRecipe
from chainerdqn.recipes.parts import Parts
from chainerdqn.recipes.quick import quick_body


@dataclass(frozen=True, kw_only=True)
class Apex(LearningRecipe, GameSettings):
    """Ape-X: actors on a Ray cluster, each with its own epsilon, feed one prioritized learner."""

    default_length = ("steps", 1_000_000)

    threads: int | None = 1
    learning_rate: float = 5e-4
    adam_eps: float = 1.5e-4
    capacity: int = 400_000
    warmup: int = 5000
    target_every: int = 2000
    n_step: int = 5
    huber: float | None = None
    clip_norm: float | None = 10.0
    alpha: float = 0.6
    rewards: Rewards = "root"
    sticky: float = 0.25
    noops: int = 0
    envs: int = option(8, "environments of each actor", low=1, high=256)
    actors: int = option(2, "Ray actors, each of which takes one CPU", low=1, high=4096)
    address: str | None = option(None, "HOST:PORT of a Ray cluster, or auto; none: start a private one")
    epsilon: float = option(0.4, "the first actor's epsilon; the last one's is its eighth power", high=1)
    steps_per_update: tuple[int, int] = option((4, 8), "the least and the most steps for each update", low=1)
    chunk_steps: int = option(32, "steps of each environment in one message", low=1, high=1024)
    publish_every: int = option(50, "updates between new weights for the actors", low=1)
    channels: tuple[int, int] = option((16, 32), "pixels: the channels of the two convolutions", low=1, high=4096)
    hidden: tuple[int, ...] = option((256,), "the units of each hidden layer", low=1)

    def check(self) -> None:
        super().check()
        if self.steps_per_update[0] > self.steps_per_update[1]:
            raise InputError(f"steps_per_update is the least and then the most, not {self.steps_per_update}")

    def layout(self, stream: Stream) -> dict[str, Any]:
        body = quick_body(self.channels, self.environment()) if stream.dtype == "uint8" else {}
        return {**body, "hidden": self.hidden, "layer_norm": True}

    def assignment(self, parts: Parts, model: Any, index: int) -> Assignment:
        return Assignment(
            index=index,
            epsilon=self.epsilon ** (1 + 7 * index / max(self.actors - 1, 1)),
            model=model,
            make_env=parts.make_env,
            envs=self.envs,
            chunk_steps=self.chunk_steps,
            rewards=self.rewards,
            life_loss=self.life_loss,
            gamma=self.gamma,
            n_step=self.n_step,
            seed=self.seed,
            kernels=ops.kernels_enabled(),
        )

    def build(self, parts: Parts) -> ApexLoop:
        if importlib.util.find_spec("ray") is None:
            raise InputError('apex needs Ray; run pip install ".[ray]" in chainerdqn\'s folder')
        from chainerdqn.distributed.cluster import connection
        from chainerdqn.distributed.fleet import Fleet

        (sample,) = parts.streams()
        learner, buffer = self.learner(parts, sample), self.buffer(parts, sample, self.actors * self.envs)
        on_host = snapshot(learner.model).to_device("@numpy")
        parts.resources.enter_context(connection(self.address, self.actors))
        fleet = Fleet(
            [self.assignment(parts, on_host, index) for index in range(self.actors)], self.address is not None
        )
        parts.resources.callback(fleet.close)
        return ApexLoop(fleet, buffer, learner, self.updates(), self.timing())

    def timing(self) -> ApexTiming:
        return ApexTiming(
            warmup=self.warmup,
            steps_per_update=self.steps_per_update,
            target_every=self.target_every,
            publish_every=self.publish_every,
        )
