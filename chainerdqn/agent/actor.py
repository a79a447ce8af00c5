"""Choosing actions for streams."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from chainerdqn._support.state import State, Stateful
from chainerdqn.agent.detours import Detours
from chainerdqn.agent.exploration import Explorer
from chainerdqn.agent.masks import masked, redraw_forbidden
from chainerdqn.envs.batch import Stream
from chainerdqn.networks import Network
from chainerdqn.networks.inference import predict


class Actor(Stateful):
    saved = ("_generator",)

    def __init__(
        self,
        model: Network,
        rng: np.random.Generator,
        explorer: Explorer,
        *,
        predictor: Callable[..., np.ndarray] | None = None,
        noisy: bool = False,
        detours: Detours | None = None,
        random_steps: int = 0,
    ) -> None:
        """`predictor` is the `predict` of the model's learner, if it has one. The first `random_steps` are random."""
        self.explorer, self.predict = explorer, predictor or functools.partial(predict, model)
        self._generator, self._noisy, self._detours, self._random_steps = rng, noisy, detours, random_steps

    def values(self, streams: Sequence[Stream]) -> np.ndarray:
        """Forbidden actions have the value minus infinity."""
        frames = np.array([frame for stream in streams for frame in stream.frames])
        observations = frames.reshape(len(streams), *streams[0].observation_shape)
        goals = np.array([stream.goal for stream in streams]) if streams[0].goal_size else None
        return masked(self.predict(observations, goals, self._generator if self._noisy else None), _masks(streams))

    def act(self, streams: Sequence[Stream], step: int, values: np.ndarray | None = None) -> list[int]:
        """An action for each stream. Pass `values` if they are known already."""
        shape, rng = (len(streams), streams[0].actions), self._generator
        if step < self._random_steps:
            chosen = rng.integers(shape[1], size=shape[0])
        else:
            chosen = self.explorer.choose(lambda: self.values(streams) if values is None else values, shape, step, rng)
            chosen = self._detours.apply(chosen, rng) if self._detours else chosen
        masks = _masks(streams)
        return (chosen if masks is None else redraw_forbidden(chosen, masks, rng)).tolist()

    def get_state(self) -> State:
        return super().get_state() | ({"detours": self._detours.get_state()} if self._detours else {})

    def set_state(self, state: State) -> None:
        super().set_state(state)
        if self._detours and "detours" in state:  # a resume may switch them on
            self._detours.set_state(state["detours"])


def _masks(streams: Sequence[Stream]) -> np.ndarray | None:
    return None if streams[0].mask is None else np.array([stream.mask for stream in streams])
