"""A model playing whole games: the part that evaluation and playback share."""

import dataclasses
import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import chainer
import gymnasium
import numpy as np

from chainerdqn._support.errors import InputError, first_line
from chainerdqn._support.schema import Rule, convert
from chainerdqn._support.seeds import generator
from chainerdqn.agent.actor import Actor
from chainerdqn.envs.spec import EnvMaker, EnvSpec, OwnEnv
from chainerdqn.envs.stream import Episode, Stream
from chainerdqn.models import SHIPPED_AGENT, load_model
from chainerdqn.models.foreign import ORIGINAL_ENVIRONMENT
from chainerdqn.networks import AgentPerGoal, ConvNet, QNetwork
from chainerdqn.ops.devices import working_on

# For environments that have no time limit of their own.
LONGEST_GAME = 100_000

# Changes to a model's own Atari protocol, and the epsilon that goes with them.
PROTOCOLS: dict[str, tuple[dict[str, Any], float]] = {
    "sticky": ({"sticky": 0.25, "noops": 0, "max_steps": 27_000}, 0.001),  # Machado et al. 2018
    "nature": ({"sticky": 0.0, "noops": 30, "max_steps": 4_500}, 0.05),  # Mnih et al. 2015
}


class Move(NamedTuple):
    """The moment before an action. The last move of a game is yielded again, with `episode`, once it is made."""

    values: np.ndarray
    action: int
    score: float
    steps: int
    episode: Episode | None = None


def as_model(model: Any, device: str) -> Any:
    if model is None:
        return load_model(SHIPPED_AGENT, device)
    if isinstance(model, chainer.Link):
        return model
    if isinstance(model, str | os.PathLike):
        return load_model(model, device)
    raise InputError(f"model must be a chainer.Chain or a path, not {type(model).__name__}")


def env_maker(model: Any, env: str | OwnEnv | None, protocol: str | None, epsilon: float | None) -> EnvMaker:
    """The environment that the model was made for, with the caller's changes."""
    spec = getattr(model, "environment", ORIGINAL_ENVIRONMENT if isinstance(model, ConvNet) else EnvSpec())
    if env is not None:
        spec = spec.for_env(env)
    elif spec.id is None:
        raise InputError("the model does not say which environment it is for; name one with --env (env= in Python)")
    elif ":" in spec.id:
        raise InputError(f"the model is for {spec.id!r}, which imports a module; if you trust it, pass that as --env")
    if protocol is not None:
        if protocol not in PROTOCOLS or not spec.game:
            raise InputError("protocol is for Atari games, and is one of " + ", ".join(PROTOCOLS))
        changes, usual_epsilon = PROTOCOLS[protocol]
        spec = dataclasses.replace(spec, atari=dataclasses.replace(spec.atari, **changes), epsilon=usual_epsilon)
    if epsilon is not None:
        spec = dataclasses.replace(spec, epsilon=convert("epsilon", epsilon, float, Rule(high=1)))
    return EnvMaker(spec, None if isinstance(env, str) else env)


def check_fit(model: Any, stream: Stream, name: str) -> None:
    """Try the model on one observation. This also gives lazy layers their weights."""
    network = model[0] if isinstance(model, AgentPerGoal) else model
    remedy = "choose the environment that it was made for with --env"
    expected = network.layout.observation if isinstance(network, QNetwork) else stream.observation_shape
    if isinstance(network, ConvNet):
        expected = (3, *network.screen)
    if expected != stream.observation_shape:
        raise InputError(
            f"the model takes observations of shape {expected}, but {name} gives {stream.observation_shape}; {remedy}"
        )
    try:
        with working_on(model.device):
            shape = Actor(model, np.random.default_rng(0)).values([stream]).shape
    except InputError:
        raise
    except Exception as error:
        given = f"a float32 batch of shape {(1, *stream.observation_shape)}"
        raise InputError(f"the model fails on {given} ({first_line(error)}); make it take that") from error
    if len(shape) != 2 or shape[0] != 1:
        raise InputError(f"the model gives shape {shape} for a batch of one; make it give [batch, actions]")
    if shape[1] != stream.actions:
        raise InputError(f"the model is for a game with {shape[1]} actions, but {name} has {stream.actions}; {remedy}")


class _Game(Stream):
    """A stream that stays on its last screen."""

    def step(self, action: int) -> Any:
        return self._apply(action)


def play_game(model: Any, env: gymnasium.Env, spec: EnvSpec, seed: int, number: int) -> Iterator[Move]:
    """Game `number` depends on the seed and its number alone, not on the games before it."""
    game = _Game(env, spec.stack, generator(seed, "game", number))
    if number == 0:
        check_fit(model, game, spec.id or "the environment")
    actor = Actor(model, generator(seed, "player", number))
    for length in itertools.count(1):
        with working_on(model.device):
            values = actor.values([game])
        move = Move(values[0], actor.act([game], spec.epsilon, values)[0], game.score, game.length)
        yield move
        episode = game.step(move.action).episode
        if episode or length == max(LONGEST_GAME, spec.atari.max_steps, spec.max_steps or 0):
            yield move._replace(score=game.score, steps=length, episode=episode or Episode(game.score, length, 0))
            return
