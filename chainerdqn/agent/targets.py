"""Asking a target network about each transition only once."""

from collections.abc import Iterable, Iterator

import numpy as np

from chainerdqn._support.state import State, Stateful
from chainerdqn.agent.masks import NEXT_MASK, masked
from chainerdqn.networks import Network
from chainerdqn.networks.inference import predict
from chainerdqn.replay import Batch


class TargetValues(Stateful):
    """A target often outlives a pass over the memory, and the next pass meets most of the transitions again."""

    def __init__(self) -> None:
        self._by_key: dict[int, float] = {}

    def forget(self) -> None:
        self._by_key = {}

    def completed(self, target: Network, one_pass: Iterable[Batch]) -> Iterator[Batch]:
        """The batches with their Q-learning targets as returns, and no next observations."""
        earlier, self._by_key = self._by_key, {}
        for batch in one_pass:
            keys = batch.keys.tolist()
            values = np.array([earlier.get(key, np.nan) for key in keys], np.float32)
            if (new := np.isnan(values)).any():
                screens = batch.next_observations if new.all() else batch.next_observations[new]
                masks = batch.extras[NEXT_MASK][new] if NEXT_MASK in batch.extras else None
                values[new] = masked(predict(target, screens, None), masks).max(axis=1)
            self._by_key.update(zip(keys, values.tolist(), strict=True))
            yield batch._replace(returns=batch.returns + batch.discounts * values, next_observations=None)  # type: ignore[arg-type]

    def get_state(self) -> State:
        return {"by_key": [list(item) for item in self._by_key.items()]}

    def set_state(self, state: State) -> None:
        self._by_key = {int(key): float(value) for key, value in state["by_key"]}
