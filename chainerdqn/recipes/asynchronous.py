"""Asynchronous one-step Q-learning."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.agent.actor import Actor
from chainerdqn.agent.objectives import QLearning
from chainerdqn.agent.schedules import Linear
from chainerdqn.envs.atari import GYM_V0
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.asynchronous import AsyncLoop, AsyncTiming, Worker
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.parts import Parts

# Mnih et al. 2016, section 8.
FINAL_EPSILONS, THEIR_CHANCES = (0.1, 0.01, 0.5), (0.4, 0.3, 0.3)


@dataclass(frozen=True, kw_only=True)
class Async(Recipe):
    """Asynchronous one-step Q-learning: actor-learner threads on one network, with no replay."""

    default_length = ("steps", 80_000_000)

    env: str | None = "Breakout"
    threads: int | None = 1
    eval_every: int = 100_000
    actors: int = option(8, "actor-learner threads", low=1, high=256, alias="num_concurrent")
    round_robin: bool = option(False, "take turns in one thread, so that a seed gives the same run")
    update_every: int = option(32, "an actor's steps between its updates", 1, 4096, "network_update_frequency")
    target_every: int = option(10_000, "steps between copies of the target", 1, alias="target_network_update_frequency")
    epsilon_steps: int = option(
        1_000_000, "an actor's own steps until its final epsilon", alias="anneal_epsilon_timesteps"
    )
    stack: int = option(4, "frames in each observation", low=1, high=64, alias="agent_history_length")
    width: int = option(84, "Atari: the width of a frame", low=8, high=160, alias="resized_width")
    height: int = option(84, "Atari: the height of a frame", low=8, high=160, alias="resized_height")
    show_training: bool = option(False, "show the actors' screens in a window")

    @property
    def shows_training(self) -> bool:
        return self.show_training

    def environment(self) -> EnvSpec:
        atari = dataclasses.replace(GYM_V0, screen="grey", size=(self.height, self.width), three_paddle_actions=True)
        return EnvSpec(id=self.env, stack=self.stack, atari=atari, epsilon=self.eval_epsilon)

    def build(self, parts: Parts) -> AsyncLoop:
        streams = parts.streams(self.actors, render=self.show_training)
        first = streams[0]
        parts.require_pixels(first)
        if first.goal_size:
            raise InputError("async takes no goals; use the recipe dueling")

        def network(rng: np.random.Generator) -> QNetwork:
            shape = {"scale": 1 / 255, "convolutions": ((16, 8, 4, 2), (32, 4, 2, 2)), "hidden": (256,)}
            return QNetwork(
                Layout.from_mapping({"observation": first.observation_shape, "actions": first.actions, **shape}), rng
            )

        model = parts.network(first, network)
        learner = parts.learner(model, ops.Adam(self.learning_rate), QLearning(), first, self.update_every)
        finals = parts.generator("final epsilons").choice(FINAL_EPSILONS, self.actors, p=THEIR_CHANCES).tolist()
        workers = [
            Worker(
                stream,
                Actor(model, parts.generator("actor", index), predictor=learner.predict),
                Linear(1.0, finals[index], self.epsilon_steps),
                self.gamma,
            )
            for index, stream in enumerate(streams)
        ]
        steps_between_pauses = self.actors * (4 if self.show_training else 64)
        timing = AsyncTiming(self.update_every, self.target_every, self.round_robin, steps_between_pauses)
        loop = AsyncLoop(workers, learner, timing)
        parts.resources.callback(loop.close)
        return loop
