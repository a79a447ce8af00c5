"""One network for each goal, behind the interface of a single network that takes a goal."""

from collections.abc import Iterator
from typing import Any

import chainer

from chainerdqn._support.errors import InputError
from chainerdqn.networks.adapter import as_network
from chainerdqn.networks.base import Network, Noise


class AgentPerGoal(Network):
    """Network k answers where the one-hot goal is k. Goals that have no agent yet get Q-values of zero."""

    def __init__(self, *agents: chainer.Link) -> None:
        super().__init__()
        self._names = [str(index) for index in range(len(agents))]
        for name, agent in zip(self._names, agents, strict=True):
            self.add_link(name, as_network(agent))
        first = self[0]
        self.observation_shape, self.environment = first.observation_shape, first.environment
        self.goal_size = len(agents)
        self.to_device(first.device)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> Network:
        return getattr(self, self._names[index])

    def __iter__(self) -> Iterator[Network]:
        return (getattr(self, name) for name in self._names)

    def q_values(self, observations: Any, goals: Any = None, noise: Noise = None) -> chainer.Variable:
        if goals is None:
            raise InputError("this model has an agent for each goal", "call model(x, goal) with one-hot goals")
        return sum(agent.q_values(observations) * goals[:, index : index + 1] for index, agent in enumerate(self))
