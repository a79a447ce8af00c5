"""Ordinary Chainer chains. Each maps a batch of observations to Q-values of shape [batch, actions]."""

from chainerdqn.networks.convnet import ConvNet
from chainerdqn.networks.layout import Layout
from chainerdqn.networks.per_goal import AgentPerGoal
from chainerdqn.networks.qnetwork import QNetwork

__all__ = ["AgentPerGoal", "ConvNet", "Layout", "QNetwork"]
