"""Random sequences of every operation give what a buffer that stores everything gives."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from chainerdqn.replay import ReplayBuffer

from .oracle import Oracle

OPERATIONS = ["append"] * 5 + ["begin", "extend", "sample", "update", "sweep", "named", "reload"]


class Pair:
    """A buffer and its oracle, driven together."""

    def __init__(self, shared, frame_shape, dtype, goal_size, end_rate, seed, path):
        self.buffer = ReplayBuffer(frame_shape=frame_shape, dtype=dtype, goal_size=goal_size, seed=seed, **shared)
        self.oracle = Oracle(**shared)
        self.rng, self.end_rate, self.path = np.random.default_rng(seed), end_rate, path
        self.seen_keys, self.seen_frames = [], {}

    def frame(self):
        return np.asarray(self.rng.integers(128, size=self.buffer.frame_shape), self.buffer.dtype)

    def stream(self):
        return int(self.rng.integers(self.buffer.streams))

    def step(self, stream, prioritized):
        terminated, truncated, life_lost = self.rng.random(3) < self.end_rate
        goal_size = self.buffer.goal_size
        return (self.rng.integers(-9, 9), self.rng.normal(), self.frame(), terminated, truncated, stream), {
            "life_lost": life_lost,
            "goal": self.rng.random(goal_size, np.float32) if goal_size else None,
            "priority": self.rng.exponential(3) if prioritized else None,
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
        *columns, begins, life_lost, goals, priorities = map(np.array, zip(*rows, strict=True))
        self.buffer.extend(
            *columns,
            begins=begins,
            life_lost=life_lost,
            goals=goals if self.buffer.goal_size else None,
            priorities=priorities if prioritized else None,
        )

    def sample(self):
        if len(self.buffer):
            beta = self.rng.random()
            batch = self.buffer.sample(self.rng.integers(1, 40), beta)
            self.oracle.check(batch, beta)
            self.seen_keys += batch.keys.tolist()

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
        self.buffer.save(self.path)
        content, original, self.buffer = self.path.read_bytes(), self.buffer, ReplayBuffer.load(self.path)
        self.buffer.save(self.path)
        assert self.path.read_bytes() == content
        if len(original):
            assert all(map(np.array_equal, original.sample(9), self.buffer.sample(9)))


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
    frame_shape=st.sampled_from([(), (3,), (2, 5), (1031,)]),
    dtype=st.sampled_from(["uint8", "int16", "float32", "complex128"]),
    goal_size=st.sampled_from([0, 3]),
    end_rate=st.sampled_from([0.05, 0.0, 0.4]),
    seed=st.integers(0, 2**32),
    operations=st.lists(st.sampled_from(OPERATIONS), min_size=30, max_size=100),
)
def test_any_sequence_of_operations(tmp_path_factory, operations, **options):
    pair = Pair(path=tmp_path_factory.getbasetemp() / "oracle.replay", **options)
    for operation in [*operations, "sample", "sweep"]:
        getattr(pair, operation)()
        assert len(pair.buffer) == len(pair.oracle.live())
