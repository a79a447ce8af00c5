"""Networks that stand for others: a user's own chain, and one agent for each goal."""

import copy
from collections.abc import Iterator

import chainer
import numpy as np

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.seeds import global_seed
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.networks.base import Composed, Network, Noise
from chainerdqn.ops.dispatch import Array, Tensor


def as_network(model: chainer.Link) -> Network:
    if isinstance(model, Network):
        return model
    if not isinstance(model, chainer.Link):
        raise InputError(f"model must be an instance of a chainer.Chain, not {model!r:.80}")
    return OwnChain(model)


class OwnChain(Composed):
    """Shares the chain's parameters, under the chain's names. The chain gets float32, and goals if there are any."""

    def __init__(self, chain: chainer.Link) -> None:
        super().__init__()
        name = chain.name
        with self.init_scope():
            self.own = chain
        chain.name, self._device = name, chain.device
        self._takes_five_axes: bool | None = None

    @property
    def chain(self) -> chainer.Link:
        return self.own

    @property
    def environment(self) -> EnvSpec | None:
        """It is kept on the chain, which users pass from `load_model` or `train` to `evaluate` and `save_model`."""
        spec = getattr(self.own, "environment", None)
        return spec if isinstance(spec, EnvSpec) else None

    @environment.setter
    def environment(self, spec: EnvSpec | None) -> None:
        self.own.environment = spec

    def q_values(self, observations: Tensor, goals: Tensor | None = None, noise: Noise = None) -> chainer.Variable:
        return _call(self.own, self.chain_inputs(observations, goals), goals)

    def chain_inputs(self, observations: Array, goals: Array | None) -> Array:
        x = observations if observations.dtype == np.float32 else observations.astype(np.float32)
        if x.ndim != 5:
            return x
        # Stacked frames and their channels may share one axis, as convolutions want it.
        merged = x.reshape(len(x), -1, *x.shape[3:])
        if self._takes_five_axes is None:
            self._takes_five_axes = self._works_on_first(x, merged, goals)
        return x if self._takes_five_axes else merged

    def _works_on_first(self, first: Array, second: Array, goals: Array | None) -> bool:
        """False only if the chain fails on the first form and works on the second."""

        def attempt(x: Array) -> None:
            with global_seed(0):  # on a copy, since a failed call may leave lazy layers with the wrong shape
                _call(copy.deepcopy(self.own), x, goals)

        try:
            attempt(first)
        except MemoryError:
            raise
        except Exception:
            attempt(second)  # If this fails too, the traceback shows both failures.
            return False
        return True


def _call(chain: chainer.Link, x: Array, goals: Tensor | None) -> chainer.Variable:
    with ops.routed():
        result = chain(x) if goals is None else chain(x, goals)
    # ChainerRL's Q-functions wrap their result in a DiscreteActionValue.
    return getattr(result, "q_values", result)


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

    def q_values(self, observations: Tensor, goals: Tensor | None = None, noise: Noise = None) -> chainer.Variable:
        if goals is None:
            raise InputError("this model has an agent for each goal", "call model(x, goal) with one-hot goals")
        return sum(agent.q_values(observations) * goals[:, index : index + 1] for index, agent in enumerate(self))
