"""The buffers that the replay benchmark compares, each filled with the same steps."""

import itertools
import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol

import gymnasium
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from chainerdqn.envs.atari.game import Atari, AtariProtocol
from chainerdqn.replay import ReplayBuffer

ALPHA, BETA = 0.6, 0.4
MAX_EPISODE_STEPS = 2000
DRAWS = 2**20  # places that the plain copy draws beforehand: more than caches hold


@dataclass(frozen=True, order=True)
class Workload:
    items: int
    frame_shape: tuple[int, ...]
    dtype: str
    stack: int = 1
    game: str = ""
    subtract_background: bool = False

    @property
    def episode_steps(self) -> int:
        return min(self.items, MAX_EPISODE_STEPS)

    @property
    def episodes(self) -> int:
        """How often the episode is added to fill a buffer."""
        return self.items // self.episode_steps + 1

    def episode(self) -> NDArray[Any]:
        """The game's frames or else random ones, enough for one episode of whole stacks."""
        if self.game:
            return _random_play(self.game, self.subtract_background, self.episode_steps, self.stack)
        shape = (self.episode_steps + self.stack, *self.frame_shape)
        return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8).astype(self.dtype)

    def stacks(self) -> NDArray[Any]:
        """An episode's observations, with the stack as last axis."""
        return self.episode() if self.stack == 1 else sliding_window_view(self.episode(), self.stack, axis=0)


@cache
def _random_play(game: str, subtract_background: bool, steps: int, stack: int) -> NDArray[np.uint8]:
    """One game after another, behind the black frames that complete the first stack."""
    env, rng = Atari(game, AtariProtocol(subtract_background=subtract_background)), np.random.default_rng(0)
    frames = np.zeros((steps + stack, *env.protocol.size), np.uint8)
    frames[stack - 1], ended = env.reset(seed=0)[0], False
    for frame in frames[stack:]:
        if ended:
            env.reset()
        frame[:], _, ended, _, _ = env.step(rng.integers(len(env.action_names)))
    return frames


class Contender(Protocol):
    def add(self) -> None:
        """Store one step."""

    def learn(self, priorities: NDArray[np.float32]) -> None:
        """Draw a batch of arrays, one item per priority, and give its items these priorities."""


class Ours:
    def __init__(self, work: Workload, compress: bool = False) -> None:
        self.buffer = ReplayBuffer(
            work.items, work.frame_shape, work.dtype, work.stack, alpha=ALPHA, seed=0, compress=compress
        )
        frames = work.episode()[work.stack - 1 :]
        row = np.arange(len(frames))
        zeros = np.zeros_like(row)
        for _ in range(work.episodes):
            self.buffer.extend(zeros, zeros, frames, row == row[-1], zeros, zeros, begins=row == 0)
        self.frames = itertools.cycle(frames)  # a frame that stays the same would flatter compression
        self.buffer.begin(next(self.frames))

    def add(self) -> None:
        self.buffer.append(1, 0.5, next(self.frames), False, False)

    def learn(self, priorities: NDArray[np.float32]) -> None:
        batch = self.buffer.sample(len(priorities), BETA)
        self.buffer.update_priorities(batch.keys, priorities)


class Cpprb:
    """`compressed` stores each frame once, as we do; otherwise cpprb stores both whole stacks."""

    def __init__(self, work: Workload, compressed: bool = False) -> None:
        import cpprb

        stacks = work.stacks()
        observation = {"shape": stacks.shape[1:], "dtype": work.dtype}
        fields = {"obs": observation, "act": {"dtype": np.int64}, "rew": {}, "done": {}}
        if compressed:
            options = {"next_of": "obs", "stack_compress": "obs" if work.stack > 1 else None}
        else:
            options, fields["next_obs"] = {}, observation
        self.buffer = cpprb.PrioritizedReplayBuffer(work.items, fields, alpha=ALPHA, **options)
        # In this memory order a compressed buffer copies whole frames, not single pixels.
        stacks = stacks if compressed else np.ascontiguousarray(stacks)
        zeros = np.zeros(work.episode_steps)
        for _ in range(work.episodes):
            self.buffer.add(obs=stacks[:-1], act=zeros, rew=zeros, next_obs=stacks[1:], done=zeros)
            self.buffer.on_episode_end()
        self.observation, self.next_observation = stacks[0].copy(order="K"), stacks[1].copy(order="K")

    def add(self) -> None:
        self.buffer.add(obs=self.observation, act=1, rew=0.5, next_obs=self.next_observation, done=0.0)

    def learn(self, priorities: NDArray[np.float32]) -> None:
        batch = self.buffer.sample(len(priorities), BETA)
        self.buffer.update_priorities(batch["indexes"], priorities)


