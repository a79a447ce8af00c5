"""One network for each goal, behind the interface of a single network that takes a goal."""

from typing import Any

import chainer

from chainerdqn._support.errors import InputError


class AgentPerGoal(chainer.ChainList):
    """Link k answers where the one-hot goal is k. Goals that have no agent yet get Q-values of zero."""

    def forward(self, x: Any, goal: Any = None) -> chainer.Variable:
        if goal is None:
            raise InputError("this model has an agent for each goal; call model(x, goal) with one-hot goals")
        return sum(agent(x) * goal[:, index : index + 1] for index, agent in enumerate(self))
