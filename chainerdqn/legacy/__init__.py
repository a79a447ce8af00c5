"""The classes of the original MsPacman program, on the compiled kernels and the frame store."""

from chainerdqn._support.bootstrap import require_chainer

require_chainer()

from chainerdqn.legacy.dqn import DQN, Agent, EpsilonGreedy, Strategy  # noqa: E402
from chainerdqn.networks import ConvNet  # noqa: E402

__all__ = ["DQN", "Agent", "ConvNet", "EpsilonGreedy", "Strategy"]
