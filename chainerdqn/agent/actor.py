"""Choosing actions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainerdqn.agent.detours import Detours
from chainerdqn.agent.exploration import Explorer, epsilon_greedy
from chainerdqn.envs.stream import Stream
from chainerdqn.networks.inference import predict


class Actor:
    def __init__(
        self,
        model: Any,
        rng: np.random.Generator,
        explorer: Explorer = epsilon_greedy,
        noisy: bool = False,
        detours: Detours | None = None,
        predictor: Callable[..., np.ndarray] | None = None,
    ) -> None:
        """`predictor` is the `predict` of the model's learner, if it has one."""
        self.model, self._rng, self._explorer, self._noisy = model, rng, explorer, noisy
        self._detours, self._predict = detours, predictor or functools.partial(predict, model)

    def values(self, streams: Sequence[Stream]) -> np.ndarray:
        observations = np.array([stream.observation for stream in streams])
        goals = np.array([stream.goal for stream in streams]) if streams[0].goal_size else None
        return self._predict(observations, goals, self._rng if self._noisy else None)

    def act(self, streams: Sequence[Stream], level: float, values: np.ndarray | None = None) -> list[int]:
        """An action for each stream. Pass `values` if they are known already."""
        shape = len(streams), streams[0].actions
        chosen = self._explorer(lambda: self.values(streams) if values is None else values, shape, level, self._rng)
        return (self._detours.apply(chosen, self._rng) if self._detours else chosen).tolist()

    def act_at_random(self, streams: Sequence[Stream]) -> list[int]:
        return self._rng.integers(streams[0].actions, size=len(streams)).tolist()

    def get_state(self) -> dict[str, Any]:
        detours = {"detours": self._detours.get_state()} if self._detours else {}
        return {"generator": self._rng.bit_generator.state, **detours}

    def set_state(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["generator"]
        if self._detours and "detours" in state:
            self._detours.set_state(state["detours"])
