"""Random sequences of every operation give what a buffer that stores everything gives."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from chainerdqn.replay import ReplayBuffer

from .helpers import bits, drifting
from .oracle import Oracle

OPERATIONS = ["append"] * 5 + ["begin", "extend", "sample", "sequences", "update", "sweep", "named", "reload"]
FIELDS = [
    {},
    {"goal_size": 3},
    {"action_shape": (2,), "action_dtype": "float32"},
    {"goal_size": 1, "action_dtype": "int8", "extras": {"logp": ((), "float64"), "next_mask": ((3, 1), "bool")}},
    {"action_shape": (8,), "action_dtype": "bool", "extras": {"a": ((3, 7), "bool"), "next_a": ((64,), "bool")}},
]


class Twins:
    """A compressed buffer and a raw one behind one face. They must agree bit for bit."""

    def __init__(self, compressed, raw):
        self.compressed, self.raw = compressed, raw

    def __len__(self):
        assert len(self.compressed) == len(self.raw)
        return len(self.raw)

    def __getattr__(self, name):
        first, second = getattr(self.compressed, name), getattr(self.raw, name)
        if not callable(first):
            return first

        def both(*arguments, **options):
            results = second(*arguments, **options), first(*arguments, **options)
            if name == "sample_sequences":
                assert np.array_equal(results[0][1], results[1][1])
                return agreed(results[0][0], results[1][0]), results[0][1]
            if name.startswith("sweep"):
                return (agreed(*pair) for pair in zip(*results, strict=True))
            return agreed(*results) if name.startswith("sample") else results[1]

        return both


def agreed(first, second):
    assert bits(first) == bits(second)
    return first


class Pair:
    """A buffer and its oracle, driven together."""

    def __init__(self, shared, frame_shape, dtype, fields, end_rate, seed, path):
        options = {"frame_shape": frame_shape, "dtype": dtype, "seed": seed, **shared, **fields}
        self.buffer = Twins(ReplayBuffer(compress=True, **options), ReplayBuffer(**options))
        self.oracle = Oracle(**shared)
        self.rng, self.end_rate, self.path = np.random.default_rng(seed), end_rate, path
        self.seen_keys, self.seen_frames = [], {}
        self.frame = drifting(self.rng, frame_shape, dtype).__next__

    def values(self, shape, dtype):
        return self.rng.integers(-9, 9, shape).astype(dtype)

    def stream(self):
        return int(self.rng.integers(self.buffer.streams))

    def step(self, stream, prioritized):
        terminated, truncated, life_lost = self.rng.random(3) < self.end_rate
        goal_size = self.buffer.goal_size
        action = self.values(self.buffer.action_shape, self.buffer.action_dtype)
        return (action, self.rng.normal(), self.frame(), terminated, truncated, stream), {
            "life_lost": life_lost,
            "goal": self.rng.random(goal_size, np.float32) if goal_size else None,
            "priority": self.rng.exponential(3) if prioritized else None,
            "extras": {name: self.values(*layout) for name, layout in self.buffer.extras.items()},
        }

    def begin(self, stream=None):
        frame, stream = self.frame(), self.stream() if stream is None else stream
        self.buffer.begin(frame, stream)
        self.oracle.begin(frame, stream)

    def append(self):
        stream = self.stream()
        if self.oracle.frames[stream] is None:
            self.begin(stream)
        step, extras = self.step(stream, prioritized=self.rng.random() < 0.3)
        self.buffer.append(*step, **extras)
        self.oracle.append(*step, **extras)

    def extend(self):
        prioritized, rows = self.rng.random() < 0.5, []
        for _ in range(self.rng.integers(1, 20)):
            stream = self.stream()
            step, extras = self.step(stream, prioritized)
            begins = self.oracle.frames[stream] is None or self.rng.random() < 0.05
            if begins:
                self.oracle.begin(step[2], stream)
            else:
                self.oracle.append(*step, **extras)
            rows.append((*step, begins, *extras.values()))
        *columns, begins, life_lost, goals, priorities, extras = map(np.array, zip(*rows, strict=True))
        self.buffer.extend(
            *columns,
            begins=begins,
            life_lost=life_lost,
            goals=goals if self.buffer.goal_size else None,
            priorities=priorities if prioritized else None,
            extras={name: [row[name] for row in extras] for name in self.buffer.extras},
        )

    def sample(self):
        if len(self.buffer):
            beta = self.rng.random()
            batch = self.buffer.sample(self.rng.integers(1, 40), beta)
            self.oracle.check(batch, beta)
            self.seen_keys += batch.keys.tolist()

    def sequences(self):
        if len(self.buffer):
            beta = self.rng.random()
            self.oracle.check_sequences(*self.buffer.sample_sequences(*self.rng.integers(1, 7, size=2), beta), beta)

    def update(self):
        keys = self.rng.permutation(self.seen_keys)[:10].tolist()
        priorities = self.rng.exponential(5, len(keys)) * self.rng.integers(2, size=len(keys))
        self.buffer.update_priorities(keys, priorities)
        self.oracle.update_priorities(keys, priorities)

    def sweep(self):
        keys = []
        for batch in self.buffer.sweep(self.rng.integers(1, 20), reuse=self.rng.random() < 0.5):
            self.oracle.check(batch)
            keys += batch.keys.tolist()
        assert sorted(keys) == sorted(self.oracle.live())

    def named(self):
        """Names stand for the right frames and for no others later, and live ones share no place."""
        buffer = self.buffer
        for batch in buffer.sweep_named(buffer.capacity):
            names = np.stack([batch.observations, batch.next_observations])
            assert names.shape == (2, len(buffer), buffer.stack)
            distinct, where = np.unique(names, return_inverse=True)
            frames = np.empty((len(distinct), *buffer.frame_shape), buffer.dtype)
            buffer.read_frames(distinct, frames)
            now, later = frames[where] if buffer.stack > 1 else frames[where[..., 0]]
            self.oracle.check(batch._replace(observations=now, next_observations=later))
            for name, frame in zip(distinct, frames, strict=True):
                assert np.array_equal(self.seen_frames.setdefault(name, frame), frame)
            places = buffer.places_of(distinct)
            assert ((places >= -1) & (places < buffer.frame_places)).all()
            assert len(set(places[places >= 0])) == np.count_nonzero(distinct % 2 == 0)

    def reload(self):
        original = self.buffer.compressed
        original.save(self.path)
        content = self.path.read_bytes()
        self.buffer = Twins(ReplayBuffer.load(self.path), ReplayBuffer.load(self.path, compress=False))
        assert self.buffer.compressed.compress and not self.buffer.raw.compress
        self.buffer.compressed.save(self.path)
        assert self.path.read_bytes() == content
        if len(original):
            agreed(original.sample(9), self.buffer.sample(9))


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    shared=st.fixed_dictionaries(
        {
            "capacity": st.integers(3, 12) | st.integers(3, 80),
            "stack": st.integers(1, 5),
            "n_step": st.integers(1, 6),
            "gamma": st.sampled_from([0.9, 0.0, 1.0]),
            "alpha": st.sampled_from([0.6, 0.0, 1.0]),
            "streams": st.integers(1, 3),
        }
    ),
    frame_shape=st.sampled_from([(), (3,), (2, 5), (1031,), (1031,), (32, 32)]),
    dtype=st.sampled_from(["uint8", "int16", "float32", "complex128"]),
    fields=st.sampled_from(FIELDS),
    end_rate=st.sampled_from([0.05, 0.0, 0.4]),
    seed=st.integers(0, 2**32),
    operations=st.lists(st.sampled_from(OPERATIONS), min_size=30, max_size=100),
)
def test_any_sequence_of_operations(tmp_path_factory, operations, **options):
    pair = Pair(path=tmp_path_factory.getbasetemp() / "oracle.replay", **options)
    for operation in [*operations, "sample", "sweep"]:
        getattr(pair, operation)()
        assert len(pair.buffer) == len(pair.oracle.live())
