# Frame stores. They know nothing of steps or episodes, only positions: 2 * slot for the frame that a slot's
# step starts from, and 2 * slot + 1 for the last frame of an episode that ends with it. Few odd ones are in use.


cdef class FrameStore:
    cdef int64_t frame_bytes
    cdef list memory
    cdef Pool pool

    def __cinit__(self, settings):
        self.frame_bytes = settings.frame_bytes
        self.memory = []

    cdef int64_t pooled_bytes(self) noexcept:
        """The part of the pool that holds frames."""
        return self.pool.total_bytes - self.pool.free_count * self.pool.block_bytes

    cdef int reserve(self, int64_t frames, int64_t last_frames) except -1:
        """Make room to put so many frames, of which so many at odd positions."""
        raise NotImplementedError

    cdef void put(self, int64_t stream, int64_t position, const char* frame) noexcept nogil:
        """Keep a stream's next frame. An odd position must be empty."""

    cdef void drop(self, int64_t position) noexcept nogil:
        """Empty an odd position."""

    cdef void start_reading(self) noexcept nogil:
        """Comes before each run of calls to `get`."""

    cdef const char* get(self, int64_t position) noexcept nogil:
        """A frame, until the next call. Frames come fastest in the order in which they were put."""

    cdef void expect(self, int64_t position) noexcept nogil:
        """A hint that `get` will ask for this even position and the next, some rows later."""


@cython.final
cdef class RawFrames(FrameStore):
    cdef char* frames
    cdef char** last_frames

    def __cinit__(self, settings):
        self.frames = <char*>aligned_zeros(self.memory, settings.slots * self.frame_bytes)
        self.last_frames = <char**>aligned_zeros(self.memory, settings.slots * sizeof(char*))
        self.pool = Pool(self.frame_bytes)

    cdef int reserve(self, int64_t frames, int64_t last_frames) except -1:
        return self.pool.reserve(last_frames)

    cdef void put(self, int64_t stream, int64_t position, const char* frame) noexcept nogil:
        if position & 1:
            self.last_frames[position >> 1] = self.pool.take()
        memcpy(<char*>self.get(position), frame, self.frame_bytes)

    cdef void drop(self, int64_t position) noexcept nogil:
        self.pool.give_back(self.last_frames[position >> 1])

    cdef const char* get(self, int64_t position) noexcept nogil:
        return self.last_frames[position >> 1] if position & 1 else self.frames + (position >> 1) * self.frame_bytes

    cdef void expect(self, int64_t position) noexcept nogil:
        prefetch(self.get(position))
        prefetch(self.get(position + 2))


# The compressed store writes each stream as a log, in blocks. A frame is logged as patches to the one before
# or, if it opens a block or that is no shorter, whole. So every frame is a whole one and the patches up to some end:
#
#     users | whole frame | patches | patches | patches | whole frame | patches | ...
#             key                             end

cdef enum:
    FRAMES_PER_BLOCK = 3  # whole ones. More would save a little memory, and take longer to decode.

cdef struct Entry:
    int64_t* block  # starts with the number of entries that use it
    uint32_t key
    uint32_t end


@cython.final
cdef class CompressedFrames(FrameStore):
    cdef Entry* entries  # by position
    cdef Entry* newest  # by stream
    cdef char* newest_frames
    cdef Entry shown  # what `canvas` holds
    cdef char* canvas
    cdef int64_t streams, block_bytes

    def __cinit__(self, settings):
        self.streams = settings.streams
        self.block_bytes = sizeof(int64_t) + FRAMES_PER_BLOCK * self.frame_bytes
        self.entries = <Entry*>aligned_zeros(self.memory, 2 * settings.slots * sizeof(Entry))
        self.newest = <Entry*>aligned_zeros(self.memory, self.streams * sizeof(Entry))
        self.newest_frames = <char*>aligned_zeros(self.memory, self.streams * self.frame_bytes)
        self.canvas = <char*>aligned_zeros(self.memory, self.frame_bytes)
        self.pool = Pool(self.block_bytes)

    cdef int64_t pooled_bytes(self) noexcept:
        cdef int64_t used = FrameStore.pooled_bytes(self), stream
        for stream in range(self.streams):
            if self.newest[stream].block:  # which is still being filled
                used -= self.block_bytes - self.newest[stream].end
        return used

    cdef int reserve(self, int64_t frames, int64_t last_frames) except -1:
        return self.pool.reserve(min(frames, frames // FRAMES_PER_BLOCK + self.streams))

    cdef void put(self, int64_t stream, int64_t position, const char* frame) noexcept nogil:
        cdef Entry entry = self.newest[stream]
        cdef int64_t size = self.frame_bytes, length = -1
        cdef int64_t room = self.block_bytes - entry.end if entry.block else 0
        cdef char* previous = self.newest_frames + stream * size
        if entry.block:
            length = find_patches(previous, frame, size, <char*>entry.block + entry.end, min(room, size))
        if length >= 0:
            apply_patches(previous, size, <char*>entry.block + entry.end, length)
            entry.end += length
        else:
            if room < size:
                entry.block, entry.end = <int64_t*>self.pool.take(), sizeof(int64_t)
                entry.block[0] = 0
            memcpy(previous, frame, size)
            memcpy(<char*>entry.block + entry.end, previous, size)
            entry.key = entry.end
            entry.end += size
        self.replace(self.newest + stream, entry)
        self.replace(self.entries + position, entry)

    cdef void drop(self, int64_t position) noexcept nogil:
        self.replace(self.entries + position, Entry(NULL, 0, 0))

    cdef inline void replace(self, Entry* old, Entry new) noexcept nogil:
        if new.block:
            new.block[0] += 1
        if old.block:
            old.block[0] -= 1
            if old.block[0] == 0:
                self.pool.give_back(old.block)
        old[0] = new

    cdef void start_reading(self) noexcept nogil:
        self.shown.block = NULL

    cdef const char* get(self, int64_t position) noexcept nogil:
        cdef Entry entry = self.entries[position]
        cdef const char* log = <char*>entry.block
        cdef int64_t start = self.shown.end
        if not (entry.block == self.shown.block and entry.key == self.shown.key and start <= entry.end):
            memcpy(self.canvas, log + entry.key, self.frame_bytes)
            start = entry.key + self.frame_bytes
        apply_patches(self.canvas, self.frame_bytes, log + start, entry.end - start)
        self.shown = entry
        return self.canvas

    cdef void expect(self, int64_t position) noexcept nogil:
        prefetch(self.entries + position)
        prefetch(self.entries + position + 2)
