# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Atari preprocessing in one pass: palette lookup, maximum of two frames, grey, area resize."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memset

cdef enum:
    MAX_SIDE = 512


def shrink(
    const uint8_t[:, ::1] first not None,
    const uint8_t[:, ::1] second not None,
    const uint16_t[:, ::1] greys not None,
    uint8_t[:, ::1] out not None,
):
    """Set `out` to the area average of greys[first, second]. False if a grey was over 255 (unknown)."""
    cdef Py_ssize_t height = first.shape[0], width = first.shape[1]
    if second.shape[0] != height or second.shape[1] != width:
        raise ValueError("the two screens must have the same shape")
    if greys.shape[0] != 256 or greys.shape[1] != 256:
        raise ValueError("the table of greys must be 256 x 256")
    if not (0 < out.shape[0] <= height <= MAX_SIDE and 0 < out.shape[1] <= width <= MAX_SIDE):
        raise ValueError(f"the output must be no larger than the screen, and that at most {MAX_SIDE} a side")
    cdef uint16_t seen
    with nogil:
        seen = _shrink(&first[0, 0], &second[0, 0], &greys[0, 0], height, width, &out[0, 0], out.shape[0], out.shape[1])
    return seen < 256


cdef uint16_t _shrink(
    const uint8_t* first, const uint8_t* second, const uint16_t* greys, int height, int width,
    uint8_t* out, int out_height, int out_width,
) noexcept nogil:
    # Lengths are in units that make every overlap whole: a source row is out_height long, an output row height.
    cdef uint16_t row[MAX_SIDE]
    cdef uint32_t sums[MAX_SIDE]
    cdef uint16_t seen = 0, inside, beyond
    cdef int x, y, room = height
    memset(sums, 0, sizeof(sums))
    for y in range(height):
        for x in range(width):
            row[x] = greys[first[y * width + x] << 8 | second[y * width + x]]
        inside = min(room, out_height)
        for x in range(width):
            seen |= row[x]
            sums[x] += <uint32_t>row[x] * inside
        room -= inside
        if room == 0:
            _shrink_row(sums, width, out, out_width, height * width)
            out += out_width
            beyond = out_height - inside
            for x in range(width):
                sums[x] = <uint32_t>row[x] * beyond
            room = height - beyond
    return seen


cdef inline void _shrink_row(const uint32_t* sums, int width, uint8_t* out, int out_width, int area) noexcept nogil:
    cdef uint32_t total = 0
    cdef int x, room = width
    cdef double reciprocal = 1.0 / area
    for x in range(width):
        if room > out_width:
            total += sums[x] * out_width
            room -= out_width
        else:
            out[0] = <uint8_t><int>((total + sums[x] * room) * reciprocal + 0.5)
            out += 1
            total = sums[x] * (out_width - room)
            room += width - out_width
