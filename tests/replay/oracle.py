"""Plain twins of the compiled code. They store everything and search by scanning."""

from dataclasses import dataclass

import numpy as np


def find(values, masses):
    """The twin of SumTree.find."""
    leaves = np.searchsorted(np.cumsum(values), masses, side="right")
    return np.minimum(leaves, np.flatnonzero(values)[-1])


def uniforms(state, count):
    """The twin of the buffer's generator, SplitMix64."""
    bits = np.uint64(state) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> 31)) >> 11) / 2**53


def patches(old, new):
    """The twin of find_patches, on bytes."""
    found, offset = b"", 0
    while offset < len(new):
        if old[offset] == new[offset]:
            offset += 1
        else:
            start = min(offset, len(new) - 8)
            found += start.to_bytes(2 if len(new) <= 65536 else 4, "little") + new[start : start + 8]
            offset = start + 8
    return found


@dataclass
class Item:
    observation: np.ndarray
    action: int | np.ndarray
    extras: dict
    goal: np.ndarray | None
    priority: float | None
    next_observation: np.ndarray | None = None
    total: float = 0.0
    discount: float = 1.0
    horizon: int = 0
    # Whether its return or its episode ends with its first step.
    is_last: bool = False


class Oracle:
    """The twin of ReplayBuffer."""

    def __init__(self, capacity, stack=1, n_step=1, gamma=0.99, alpha=0.0, streams=1):
        self.stack, self.n_step, self.gamma, self.alpha = stack, n_step, gamma, alpha
        self.shares = [len(part) for part in np.array_split(range(capacity), streams)]
        self.frames = [None] * streams
        self.waiting = [[] for _ in range(streams)]
        self.finished = [[] for _ in range(streams)]
        self.max_priority = 1.0

    def begin(self, frame, stream=0):
        if self.frames[stream] and (items := self.waiting[stream] or self.finished[stream]):
            items[-1].is_last = True
        self.finish(stream, everything=True)
        self.frames[stream] = [frame] * self.stack

    def append(self, action, reward, frame, terminated, truncated, stream=0, extras=None, **options):
        stops = terminated or options.get("life_lost")
        item = Item(self.observation(stream), action, extras or {}, options.get("goal"), options.get("priority"))
        item.is_last = bool(stops or truncated)
        self.waiting[stream].append(item)
        self.frames[stream].append(frame)
        for item in self.waiting[stream]:
            item.total += item.discount * float(np.float32(reward))
            item.discount *= 0 if stops else self.gamma
            item.next_observation = self.observation(stream)
            item.extras = {**item.extras, **{k: v for k, v in (extras or {}).items() if k.startswith("next_")}}
            item.horizon += 1
        self.finish(stream, everything=stops or truncated)
        if terminated or truncated:
            self.frames[stream] = None

    def observation(self, stream):
        frames = self.frames[stream]
        return frames[-1] if self.stack == 1 else np.stack(frames[-self.stack :])

    def finish(self, stream, everything):
        waiting = self.waiting[stream]
        while waiting and (everything or waiting[0].horizon == self.n_step):
            item = waiting.pop(0)
            self.prioritize(item, self.max_priority if item.priority is None else item.priority)
            self.finished[stream].append(item)

    def prioritize(self, item, priority):
        item.priority = max(float(priority), 1e-6)
        self.max_priority = max(self.max_priority, item.priority)

    def update_priorities(self, keys, priorities):
        live = self.live()
        for key, priority in zip(keys, priorities, strict=True):
            if key in live:
                self.prioritize(live[key], priority)

    def live(self):
        return {
            serial * len(self.shares) + stream: item
            for stream, (items, share) in enumerate(zip(self.finished, self.shares, strict=True))
            for serial, item in list(enumerate(items))[-share:]
        }

    def check_sequences(self, batch, continues, beta):
        live, streams, (length, count) = self.live(), len(self.shares), continues.shape

        def neighbour(key, by):
            ring = sorted(each for each in live if each % streams == key % streams)
            return ring[(ring.index(key) + by) % len(ring)]

        assert batch.keys[count:].tolist() == [neighbour(key, 1) for key in batch.keys[:-count]]
        leads_on = [not live[key].is_last and key + streams in live for key in batch.keys[:-count]]
        assert continues.ravel().tolist() == leads_on + [False] * count
        masses = [
            sum(live[neighbour(key, -back)].priority ** self.alpha for back in range(length)) for key in batch.keys
        ]
        self.check(batch, beta, masses)

    def check(self, batch, beta=0.0, masses=None):
        live = self.live()
        items = [live[key] for key in batch.keys]
        assert np.array_equal(batch.observations, [item.observation for item in items])
        assert np.array_equal(batch.next_observations, [item.next_observation for item in items])
        assert np.array_equal(batch.actions, [item.action for item in items])
        assert batch.extras.keys() == items[0].extras.keys()
        for name, column in batch.extras.items():
            assert np.array_equal(column, [item.extras[name] for item in items])
        assert np.allclose(batch.returns, [item.total for item in items], rtol=1e-6, atol=1e-9)
        assert np.allclose(batch.discounts, [item.discount for item in items], rtol=1e-6, atol=0)
        if items[0].goal is None:
            assert batch.goals is None
        else:
            assert np.array_equal(batch.goals, [item.goal for item in items])
        weights = np.array(masses or [item.priority**self.alpha for item in items]) ** -beta
        assert np.allclose(batch.weights, weights / weights.max(), rtol=1e-5, atol=0)
