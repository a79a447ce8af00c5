"""Actions of any shape, and extras. Their values are checked in test_against_oracle.py."""

import copy

import numpy as np
import pytest

from chainerdqn._support.errors import InputError
from chainerdqn.replay import Batch, ReplayBuffer

from .fuzz import take_apart
from .helpers import bits, contents, filled

EXTRAS = {"logp": ((), np.float32), "counts": ((2,), np.uint8)}
GOOD = {"logp": -2.0, "counts": [1, 2]}


@pytest.fixture
def buffer():
    buffer = ReplayBuffer(9, (), np.int32, seed=0, action_shape=(2,), action_dtype=np.float32, extras=EXTRAS)
    buffer.begin(0)
    buffer.append(np.array([0.1, 1]), 1, 1, False, False, extras=GOOD)
    return buffer


def test_a_batch_is_eight_fields_with_its_extras_beside_them(buffer):
    batch = buffer.sample(3)
    _, _, actions, _, _, _, _, goals = batch
    assert actions.dtype == np.float32 and np.allclose(actions, [[0.1, 1]] * 3) and goals is None
    assert batch.extras["logp"].tolist() == [-2] * 3 and batch.extras["counts"].dtype == np.uint8
    for twin in (copy.deepcopy(batch), batch._replace(goals=None), Batch(*batch, extras=batch.extras)):
        assert bits(twin) == bits(batch)
    plain = filled(3).sample(2)
    assert plain.extras == Batch._make(plain).extras == copy.deepcopy(plain._replace(keys=None)).extras == {}


def test_out_takes_the_extras_too(buffer):
    batch = buffer.sample(3)
    batch.extras["logp"][:] = 0
    assert buffer.sample(3, out=batch).extras["logp"] is batch.extras["logp"]
    assert batch.extras["logp"].tolist() == [-2] * 3
    short = batch.extras | {"logp": np.zeros(2, np.float32)}
    for unfit in (Batch(*batch), batch._replace(extras=short), batch._replace(actions=np.zeros(3, np.int64))):
        with pytest.raises(InputError, match="out must be"):
            buffer.sample(3, out=unfit)


@pytest.mark.parametrize(
    ("action", "extras", "message"),
    [
        (1.0, GOOD, "must have shape"),
        (["a", "b"], GOOD, "must hold float32"),
        ([1e39, 0], GOOD, "do not fit"),
        ([0, 0], None, "pass exactly those"),
        ([0, 0], GOOD | {"value": 1}, "pass exactly those"),
        ([0, 0], [-2.0], "must be a dict"),
        ([0, 0], GOOD | {"counts": [1, 256]}, r"extras\['counts'\] has values that do not fit"),
        ([0, 0], GOOD | {"counts": [1, 0.5]}, "must hold uint8"),
        ([0, 0], GOOD | {"logp": [1]}, "must have shape"),
    ],
)
def test_a_wrong_action_or_extra_is_named_and_changes_nothing(buffer, action, extras, message):
    with pytest.raises(InputError, match=message):
        buffer.append(action, 0, 2, False, False, extras=extras)
    columns = {name: [value] for name, value in extras.items()} if isinstance(extras, dict) else extras
    with pytest.raises(InputError, match=message):
        buffer.extend([action], [0], [2], [False], [False], extras=columns)
    assert len(buffer) == 1


def test_extras_that_were_not_declared_are_refused():
    with pytest.raises(InputError, match=r"extras are \[\]"):
        filled(3).append(0, 0, 0, False, False, extras=GOOD)


@pytest.mark.parametrize(
    "setting",
    [
        {"compress": "no"},
        {"action_shape": (0,)},
        {"action_shape": (2**20, 2**20)},
        {"action_dtype": object},
        {"extras": ["logp"]},
        {"extras": {"logp": np.float32}},
        {"extras": {1: ((), np.float32)}},
        {"extras": {"logp": (np.float32, ())}},
    ],
)
def test_wrong_settings_are_refused(setting):
    with pytest.raises(InputError, match=next(iter(setting)).partition("_")[0]):
        ReplayBuffer(9, (), np.int32, **setting)


@pytest.mark.parametrize("count", [1, 7, 8, 9, 15, 16, 17, 30_000])
def test_booleans_take_a_bit_each_in_memory_and_a_byte_in_the_file(count, tmp_path):
    masks = np.random.default_rng(count).choice(np.array([0, 0, 0, 1, 2, 128, 255], np.uint8), (20, count))
    buffer = ReplayBuffer(20, (), np.int32, extras={"mask": ((count,), bool)})
    buffer.begin(0)
    zeros = [0] * 20
    buffer.extend(zeros, zeros, zeros, zeros, zeros, zeros, extras={"mask": masks.view(bool)})
    assert buffer.bytes_per_step == 36 + (count if count < 8 else -(-count // 8))
    buffer.save(tmp_path / "file")
    _, body = take_apart((tmp_path / "file").read_bytes())
    assert np.array_equal(np.frombuffer(body, np.uint8, 20 * count, 21 * 24 + count) != 0, masks.ravel() != 0)
    for each in (buffer, ReplayBuffer.load(tmp_path / "file")):
        assert np.array_equal(contents(each).extras["mask"], masks != 0)