class StableBaselines:
    """That library's own buffer or ours in its place. Both draw uniformly, and give PyTorch tensors."""

    def __init__(self, work: Workload, drop_in: bool = False, **options: Any) -> None:
        import torch
        from stable_baselines3.common import buffers

        from chainerdqn.replay.sb3 import SB3ReplayBuffer

        torch.set_num_threads(1)
        frames = work.episode()
        stacks = [frames[None, start : start + work.stack] for start in range(work.episode_steps + 1)]
        spaces = gymnasium.spaces.Box(0, 255, stacks[0].shape[1:], frames.dtype.type), gymnasium.spaces.Discrete(2)
        self.buffer: Any = (SB3ReplayBuffer if drop_in else buffers.ReplayBuffer)(work.items, *spaces, "cpu", **options)
        self.steps = itertools.cycle(itertools.pairwise(stacks))
        self.rest: Any = np.ones(1, np.int64), np.ones(1, np.float32), np.zeros(1, bool), [{}]
        for _ in range(work.items):
            self.add()

    def add(self) -> None:
        self.buffer.add(*next(self.steps), *self.rest)

    def learn(self, priorities: NDArray[np.float32]) -> None:
        self.batch = self.buffer.sample(len(priorities))


def transitions(work: Workload) -> list[tuple[Any, ...]]:
    """Tuples whose stacks are views of one array of frames: the cheapest that Python objects can be."""
    frames = np.resize(work.episode(), (work.items + work.stack, *work.frame_shape))
    stacks = [frames[start : start + work.stack] for start in range(work.items + 1)]
    return [(stacks[index], 1, 0.5, stacks[index + 1], False) for index in range(work.items)]


class PythonTree:
    """Prioritized replay as textbooks give it: a binary sum-tree in a list."""

    def __init__(self, work: Workload) -> None:
        self.items, self.next, self.max_mass = transitions(work), 0, 1.0
        self.step, self.random = self.items[0], random.Random(0)
        self.tree = [0.0] * work.items + [1.0] * work.items
        for node in reversed(range(1, work.items)):
            self.tree[node] = self.tree[2 * node] + self.tree[2 * node + 1]

    def assign(self, index: int, mass: float) -> None:
        tree, node = self.tree, index + len(self.items)
        tree[node] = mass
        while node := node // 2:
            tree[node] = tree[2 * node] + tree[2 * node + 1]

    def find(self, mass: float) -> int:
        tree, node, leaves = self.tree, 1, len(self.items)
        while node < leaves:
            node *= 2
            if mass >= tree[node]:
                mass -= tree[node]
                node += 1
        return node - leaves

    def add(self) -> None:
        self.items[self.next] = self.step
        self.assign(self.next, self.max_mass)
        self.next = (self.next + 1) % len(self.items)

    def learn(self, priorities: NDArray[np.float32]) -> None:
        part = self.tree[1] / len(priorities)
        indices = [self.find((row + self.random.random()) * part) for row in range(len(priorities))]
        masses = np.array([self.tree[index + len(self.items)] for index in indices])
        self.batch = [np.array(column) for column in zip(*(self.items[i] for i in indices), strict=True)]
        self.batch.append((masses.min() / masses) ** BETA)
        for index, mass in zip(indices, (priorities**ALPHA).tolist(), strict=True):
            self.assign(index, mass)
            self.max_mass = max(self.max_mass, mass)


class Deque:
    """The original program's memory, sampled uniformly. It keeps references instead of copies."""

    def __init__(self, work: Workload) -> None:
        self.items = deque(transitions(work), maxlen=work.items)
        self.step, self.random = self.items[0], random.Random(0)

    def add(self) -> None:
        self.items.append(self.step)

    def learn(self, priorities: NDArray[np.float32]) -> None:
        rows = self.random.sample(self.items, len(priorities))
        self.batch = [np.array(column) for column in zip(*rows, strict=True)]


class PlainCopy:
    """No buffer, only the memory traffic: as many bytes, from random places among as many frames."""

    def __init__(self, work: Workload) -> None:
        self.frame = work.episode()[0]
        self.frames = np.resize(self.frame, (work.items, *work.frame_shape))
        starts = np.random.default_rng(0).integers(work.items - work.stack, size=(DRAWS, 1, 1))
        self.places = starts + np.add.outer([0, 1], np.arange(work.stack))
        self.next = self.drawn = 0

    def add(self) -> None:
        self.frames[self.next] = self.frame
        self.next = (self.next + 1) % len(self.frames)

    def learn(self, priorities: NDArray[np.float32]) -> None:
        self.drawn = (self.drawn + len(priorities)) % (DRAWS - len(priorities))
        self.batch = self.frames.take(self.places[self.drawn : self.drawn + len(priorities)], axis=0)


RAW, COMPRESSED = "chainerdqn", "chainerdqn, compressed"
CONTENDERS: dict[str, Callable[[Workload], Contender]] = {
    RAW: Ours,
    COMPRESSED: partial(Ours, compress=True),
    "cpprb": Cpprb,
    "cpprb, compressed": partial(Cpprb, compressed=True),
    "SB3": StableBaselines,
    "SB3, optimized": partial(StableBaselines, optimize_memory_usage=True, handle_timeout_termination=False),
    "SB3 with ours": partial(StableBaselines, drop_in=True),
    "SB3 with ours, stack=4": partial(StableBaselines, drop_in=True, stack=4),
    "Python sum-tree": PythonTree,
    "deque": Deque,
    "plain copy": PlainCopy,
}
FOR_FRAMES_ONLY = (COMPRESSED, "SB3, optimized", "SB3 with ours, stack=4")
PEERS = {"cpprb": "cpprb", "SB3": "stable_baselines3"}  # how a contender's name starts, and the module that it needs
