# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Atari preprocessing: palette lookup, maximum of two frames, grey, area resize, background.

From one step to the next most of a screen stays as it is, so only the rest is done again.
"""

from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memcmp, memcpy, memset

import numpy as np

cdef enum:
    MAX_SIDE = 512
    RUN = 8  # pixels that are compared at once

cdef struct Span:
    int start
    int end


cdef class Shrinker:
    """Turns pairs of screens into the area average of greys[first, second]. A grey over 255 stands for unknown.

    The caller may fill in unknown greys at any time, but must not change known ones.
    """

    cdef const uint16_t[:, ::1] greys
    cdef uint8_t[:, ::1] first, second, grey, small  # of the last call, if `remembers`
    cdef bint remembers
    cdef const uint8_t[:, ::1] background
    cdef object result  # the array behind `small`
    cdef int height, width

    def __cinit__(self, shape, small_shape, const uint16_t[:, ::1] greys not None):
        self.height, self.width = shape
        small_height, small_width = small_shape
        if greys.shape[0] != 256 or greys.shape[1] != 256:
            raise ValueError("the table of greys must be 256 x 256")
        if not (0 < small_height <= self.height <= MAX_SIDE and 0 < small_width <= self.width <= MAX_SIDE):
            raise ValueError(f"the output must be no larger than the screen, and that at most {MAX_SIDE} a side")
        self.first, self.second, self.grey = np.zeros((3, self.height, self.width), np.uint8)
        self.greys, self.result = greys, np.zeros((small_height, small_width), np.uint8)
        self.small, self.background = self.result, self.result.copy()

    def subtract(self, const uint8_t[:, ::1] background not None):
        """From now on, each pixel of the output is its distance from this one's."""
        if background.shape[0] != self.small.shape[0] or background.shape[1] != self.small.shape[1]:
            raise ValueError("the background must have the shape of the output")
        self.background, self.remembers = np.array(background), False

    def knows(self, const uint8_t[:, ::1] screen not None):
        """Whether every colour on the screen has a grey."""
        self.check(screen)
        cdef const uint8_t* now = &screen[0, 0]
        cdef const uint8_t* known = &self.first[0, 0]
        cdef int at, run, size = self.height * self.width
        cdef uint16_t seen = 0
        for run in range((size + RUN - 1) // RUN):
            if not self.remembers or (run + 1) * RUN > size or memcmp(now + run * RUN, known + run * RUN, RUN):
                for at in range(run * RUN, min((run + 1) * RUN, size)):
                    seen |= self.greys[now[at], now[at]]
        return seen < 256

    def shrink(self, const uint8_t[:, ::1] first not None, const uint8_t[:, ::1] second not None):
        """A new array, or None if a grey was unknown."""
        self.check(first)
        self.check(second)
        cdef Span changed[MAX_SIDE]
        cdef Span span
        cdef int y, row, rows = self.small.shape[0]
        cdef uint16_t seen = 0
        for y in range(self.height):
            changed[y] = Span(self.width, 0)
            if not self.remembers or (
                memcmp(&first[y, 0], &self.first[y, 0], self.width)
                or memcmp(&second[y, 0], &self.second[y, 0], self.width)
            ):
                seen |= self.take_row(y, &first[y, 0], &second[y, 0], &changed[y])
        self.remembers = seen < 256
        if not self.remembers:
            return None
        for row in range(rows):
            span = Span(self.width, 0)
            for y in range(row * self.height // rows, ((row + 1) * self.height - 1) // rows + 1):
                span = Span(min(span.start, changed[y].start), max(span.end, changed[y].end))
            if span.end:
                self.average(row, span)
        return self.result.copy()

    cdef int check(self, const uint8_t[:, ::1] screen) except -1:
        if screen.shape[0] != self.height or screen.shape[1] != self.width:
            raise ValueError(f"a screen must be {self.height} x {self.width}")
        return 0

    cdef uint16_t take_row(self, int y, const uint8_t* first, const uint8_t* second, Span* changed) noexcept:
        """Widens `changed` to the pixels that are new. Returns the bitwise or of the greys that it looked up."""
        cdef uint8_t* old_first = &self.first[y, 0]
        cdef uint8_t* old_second = &self.second[y, 0]
        cdef uint8_t* grey = &self.grey[y, 0]
        cdef const uint16_t* greys = &self.greys[0, 0]
        cdef uint16_t value, seen = 0
        cdef int x, run, start, width = self.width
        cdef bint remembers = self.remembers
        for run in range((width + RUN - 1) // RUN):
            start = run * RUN
            if remembers and start + RUN <= width and not (
                memcmp(first + start, old_first + start, RUN) or memcmp(second + start, old_second + start, RUN)
            ):
                continue
            changed[0] = Span(min(changed.start, start), min(start + RUN, width))
            for x in range(start, min(start + RUN, width)):
                value = greys[first[x] << 8 | second[x]]
                grey[x], seen = <uint8_t>value, seen | value
        memcpy(old_first, first, width)
        memcpy(old_second, second, width)
        return seen

    cdef void average(self, int row, Span changed) noexcept:
        # Lengths are in units that make every overlap whole: a source pixel is rows x columns, an output one
        # height x width.
        cdef int x, y, rows = self.small.shape[0], columns = self.small.shape[1]
        cdef int height = self.height, width = self.width
        cdef Span cells = Span(changed.start * columns // width, (changed.end * columns - 1) // width + 1)
        cdef Span pixels = Span(cells.start * width // columns, (cells.end * width - 1) // columns + 1)
        cdef uint32_t sums[MAX_SIDE]
        cdef uint16_t overlap
        cdef const uint8_t* grey
        memset(sums, 0, width * sizeof(uint32_t))
        for y in range(row * height // rows, ((row + 1) * height - 1) // rows + 1):
            overlap, grey = min((y + 1) * rows, (row + 1) * height) - max(y * rows, row * height), &self.grey[y, 0]
            for x in range(pixels.start, pixels.end):
                sums[x] += <uint32_t>grey[x] * overlap

        cdef uint8_t* out = &self.small[row, cells.start]
        cdef const uint8_t* background = &self.background[row, cells.start]
        # So much of the first pixel belongs to the cell before.
        cdef int outside = cells.start * width - pixels.start * columns, room = width + outside
        cdef int total = -<int>sums[pixels.start] * outside
        cdef double reciprocal = 1.0 / (height * width)
        for x in range(pixels.start, pixels.end):
            if room > columns:
                total += sums[x] * columns
                room -= columns
            else:
                out[0] = abs(<int>((total + <int>sums[x] * room) * reciprocal + 0.5) - background[0])
                out, background = out + 1, background + 1
                total = sums[x] * (columns - room)
                room += width - columns
