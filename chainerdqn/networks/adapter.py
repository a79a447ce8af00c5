"""The one place that knows how a user's own chain is called."""

import copy
from typing import Any

import chainer
import numpy as np

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.seeds import global_seed
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.networks.base import Composed, Network, Noise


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

    def q_values(self, observations: Any, goals: Any = None, noise: Noise = None) -> chainer.Variable:
        if observations.ndim == 5 and self._takes_five_axes is None:
            self._takes_five_axes = self._accepts(observations, goals)
        return _call(self.own, self.chain_inputs(observations), goals)

    def chain_inputs(self, observations: Any) -> Any:
        if observations.ndim == 5 and not self._takes_five_axes:
            # Stacked frames and their channels share one axis, as convolutions want it.
            observations = observations.reshape(len(observations), -1, *observations.shape[3:])
        return observations if observations.dtype == np.float32 else observations.astype(np.float32)

    def _accepts(self, observations: Any, goals: Any) -> bool:
        """Tried on a copy, since a failed call may leave lazy layers with the wrong shape."""
        try:
            with global_seed(0):
                _call(copy.deepcopy(self.own), observations.astype(np.float32), goals)
        except Exception:
            return False
        return True


def _call(chain: chainer.Link, x: Any, goals: Any) -> chainer.Variable:
    with ops.routed():
        result = chain(x) if goals is None else chain(x, goals)
    # ChainerRL's Q-functions wrap their result in a DiscreteActionValue.
    return getattr(result, "q_values", result)
