"""A model playing whole games: the part that evaluation and playback share."""

import dataclasses
import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import chainer
import gymnasium
import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath
from chainerdqn._support.schema import Rule, convert
from chainerdqn._support.seeds import generator
from chainerdqn.agent.actor import Actor
from chainerdqn.agent.exploration import EpsilonGreedy
from chainerdqn.agent.trials import try_network
from chainerdqn.envs.batch import Episode, Step, Stream
from chainerdqn.envs.maker import EnvMaker, OwnEnv
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.models import SHIPPED_AGENT, load_model
from chainerdqn.networks import Network, as_network
from chainerdqn.ops.devices import working_on

# A chain, the path of a file or run, or None for the shipped agent.
ModelSource: TypeAlias = chainer.Link | StrPath | None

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


def open_network(model: ModelSource, device: str) -> Network:
    if isinstance(model, chainer.Link):
        return as_network(model)
    if model is None or isinstance(model, str | os.PathLike):
        return load_model(SHIPPED_AGENT if model is None else model, device)
    raise InputError(f"model must be a chainer.Chain or a path, not {type(model).__name__}")


def spec_of(network: Network) -> EnvSpec:
    return network.environment or EnvSpec(channel_axis="auto")


def named_spec(network: Network, env: str | None) -> EnvSpec:
    """The environment that the model was made for, or the same preprocessing on the one named."""
    spec = spec_of(network)
    if env is not None:
        return spec.for_env(env).for_actions(getattr(network, "actions", None))
    if spec.id is None:
        raise InputError("the model does not say which environment it is for", "name one with --env (env= in Python)")
    if ":" in spec.id:
        raise InputError(f"the model is for {spec.id!r}, which imports a module", "if you trust it, pass that as --env")
    return spec.for_actions(getattr(network, "actions", None))


def env_maker(
    network: Network, env: str | OwnEnv | None, protocol: str | None, epsilon: float | None, env_args: Any = None
) -> EnvMaker:
    """The model's environment, with the caller's changes."""
    if env is None or isinstance(env, str):
        spec, own = named_spec(network, env).with_args(convert("env_args", env_args, dict[str, Any] | None)), None
    elif env_args:
        raise InputError("env_args are for an environment that is given by name", "pass them to your own yourself")
    else:
        spec, own = spec_of(network).for_env(env), env
    if protocol is not None:
        if protocol not in PROTOCOLS or not spec.game:
            raise InputError("protocol is for Atari games, and is one of " + ", ".join(PROTOCOLS))
        changes, usual_epsilon = PROTOCOLS[protocol]
        spec = dataclasses.replace(spec, atari=dataclasses.replace(spec.atari, **changes), epsilon=usual_epsilon)
    if epsilon is not None:
        spec = dataclasses.replace(spec, epsilon=convert("epsilon", epsilon, float, Rule(high=1)))
    return EnvMaker(spec, own)


class _Game(Stream):
    """A stream that stays on its last screen."""

    def step(self, action: int) -> Step:
        return self._apply(action)


def play_game(network: Network, env: gymnasium.Env, spec: EnvSpec, seed: int, number: int) -> Iterator[Move]:
    """Game `number` depends on the seed and its number alone, not on the games before it."""
    game = _Game(env, spec, generator(seed, "game", number))
    if number == 0:
        learnt = network.environment
        if learnt and learnt.subtracts_background and spec.id is None and not env.has_wrapper_attr("is_preprocessed"):
            remedy = "pass yours through agent.wrap, where agent = chainerdqn.load_agent(model)"
            raise InputError("the model learnt from screens without their background", remedy)
        try_network(network, game, spec.id or "the environment")
    actor = Actor(network, generator(seed, "player", number), EpsilonGreedy(spec.epsilon))
    for length in itertools.count(1):
        with working_on(network.device):
            values = actor.values([game])
        move = Move(values[0], actor.act([game], length, values)[0], game.score, game.length)
        yield move
        episode = game.step(move.action).episode
        if episode or length == max(LONGEST_GAME, spec.atari.max_steps, spec.max_steps or 0):
            yield move._replace(score=game.score, steps=length, episode=episode or Episode(game.score, length, 0))
            return
