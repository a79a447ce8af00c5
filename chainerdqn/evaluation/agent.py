"""A trained model in the user's own loop."""

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any

import chainer
import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from chainerdqn._support.errors import InputError
from chainerdqn.agent.losses import masked
from chainerdqn.envs.maker import make_env
from chainerdqn.envs.wrappers import preprocessed
from chainerdqn.evaluation.episodes import ModelSource, named_spec, open_network, spec_of
from chainerdqn.networks import Network
from chainerdqn.networks.inference import predict
from chainerdqn.ops.devices import working_on

_USE_OURS = "take observations from agent.make_env() or agent.wrap(env)"


def load_agent(path: ModelSource = None, device: str = "cpu", *, env: str | None = None) -> "Agent":
    """The agent in a model file or a run folder; with no path, the one that is shipped.

    For a class of your own, pass the chain that `load_model(path, into=...)` returns. `env` names the environment
    for `make_env`, where the file names none or you want another.
    """
    return Agent(open_network(path, device), env)


class Agent:
    """A model together with the preprocessing that it was trained on."""

    def __init__(self, network: Network, env: str | None = None) -> None:
        self._network, self._env_id = network, env
        self._spec = spec_of(network) if env is None else named_spec(network, env)
        # Screens with their background have the right shape, so only a look at one can tell.
        self._doubts_screens = self._spec.subtracts_background

    @property
    def model(self) -> chainer.Link:
        return self._network.chain

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env:
        """The environment that the model was trained in. `render_mode` is None, "rgb_array" or "human"."""
        if render_mode not in (None, "rgb_array", "human"):
            raise InputError(f"unknown render_mode {render_mode!r:.40}", 'use None, "rgb_array" or "human"')
        env = make_env(named_spec(self._network, self._env_id), render=render_mode is not None)
        return self.wrap(gymnasium.wrappers.HumanRendering(env) if render_mode == "human" else env)

    def wrap(self, env: gymnasium.Env) -> gymnasium.Env:
        """Your own environment with the model's preprocessing. Make an Atari game with `frameskip=1`."""
        self._doubts_screens = False
        wrapped: Any = preprocessed(env, self._spec)
        if (ours := getattr(self._network.layout, "actions", None)) not in (None, theirs := wrapped.action_space.n):
            raise InputError(f"the agent has {ours} actions, but the environment has {theirs}", "use its own game")
        return wrapped

    def q_values(self, observation: Any) -> np.ndarray:
        """The value of each action, for one observation of an environment from `make_env` or `wrap`."""
        goal = None
        if isinstance(observation, Mapping) and observation.keys() == {"observation", "goal"}:
            observation, goal = observation["observation"], np.asarray(observation["goal"], np.float32).reshape(1, -1)
        frames = self._checked(observation)
        with working_on(self._network.device):
            return predict(self._network, frames[None], goal)[0]

    def act(self, observation: Any, mask: ArrayLike | None = None) -> int:
        """The best action, or the best of those for which `mask` is true."""
        values = self.q_values(observation)
        if mask is None:
            return int(values.argmax())
        allowed = np.asarray(mask)
        if allowed.shape != values.shape or not allowed.any():
            raise InputError(f"mask must have one flag for each of the {len(values)} actions, and allow at least one")
        if not ((allowed == 0) | (allowed == 1)).all():
            raise InputError("mask holds other values than flags", "give true or 1 for each action that is allowed")
        return int(masked(values, allowed.astype(bool)).argmax())

    def _checked(self, observation: Any) -> np.ndarray:
        try:
            frames = np.asarray(observation)
            frames = frames if frames.dtype == np.uint8 else frames.astype(np.float32)
        except (TypeError, ValueError):
            raise InputError(f"the observation is a {type(observation).__name__}, not an array", _USE_OURS) from None
        expected = self._network.observation_shape
        if expected not in (None, frames.shape):
            raise InputError(f"the agent takes one observation of shape {expected}, not {frames.shape}", _USE_OURS)
        if frames.dtype != np.uint8:
            if not np.isfinite(frames).all():
                raise InputError("the observation is not finite", "mend the environment")
            if self._spec.game and not self._spec.shows_ram and 0 < frames.max() <= 1:
                warnings.warn(f"this agent takes pixels from 0 to 255, and will play badly; {_USE_OURS}", stacklevel=3)
        if self._doubts_screens:
            self._doubts_screens = False
            if self._shows_background(frames):
                message = f"this agent learnt from screens without their background, and will play badly; {_USE_OURS}"
                warnings.warn(message, stacklevel=3)
        return frames

    def _shows_background(self, frames: np.ndarray) -> bool:
        with contextlib.closing(self._spec.make_game()) as game:
            return bool(game.screen.without_background(frames).mean() < frames.mean() / 2)
