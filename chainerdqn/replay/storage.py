"""The buffer file: a checked header, then the events that rebuild each stream, through zstd."""

import dataclasses
import json
import math
import os
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import zstandard
from numpy.typing import NDArray

from chainerdqn._ext.replay import EVENT, OutOfMemory, Sampler, pack_frames, unpack_frames
from chainerdqn._support.errors import InputError, first_line
from chainerdqn._support.files import StrPath, atomic_write, open_regular
from chainerdqn.replay.settings import MIN_PATCHED_BYTES, BufferSpec

MAGIC = b"\x89CDQNRB\n"
VERSION = 2
PREFIX = struct.Struct("<8sIII")  # magic, version, the header's length, the CRC-32 of all that follows
MAX_HEADER_BYTES = 2**22
CHUNK_BYTES = 2**20
MAX_WINDOW_LOG = 25
NEW_IN_VERSION_2 = {"compress": False, "action_shape": (), "action_dtype": "int64", "extras": {}}
UINT8 = np.dtype(np.uint8)
# For each stream, the serial number of its oldest step, and the number of its events.
Extents = list[tuple[int, int]]


def save(path: StrPath, settings: BufferSpec, core: Sampler) -> None:
    extents = [core.extent(stream) for stream in range(settings.streams)]
    values = {"settings": vars(settings), "random_state": core.random_state, "max_mass": core.max_mass}
    header = json.dumps(values | {"streams": extents}, default=lambda dtype: dtype.name).encode()
    if len(header) > MAX_HEADER_BYTES:
        raise InputError("the names of the buffer's extras are too long to save; use shorter ones")
    with atomic_write(path) as file:
        file.write(bytes(PREFIX.size) + header)
        checksum = zlib.crc32(header)
        for piece in _compress(_arrays(settings, core, extents), settings.frame_bytes):
            file.write(piece)
            checksum = zlib.crc32(piece, checksum)
        file.seek(0)
        file.write(PREFIX.pack(MAGIC, VERSION, len(header), checksum))


def _arrays(settings: BufferSpec, core: Sampler, extents: Extents) -> Iterator[NDArray[Any]]:
    for stream, (_, events) in enumerate(extents):
        cursor = 0
        for rows in _chunks(settings, events):
            steps, records, frames, cursor = core.export(stream, cursor, rows)
            yield steps
            yield _swap_records(records, settings)
            if settings.frame_bytes < MIN_PATCHED_BYTES:
                yield frames
            else:
                yield from _pack(_bytes_of(frames).reshape(rows, -1))


def _pack(frames: NDArray[np.uint8]) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    lengths, content = pack_frames(frames)
    if lengths[1:].sum() > frames.size // 10:  # as when a screen scrolls: zstd finds what moved only in whole frames
        return np.full_like(lengths, frames.shape[1]), frames
    return lengths, content


def _compress(arrays: Iterator[NDArray[Any]], frame_bytes: int) -> Iterator[bytes]:
    window_log = min(max(22, (4 * frame_bytes).bit_length()), MAX_WINDOW_LOG)  # sees the last frames
    parameters = zstandard.ZstdCompressionParameters.from_level(3, window_log=window_log)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    for array in arrays:
        yield compressor.compress(_bytes_of(array).data)
    yield compressor.flush()


def _chunks(settings: BufferSpec, events: int) -> Iterator[int]:
    """The number of events in each of a stream's chunks."""
    rows = max(1, CHUNK_BYTES // (EVENT.itemsize + settings.record_bytes + settings.frame_bytes))
    return (min(rows, events - start) for start in range(0, events, rows))


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.astype(array.dtype.newbyteorder("<"), copy=False).reshape(-1).view(UINT8)


def _swap_records(records: NDArray[np.uint8], settings: BufferSpec) -> NDArray[np.uint8]:
    """From this machine's byte order to the file's, or back."""
    if np.little_endian or not records.size:
        return records
    return records.view([("", field.dtype, field.shape) for field in settings.fields]).byteswap().view(UINT8)


class _Damaged(Exception):
    """The file contradicts itself."""


def load(path: StrPath, **changes: Any) -> tuple[BufferSpec, Sampler]:
    """The saved steps, added again to a buffer whose settings are the saved ones with `changes`."""
    with open_regular(path) as file:
        try:
            version, header = _read_header(file, path)
            settings, extents = _parse_header(version, header)
            settings = dataclasses.replace(settings, **changes)
            settings.require_memory(frames=sum(events for _, events in extents))
            return settings, _rebuild(file, version, header, settings, extents)
        except _Damaged as error:
            raise InputError(f"{path} is damaged ({error}); use another copy of the replay buffer") from None
        except MemoryError:
            raise InputError(f"{path} does not fit in memory; free some and try again") from None
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}; check the disk") from None


