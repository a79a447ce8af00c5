"""Acting and learning. These parts are public: pass them to `train`, build on them, or write a loop with them."""

from chainerdqn._support.bootstrap import require_chainer

require_chainer()

from chainerdqn.agent.exploration import Boltzmann, EpsilonGreedy  # noqa: E402
from chainerdqn.agent.learner import Learner  # noqa: E402
from chainerdqn.agent.objectives import CategoricalQLearning, QLearning  # noqa: E402
from chainerdqn.agent.schedules import Exponential, Linear, Tanh  # noqa: E402

__all__ = [
    "Boltzmann",
    "CategoricalQLearning",
    "EpsilonGreedy",
    "Exponential",
    "Learner",
    "Linear",
    "QLearning",
    "Tanh",
]
