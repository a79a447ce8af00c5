"""The original program's agent, exploration and memory, with its names, arguments and attributes."""

import abc
from collections.abc import Iterator, Sequence
from typing import Any

import chainer
import chainer.functions as F
import numpy as np

from chainerdqn import ops
from chainerdqn._support.seeds import generator
from chainerdqn.agent.losses import q_targets
from chainerdqn.networks import ConvNet, as_network
from chainerdqn.networks.inference import inference, predict, snapshot
from chainerdqn.ops.devices import select_device, to_host, working_on
from chainerdqn.replay import Batch, ReplayBuffer


class Strategy(abc.ABC):
    """How a DQN explores. Subclass it and write both methods."""

    @abc.abstractmethod
    def get_action(self, v_act: Any, is_train: bool = True) -> Any:
        """Choose from one state's Q-values."""

    @abc.abstractmethod
    def forward_step(self, step: int) -> None:
        """Called after each pass over the memory."""


class Agent(abc.ABC):
    """Anything that chooses actions from states."""

    @abc.abstractmethod
    def get_action(self, st: Any, is_train: bool = True) -> Any:
        """The action for one state. It explores only if `is_train`."""


class EpsilonGreedy(Strategy):
    """After step `n_search`, `epsilon` falls by `decay` with each pass, down to `min`."""

    def __init__(self) -> None:
        self.epsilon, self.decay, self.min, self.n_search = 1.0, 0.001, 0.0, 1000
        # A DQN replaces this by a generator from its own seed.
        self.rng = np.random.default_rng()

    def get_action(self, v_act: Any, is_train: bool = True) -> int:
        explores = is_train and self.rng.random() < self.epsilon
        return int(self.rng.integers(len(v_act)) if explores else np.argmax(v_act))

    def forward_step(self, step: int) -> None:
        if step > self.n_search and self.epsilon > self.min:
            self.epsilon = max(self.epsilon - self.decay, self.min)


class DQN(Agent):
    """Screens are [3, 210, 160], as uint8 or float32. It runs on a GPU if one is usable, unless `device` says."""

    def __init__(
        self, strategy: Strategy, n_act: int, n_mem: int = 1000, seed: int = 0, *, device: str = "auto"
    ) -> None:
        self.n_act, self.n_mem, self.n_batch = n_act, n_mem, 100
        self.f_train, self.f_target_update = 50, 100
        self.gamma, self.step = 0.99, 0
        self.q_func = select_device(device).place(ConvNet(n_act, rng=generator(seed, "weights")))
        self.target_q_func = snapshot(self.q_func)
        self.optimizer = ops.Adam().setup(self.q_func)
        self.memory = Memory(n_mem, generator(seed, "replay"))
        self.strategy = strategy
        if isinstance(strategy, EpsilonGreedy):
            strategy.rng = generator(seed, "actor")

    def get_action(self, st: Any, is_train: bool = True) -> int:
        with working_on(self.q_func.device):
            values = predict(self.q_func, _screens(st)[None], None)
        return int(self.strategy.get_action(values[0], is_train))

    def stock_experience(self, st: Any, act: Any, r: float, st_next: Any, is_term: bool) -> None:
        """Remember one transition. A full memory forgets its oldest."""
        self.memory.append((st, act, r, st_next, is_term))

    def train(self) -> None:
        """Call once a step. Once the memory is full, it learns and copies the target when their turns come."""
        is_full = len(self.memory) >= self.n_mem
        if is_full and self.step % self.f_train == 0:
            self.experience_replay()
            self.strategy.forward_step(self.step)
        if is_full and self.step % self.f_target_update == 0:
            self.target_q_func = snapshot(self.q_func)
        self.step += 1

    def experience_replay(self) -> None:
        """Learn from the whole memory once, in shuffled batches of `n_batch`."""
        with working_on(self.q_func.device):
            for columns in self.memory.shuffled(self.n_batch):
                self.q_func.cleargrads()
                self.forward(*map(self.q_func.xp.asarray, columns)).backward()
                self.optimizer.update()

    def forward(self, st: Any, act: Any, r: Any, st_next: Any, is_term: Any) -> chainer.Variable:
        """The loss of a batch: the squared TD error, averaged over transitions and over all actions."""
        xp = self.q_func.xp
        with inference():
            next_values = as_network(self.target_q_func).q_values(xp.asarray(_screens(st_next))).array
        discounts = self.gamma * xp.logical_not(xp.asarray(is_term))
        targets = q_targets(xp.asarray(r), discounts, next_values).astype(np.float32)
        values = as_network(self.q_func).q_values(xp.asarray(_screens(st)))
        taken = F.select_item(values, xp.asarray(act).astype(np.int32))
        return F.mean_squared_error(taken, targets) / values.shape[1]