def _read_header(file: BinaryIO, path: StrPath) -> tuple[int, Any]:
    """Verify the whole file's checksum, before anything is allocated or inflated, and read its header."""
    prefix = file.read(PREFIX.size)
    if not prefix.startswith(MAGIC):
        raise InputError(f"{path} is not a replay buffer; give a file that ReplayBuffer.save wrote")
    if len(prefix) < PREFIX.size:
        raise _Damaged("it is cut short")
    _, version, length, checksum = PREFIX.unpack(prefix)
    if not 1 <= version <= VERSION:
        raise InputError(f"{path} has replay format {version}, not {VERSION}; upgrade chainerdqn to read it")
    found = 0
    while piece := file.read(CHUNK_BYTES):
        found = zlib.crc32(piece, found)
    if found != checksum or length > MAX_HEADER_BYTES:
        raise _Damaged("it is cut short or fails its checksum")
    file.seek(PREFIX.size)
    try:
        return version, json.loads(file.read(length))
    except (ValueError, RecursionError):
        raise _Damaged("its header is not JSON") from None


def _parse_header(version: int, header: Any) -> tuple[BufferSpec, Extents]:
    try:
        given = header["settings"] | (NEW_IN_VERSION_2 if version == 1 else {})
        dtypes = [given["dtype"], given["action_dtype"], *(dtype for _, dtype in dict(given["extras"]).values())]
        if not all(re.fullmatch(r"bool|(u?int|float|complex)\d+", dtype) for dtype in dtypes):
            raise ValueError("a dtype is unknown")
        settings = BufferSpec(**given)
        extents = [(oldest, events) for oldest, events in header["streams"]]
        if len(extents) != settings.streams:
            raise ValueError("the number of streams is wrong")
        if not all(type(events) is int and 0 <= events <= 2 * settings.ring_size for _, events in extents):
            raise ValueError("a stream's length is impossible")
    except (KeyError, TypeError, ValueError) as error:
        raise _Damaged(f"bad header: {first_line(error).partition(';')[0]}") from None
    return settings, extents


def _check_one_frame(file: BinaryIO) -> None:
    """Walk the body's blocks (RFC 8878, 3.1.1), as zstd's reader would take an unfinished frame, or several."""
    start = file.tell()
    head = file.read(18)  # the longest frame header
    if not head.startswith(zstandard.FRAME_HEADER):
        raise ValueError("its body is no zstd frame")
    end, is_last = start + zstandard.frame_header_size(head), False
    while not is_last:
        file.seek(end)
        if len(block_header := file.read(3)) < 3:
            raise ValueError("its zstd frame is unfinished")
        bits = int.from_bytes(block_header, "little")
        is_last, repeats_one_byte, size = bool(bits & 1), bits >> 1 & 3 == 1, bits >> 3
        end += 3 + (1 if repeats_one_byte else size)
    if end + 4 * zstandard.get_frame_parameters(head).has_checksum != file.seek(0, os.SEEK_END):
        raise ValueError("its zstd frame does not end where the file does")
    file.seek(start)


def _rebuild(file: BinaryIO, version: int, header: Any, settings: BufferSpec, extents: Extents) -> Sampler:
    body = zstandard.ZstdDecompressor(max_window_size=2**MAX_WINDOW_LOG).stream_reader(file, closefd=False)

    def read(dtype: np.dtype, *shape: int) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        if len(content := body.read(size)) != size:
            raise ValueError("it holds less than its header says")
        return np.frombuffer(content, dtype.newbyteorder("<")).reshape(shape)

    def read_frames(rows: int) -> NDArray[Any]:
        if version == 1 or settings.frame_bytes < MIN_PATCHED_BYTES:
            return read(settings.dtype, rows, *settings.frame_shape)
        lengths = read(np.dtype(np.uint32), rows)
        if lengths.max() > settings.frame_bytes:
            raise ValueError("a frame is longer than a whole one")
        frames = unpack_frames(lengths, read(UINT8, int(lengths.sum())), settings.frame_bytes)
        return frames.view(settings.dtype.newbyteorder("<")).reshape(rows, *settings.frame_shape)

    core, record_bytes = Sampler(settings), settings.record_bytes
    try:
        _check_one_frame(file)
        for stream, (oldest, events) in enumerate(extents):
            core.start_at(stream, oldest)
            for rows in _chunks(settings, events):
                steps, records = read(EVENT, rows), read(UINT8, rows, record_bytes)
                core.restore(stream, steps, _swap_records(records, settings), read_frames(rows))
        if body.read(1):
            raise ValueError("it holds more than its header says")
        core.check_mass(header["max_mass"])
        core.max_mass, core.random_state = header["max_mass"], header["random_state"]
    except OutOfMemory:
        raise
    except (KeyError, TypeError, ValueError, OverflowError, zstandard.ZstdError) as error:
        raise _Damaged(first_line(error).partition(";")[0]) from None
    return core
