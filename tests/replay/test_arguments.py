"""Wrong input gets a clear error and changes nothing; unusual but right input works."""

import numpy as np
import pytest

from chainerdqn._support.errors import InputError
from chainerdqn.replay import ReplayBuffer

from .helpers import contents

FRAME = np.ones((2, 3), np.uint8)
STEP = {"action": 1, "reward": 1, "next_frame": FRAME, "terminated": False, "truncated": False, "goal": [1]}
ROWS = {
    "actions": [1, 2],
    "rewards": [1, 2],
    "next_frames": np.stack([FRAME, FRAME]),
    "terminated": [False, False],
    "truncated": [False, False],
    "streams": [0, 0],
    "goals": [[1], [2]],
}
GOOD_CALLS = {
    "begin": {"frame": FRAME},
    "append": STEP,
    "extend": ROWS,
    "sample": {"size": 2},
    "sample_sequences": {"count": 2, "length": 3},
    "sweep": {"size": 2},
    "update_priorities": {"keys": [0, 2], "priorities": [5, 6]},
}


@pytest.fixture
def buffer():
    """Stream 0 has two items and an open episode; stream 1 has nothing."""
    buffer = ReplayBuffer(8, (2, 3), np.uint8, alpha=0.5, streams=2, seed=0, goal_size=1)
    buffer.begin(FRAME)
    buffer.extend(**ROWS)
    return buffer


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("begin", {"frame": FRAME.T}, r"shape \(2, 3\), not \(3, 2\)"),
        ("begin", {"frame": FRAME / 2}, "dtype uint8, not float64"),
        ("begin", {"frame": FRAME.astype(object)}, "dtype uint8, not object"),
        ("begin", {"frame": [[1, 2, 3], [4, 5, 256]]}, "do not fit uint8"),
        ("begin", {"frame": (FRAME, {})}, "not an array"),
        ("begin", {"frame": None}, "shape"),
        ("begin", {"stream": 2}, "stream must be an integer from 0 to 1, not 2"),
        ("begin", {"stream": -1}, "stream"),
        ("append", {"stream": 1}, "no open episode"),
        ("append", {"action": 1.5}, "action must be an integer"),
        ("append", {"action": 2**63}, "action must be an integer"),
        ("append", {"reward": np.nan}, "reward is nan"),
        ("append", {"reward": 1e39}, "reward is 1e"),
        ("append", {"reward": "1"}, "reward must be a number"),
        ("append", {"terminated": np.zeros(2, bool)}, "terminated must be True or False"),
        ("append", {"next_frame": FRAME[0]}, "next_frame must have shape"),
        ("append", {"goal": None}, "pass a goal"),
        ("append", {"goal": [1, 2]}, r"goal must have shape \(1,\)"),
        ("append", {"priority": -1}, "priority is -1"),
        ("extend", {"streams": [0, 1]}, "row 1 .* no open episode"),
        ("extend", {"streams": None}, "row 1 .* no open episode"),
        ("extend", {"terminated": [True, False]}, "row 1 .* no open episode"),
        ("extend", {"streams": [0, 2]}, r"streams\[1\] is 2"),
        ("extend", {"streams": [0, -1]}, r"streams\[1\] is -1"),
        ("extend", {"rewards": [1, np.inf]}, r"rewards\[1\] is inf"),
        ("extend", {"rewards": [1]}, "rewards must have shape"),
        ("extend", {"actions": [1.5, 2]}, "actions must hold int64"),
        ("extend", {"truncated": [0, 0.5]}, "do not fit bool"),
        ("extend", {"begins": [True]}, "begins must have shape"),
        ("extend", {"priorities": [1, np.nan]}, r"priorities\[1\] is nan"),
        ("extend", {"next_frames": FRAME}, "next_frames must have shape"),
        ("extend", {"next_frames": np.ones((2, 2, 3))}, "dtype uint8"),
        ("extend", {"goals": [1, 2]}, "goals must have shape"),
        ("sample", {"size": 0}, "size"),
        ("sample", {"size": 2.0}, "size"),
        ("sample", {"size": 2**40}, "of memory"),
        ("sample", {"beta": np.nan}, "beta"),
        ("sample", {"beta": -1}, "beta"),
        ("sample_sequences", {"count": 0}, "count"),
        ("sample_sequences", {"count": 2**30, "length": 2**40}, "length"),
        ("sample_sequences", {"length": 2**35}, "of memory"),
        ("sample", {"out": FRAME}, "out must be"),
        ("sample", {"out": (None,) * 8}, "out must be"),
        ("sweep", {"size": 0}, "size"),
        ("update_priorities", {"priorities": [5, np.nan]}, r"priorities\[1\] is nan"),
        ("update_priorities", {"priorities": [5, np.inf]}, r"priorities\[1\] is inf"),
        ("update_priorities", {"priorities": [5, -0.001]}, r"priorities\[1\] is -0.001"),
        ("update_priorities", {"priorities": [5]}, r"priorities must have shape \(2,\)"),
        ("update_priorities", {"keys": [0, 4]}, r"keys\[1\] is 4"),
        ("update_priorities", {"keys": [0, 1]}, r"keys\[1\] is 1"),
        ("update_priorities", {"keys": [0, -1]}, r"keys\[1\] is -1"),
        ("update_priorities", {"keys": [0.0, 2.0]}, "keys must hold int64"),
        ("update_priorities", {"keys": np.array([0, 2**63], np.uint64)}, "do not fit int64"),
    ],
)
def test_a_wrong_call_is_named_and_changes_nothing(buffer, tmp_path, method, change, message):
    buffer.save(tmp_path / "before")
    with pytest.raises(InputError, match=message):
        getattr(buffer, method)(**GOOD_CALLS[method] | change)
    buffer.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    getattr(buffer, method)(**GOOD_CALLS[method])


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "spoil", [read_only, lambda a: a[:2], lambda a: a[::-1], lambda a: a.astype(np.int16), lambda _: None]
)
def test_every_array_of_out_is_checked(buffer, spoil):
    for name in buffer.sample(3)._fields:
        batch = buffer.sample(3)
        with pytest.raises(InputError, match="out must be"):
            buffer.sample(3, out=batch._replace(**{name: spoil(getattr(batch, name))}))


