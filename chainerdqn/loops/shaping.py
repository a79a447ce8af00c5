"""Updates for an environment of which nothing is known: in any units, and perhaps with rare rewards."""

import math
from dataclasses import dataclass

import numpy as np

from chainerdqn._support.schema import Settings, option
from chainerdqn._support.state import State, Stateful
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.schedules import SHORTEST, Linear, Schedule
from chainerdqn.loops.replay import ReplayUpdates
from chainerdqn.networks.torsos import Standardizer, standardization
from chainerdqn.replay import Batch, ReplayBuffer

# So many observations are fitted to, or fewer if they are large.
_FITTED_TO, _MOST_VALUES = 2048, 2**24
CELLS = 2**16
# Each observation falls into a cell of a grid along four random directions. The strides fold that grid into a table.
_STRIDES = np.array([1, 17, 293, 4999])
_CELLS_PER_DEVIATION = 2


@dataclass(frozen=True, kw_only=True)
class ShapingSettings(Settings):
    reward_scale: float = option(
        0.2, "multiplies the rewards that are learnt from, and so the Q-values", low=1e-30, high=1e30, fixed=True
    )
    novelty: float = option(1.0, "the bonus, beside scaled rewards, for reaching something new", high=1e6)
    novelty_steps: int = option(50_000, "steps until that bonus is 0", scales_down_to=SHORTEST)


class Novelty(Stateful):
    """A bonus for seldom seen observations, from counts of their hashes (after Tang et al. 2017).

    It counts what is learnt from, not what is played, so an old transition earns the bonus that is due today.
    """

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self._directions = rng.standard_normal((size, len(_STRIDES)), np.float32)
        self._counts = np.zeros(CELLS, np.float32)

    def fit(self, observations: np.ndarray) -> None:
        """Sizes the grid to the spread of these observations."""
        rows = observations.reshape(len(observations), -1)
        self._directions *= standardization(rows)[1][:, None]
        spread = (rows @ self._directions).std(axis=0)
        self._directions *= _CELLS_PER_DEVIATION / np.where(spread > 1e-3, spread, 1)

    def visit(self, observations: np.ndarray, weight: float) -> np.ndarray:
        """Counts each observation as `weight` visits. Returns its bonus, which starts near 1 and falls towards 0."""
        with np.errstate(all="ignore"):
            places = np.floor(observations.reshape(len(observations), -1) @ self._directions).astype(np.int64)
        cells = (places @ _STRIDES) % CELLS
        np.add.at(self._counts, cells, np.float32(weight))
        return 1 / np.sqrt(1 + self._counts[cells])

    def get_state(self) -> State:
        return {"directions": self._directions, "counts": self._counts}

    def set_state(self, state: State) -> None:
        self._directions[:], self._counts[:] = state["directions"], state["counts"]


class ShapedUpdates(ReplayUpdates):
    """Scales the returns, and adds a fading bonus for the novelty of where they lead.

    The first update also fits the network's standardizer and the novelty's grid to what the warm-up saw.
    """

    def __init__(
        self,
        batch_size: int,
        beta: Schedule,
        learning_rate: Schedule | None,
        settings: ShapingSettings,
        novelty: Novelty,
        update_every: int,
    ) -> None:
        super().__init__(batch_size, beta, learning_rate)
        self.novelty, self.is_fitted, self._reward_scale = novelty, False, np.float32(settings.reward_scale)
        self._bonus = Linear(settings.novelty, 0.0, settings.novelty_steps)
        # A step is drawn many times, and all of those make one visit.
        self._visit = update_every / batch_size

    def draw(self, learner: Learner, buffer: ReplayBuffer, step: int) -> Batch:
        bonus = self._bonus(step)
        if not self.is_fitted:
            self._fit(learner, buffer)
        # A GPU's learner may draw only the names of frames, and the novelty needs the frames.
        batch = buffer.sample(self._batch_size, self._beta(step)) if bonus else super().draw(learner, buffer, step)
        returns = batch.returns * self._reward_scale
        if bonus:
            returns += bonus * self.novelty.visit(batch.next_observations, self._visit)
        return batch._replace(returns=returns)

    def _fit(self, learner: Learner, buffer: ReplayBuffer) -> None:
        size = max(2, min(_FITTED_TO, _MOST_VALUES // (buffer.stack * math.prod(buffer.frame_shape))))
        observations = buffer.sample(size).next_observations.astype(np.float32)
        self.novelty.fit(observations)
        for link in learner.model.links():
            if isinstance(link, Standardizer):
                link.fit(observations)
                learner.copy_target()
        self.is_fitted = True

    def get_state(self) -> State:
        return super().get_state() | {"novelty": self.novelty.get_state(), "is_fitted": self.is_fitted}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.novelty.set_state(state["novelty"])
        self.is_fitted = bool(state["is_fitted"])
