import errno
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
import zstandard

from chainerdqn._support.errors import InputError
from chainerdqn.replay import ReplayBuffer, storage

from .fuzz import SAMPLES, assemble, take_apart
from .helpers import bits, contents, filled

SAMPLE = SAMPLES[1]


def sample_buffer():
    """What tests/data/replay_v1.replay holds: a wrapped stream with a waiting step, and an ended one."""
    buffer = ReplayBuffer(8, (2,), np.int16, 2, 2, gamma=0.5, alpha=1, streams=2, seed=3, goal_size=1)
    for stream, steps in enumerate([9, 2]):
        buffer.begin([0, stream], stream)
        for step in range(1, steps + 1):
            ends = (stream, step) in [(0, 6), (1, 2)]
            buffer.append(step, step, [step, stream], ends, False, stream, goal=[-step], priority=step)
            if ends and stream == 0:
                buffer.begin([60, 0])
    return buffer


def test_version_1_stays_readable():
    buffer = ReplayBuffer.load(SAMPLE)
    assert buffer.sample(6).keys.tolist() == [14, 14, 8, 10, 12, 3]
    items = contents(buffer)
    assert items.returns.tolist() == [2, 2, 8, 6, 11, 12.5]
    assert all(map(np.array_equal, items, contents(sample_buffer())))


def second_sample_buffer():
    """What tests/data/replay_v2.replay holds: compressed frames, one of them all new, and every kind of field."""
    extras = {"logp": ((), np.float32), "mask": ((3,), bool)}
    fields = {"goal_size": 1, "action_shape": (2,), "action_dtype": np.float32, "extras": extras}
    buffer = ReplayBuffer(40, (512,), np.int16, 2, 2, gamma=0.5, alpha=1, seed=3, compress=True, **fields)
    frame = np.zeros(512, np.int16)
    buffer.begin(frame)
    for step in range(1, 48):
        frame[step * 37 % 512] = step
        frame += step == 20
        extras = {"logp": -step, "mask": [step % 2, 0, 1]}
        buffer.append([step, 0.5], step, frame, step == 30, False, goal=[2 * step], priority=step, extras=extras)
        if step == 30:
            buffer.begin(frame)
    return buffer


def test_version_2_stays_readable():
    buffer = ReplayBuffer.load(SAMPLES[2])
    items = contents(buffer)
    assert buffer.compress and items.extras["logp"].tolist() == list(range(-7, -47, -1))
    assert bits(items) == bits(contents(second_sample_buffer()))


def test_the_writer_still_writes_version_2(tmp_path):
    second_sample_buffer().save(tmp_path / "file")
    assert take_apart((tmp_path / "file").read_bytes()) == take_apart(SAMPLES[2].read_bytes())


def test_large_frames_of_version_1_are_whole_and_can_be_compressed_on_loading(tmp_path):
    header, _ = take_apart(SAMPLE.read_bytes())
    header["settings"] |= {"frame_shape": [600], "stack": 1, "n_step": 1, "streams": 1, "goal_size": 0}
    frames = np.arange(1200, dtype="<i2").reshape(2, 600)
    body = struct.pack("<qdfIqdfI", 0, 0, 0, 4, 7, 0, 1, 0) + frames.tobytes()
    (tmp_path / "file").write_bytes(assemble(header | {"streams": [[0, 2]]}, body))
    for compress in (None, True):
        buffer = ReplayBuffer.load(tmp_path / "file", compress=compress)
        batch = buffer.sample(1)
        assert buffer.compress == bool(compress) and batch.actions == [7]
        assert np.array_equal([batch.observations[0], batch.next_observations[0]], frames)


@pytest.mark.parametrize("steps", [0, 24, 250])
def test_a_loaded_buffer_goes_on_like_the_original(tmp_path, steps):
    original = filled(steps, capacity=100, stack=3, n_step=3, alpha=0.6)
    if steps:
        original.update_priorities(original.sample(16).keys, np.arange(16))
    original.save(tmp_path / "ein Puffer é")
    loaded = ReplayBuffer.load(str(tmp_path / "ein Puffer é"))
    for step in range(120):
        batches = []
        for buffer in (original, loaded):
            buffer.append(step, step, step, False, False)
            if len(buffer):
                batches.append(buffer.sample(8, 0.5))
                buffer.update_priorities(batches[-1].keys, batches[-1].returns % 7)
        assert not batches or all(map(np.array_equal, *batches))
    assert len(loaded) == 100