def test_sampling_needs_an_item():
    with pytest.raises(InputError, match="no items yet"):
        ReplayBuffer(4, (), np.uint8).sample(1)


def test_a_goal_needs_a_goal_size():
    with pytest.raises(InputError, match="pass no goal"):
        ReplayBuffer(4, (2, 3), np.uint8).append(**STEP)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("capacity", [0, -1, 1.5, "9", 2**80]),
        ("frame_shape", [(0,), (-1, 2), (1.5,), None, "84", (1,) * 17, (2**20, 2**20)]),
        ("dtype", [object, "U3", "i4,i4", "nonsense", None, "datetime64[s]"]),
        ("stack", [0, 10**6]),
        ("n_step", [0, 10**6]),
        ("gamma", [-0.1, 1.1, np.nan, None]),
        ("alpha", [-1, np.inf, np.nan]),
        ("streams", [0, 10]),
        ("seed", [-1, "x"]),
        ("goal_size", [-1, 2**30]),
    ],
)
def test_bad_settings_are_named(name, values):
    for value in values:
        with pytest.raises(InputError, match=name.replace("_", ".*")):
            ReplayBuffer(**{"capacity": 9, "frame_shape": (2,), "dtype": np.uint8, name: value})


def test_a_buffer_that_cannot_fit_is_refused_at_once():
    with pytest.raises(InputError, match=r"needs 70,880\.0 GB of memory.*lower its capacity"):
        ReplayBuffer(10**10, (84, 84), np.uint8, stack=4)


def test_settings_can_be_read_but_not_written():
    buffer = ReplayBuffer(np.int64(9), [2, 3], "u1", 4, 3, 0.5, 0.25, 2, goal_size=7)
    expected = {"capacity": 9, "frame_shape": (2, 3), "dtype": np.uint8, "stack": 4, "n_step": 3}
    for name, value in (expected | {"gamma": 0.5, "alpha": 0.25, "streams": 2, "goal_size": 7}).items():
        assert getattr(buffer, name) == value
        with pytest.raises(AttributeError):
            setattr(buffer, name, value)


@pytest.mark.parametrize(
    "disguise",
    [
        read_only,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.astype(a.dtype.newbyteorder()),
        lambda a: np.frombuffer(b"?" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    ],
)
def test_any_memory_layout_works(disguise):
    frames = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    buffer = ReplayBuffer(4, (2, 3), np.float32, alpha=1, seed=0)
    buffer.begin(disguise(frames[0]))
    buffer.append(np.uint8(4), np.float32(7), disguise(frames[1]), np.False_, 0)
    ends = np.array([False, True])
    columns = np.array([5, 6]), np.array([8.0, 9.0]), frames[2:], ends, ends, np.zeros(2, np.int32)
    buffer.extend(*map(disguise, columns))
    buffer.update_priorities(disguise(np.array([0, 2])), disguise(np.array([2, 4], np.float32)))
    items = contents(buffer)
    assert np.array_equal(items.observations, frames[:3])
    assert np.array_equal(items.next_observations, frames[1:])
    assert (items.actions.tolist(), items.returns.tolist()) == ([4, 5, 6], [7, 8, 9])
    assert np.bincount(buffer.sample(7).keys).tolist() == [2, 1, 4]


def test_empty_batches_are_accepted(buffer):
    buffer.update_priorities([], [])
    buffer.extend([], [], np.empty((0, 2, 3), np.uint8), [], [], [], goals=np.empty((0, 1)))
    assert len(buffer) == 2