def _screens(screens: Any) -> Any:
    screens = screens if hasattr(screens, "dtype") else np.asarray(screens)
    return screens if screens.dtype == np.uint8 else screens.astype(np.float32, copy=False)


class Memory(Sequence):
    """The original's deque of (state, action, reward, next state, is terminal), over a ReplayBuffer.

    Each screen is stored once, and as bytes for as long as that loses nothing.
    """

    def __init__(self, maxlen: int, rng: np.random.Generator) -> None:
        self.maxlen, self._rng = maxlen, rng
        self.clear()

    def clear(self) -> None:
        self._buffer: ReplayBuffer | None = None
        self._last_screen: np.ndarray | None = None
        self._unpacked: list[tuple[Any, ...]] | None = None

    def __len__(self) -> int:
        return 0 if self._buffer is None else len(self._buffer)

    def __getitem__(self, index: Any) -> Any:
        if self._unpacked is None:
            rows = [row for batch in self._sweep(100, False) for row in zip(batch.keys, *_columns(batch), strict=True)]
            self._unpacked = [row[1:] for row in sorted(rows, key=lambda row: row[0])]
        return self._unpacked[index]

    def append(self, transition: tuple[Any, ...]) -> None:
        state, action, reward, following, is_terminal = transition
        state, following = _compact(state), _compact(following)
        dtype = np.result_type(state, following)
        if self._buffer is None or np.promote_types(dtype, self._buffer.dtype) != self._buffer.dtype:
            earlier = list(self)
            self.clear()
            # The agent applies its own gamma, which may change at any time.
            self._buffer = ReplayBuffer(self.maxlen, state.shape, dtype, gamma=1.0, seed=self._rng)
            for each in earlier:
                self.append(each)
        buffer = self._buffer
        if self._last_screen is None or not np.array_equal(state, self._last_screen):
            buffer.begin(state.astype(buffer.dtype, copy=False))
            self._last_screen = state
        buffer.append(int(action), float(reward), following.astype(buffer.dtype, copy=False), bool(is_terminal), False)
        self._last_screen, self._unpacked = None if is_terminal else following, None

    def shuffled(self, size: int) -> Iterator[tuple[np.ndarray, ...]]:
        """One pass in batches, each of which overwrites the one before."""
        return map(_columns, self._sweep(size, True))

    def _sweep(self, size: int, reuse: bool) -> Iterator[Batch]:
        return iter(()) if self._buffer is None else self._buffer.sweep(size, reuse=reuse)


def _columns(batch: Batch) -> tuple[np.ndarray, ...]:
    return batch.observations, batch.actions, batch.returns, batch.next_observations, batch.discounts == 0


def _compact(screen: Any) -> np.ndarray:
    screen = to_host(screen) if hasattr(screen, "get") else np.asarray(screen)
    with np.errstate(invalid="ignore"):
        small = screen.astype(np.uint8)
    return small if screen.dtype == np.uint8 or np.array_equal(small, screen) else screen.astype(np.float32)
