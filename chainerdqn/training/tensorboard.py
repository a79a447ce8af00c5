"""Scalars in TensorBoard's file format.

The libraries that write it import PyTorch or TensorFlow wherever one is installed, which costs a run seconds
and hundreds of megabytes. The few fields that a scalar needs are encoded here instead.
"""

import math
import struct
from collections.abc import Mapping

_LARGEST_FLOAT32 = 3.4e38


def opening(wall_time: float) -> bytes:
    return _record(b"\x09" + struct.pack("<d", wall_time) + _field(3, b"brain.Event:2"))


def restart(wall_time: float, step: int) -> bytes:
    """Tells TensorBoard to drop what earlier files say from `step` on. Twice, since it ignores the first in a run."""
    return 2 * _record(b"\x09" + struct.pack("<d", wall_time) + b"\x10" + _varint(step) + _field(7, b"\x08\x01"))


def scalars(wall_time: float, step: int, values: Mapping[str, float]) -> bytes:
    summary = b"".join(_field(1, _field(1, tag.encode()) + b"\x15" + _float32(value)) for tag, value in values.items())
    return _record(b"\x09" + struct.pack("<d", wall_time) + b"\x10" + _varint(step % 2**64) + _field(5, summary))


def _float32(value: float) -> bytes:
    return struct.pack("<f", (math.inf if value > 0 else -math.inf) if abs(value) > _LARGEST_FLOAT32 else value)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    """A protocol buffer field of bytes, text or a message."""
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _record(event: bytes) -> bytes:
    length = struct.pack("<Q", len(event))
    return length + _masked_crc32c(length) + event + _masked_crc32c(event)


def _crc_table_entry(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC_TABLE = [_crc_table_entry(byte) for byte in range(256)]


def _masked_crc32c(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