def test_frames_are_streamed_and_compressed_against_earlier_ones(tmp_path):
    buffer = ReplayBuffer(400, (3, 210, 160), np.uint8)
    frame = np.random.default_rng(0).integers(16, size=(3, 210, 160), dtype=np.uint8)
    buffer.begin(frame)
    for step in range(300):
        frame[0, step % 210] = step % 256
        buffer.append(step, 0, frame, False, False)
    tracemalloc.start()
    try:
        buffer.save(tmp_path / "file")
        assert tracemalloc.get_traced_memory()[1] < 8e6
        loaded = ReplayBuffer.load(tmp_path / "file")
        held, peak = tracemalloc.get_traced_memory()
        assert peak - held < 8e6
    finally:
        tracemalloc.stop()
    assert (tmp_path / "file").stat().st_size < 30 * frame.nbytes  # frame by frame it would be 150
    assert all(map(np.array_equal, buffer.sample(20), loaded.sample(20)))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(*_):
        yield b"a start"
        raise OSError(errno.ENOSPC, "No space left on device")

    filled(3).save(tmp_path / "file")
    monkeypatch.setattr(storage, "_compress", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        filled(9).save(tmp_path / "file")
    assert len(ReplayBuffer.load(tmp_path / "file")) == 3
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def refusal(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError) as caught:
        ReplayBuffer.load(tmp_path / "file")
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_every_cut_and_every_changed_byte_is_noticed(tmp_path):
    content = SAMPLE.read_bytes()
    refusal(tmp_path, content + b"\0")
    for place in range(len(content)):
        refusal(tmp_path, content[:place])
        refusal(tmp_path, content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])


def test_foreign_files_are_called_so(tmp_path):
    np.savez(tmp_path / "model.npz", weights=np.array([print], object))
    assert "not a replay buffer" in refusal(tmp_path, (tmp_path / "model.npz").read_bytes())
    assert "upgrade" in refusal(tmp_path, assemble(*take_apart(SAMPLE.read_bytes()), version=3))
    for path, message in [(tmp_path, "not a regular file"), (tmp_path / "none", "does not exist")]:
        with pytest.raises(InputError, match=message):
            ReplayBuffer.load(path)


def test_a_header_is_checked_before_anything_is_allocated(tmp_path):
    header, body = take_apart(SAMPLE.read_bytes())
    header["settings"] |= {"capacity": 2**36, "frame_shape": [1000]}
    assert "of memory" in refusal(tmp_path, assemble(header, body))


def test_a_body_must_have_the_length_that_the_header_gives(tmp_path):
    header, body = take_apart(SAMPLE.read_bytes())
    assert "less than" in refusal(tmp_path, assemble(header, body[:-1]))
    assert "more than" in refusal(tmp_path, assemble(header, body + b"\0"))


def with_body(packed):
    """The second sample with these bytes for its zstd frame, and the right checksum."""
    content = SAMPLES[2].read_bytes()
    *start, length, _ = storage.PREFIX.unpack_from(content)
    rest = content[storage.PREFIX.size :][:length] + packed
    return storage.PREFIX.pack(*start, length, zlib.crc32(rest)) + rest


@pytest.mark.parametrize("checksum", [False, True])
def test_the_body_is_exactly_one_finished_zstd_frame(tmp_path, checksum):
    _, body = take_apart(SAMPLES[2].read_bytes())
    compressor = zstandard.ZstdCompressor(write_checksum=checksum, write_content_size=False)
    writer = compressor.compressobj()
    unfinished = writer.compress(body) + writer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    whole = unfinished + writer.flush()
    (tmp_path / "file").write_bytes(with_body(whole))
    assert len(ReplayBuffer.load(tmp_path / "file")) == 40
    skippable, empty = struct.pack("<II", 0x184D2A50, 0), compressor.compress(b"")
    halves = compressor.compress(body[:99]) + compressor.compress(body[99:])
    for packed in (
        b"",
        unfinished,
        whole[:-1],
        halves,
        whole + empty,
        empty + whole,
        whole + skippable,
        skippable + whole,
    ):
        assert "zstd frame" in refusal(tmp_path, with_body(packed))
    assert "damaged" in refusal(tmp_path, with_body(whole[:-1] + bytes([whole[-1] ^ 1])))


def test_mutated_files_give_an_error_or_a_sound_buffer(tmp_path):
    command = [sys.executable, "-W", "error", "-m", "tests.replay.fuzz", tmp_path / "file", "2000"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], timeout=120, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    loaded, refused = map(int, done.stdout.split())
    assert min(loaded, refused) > 100
