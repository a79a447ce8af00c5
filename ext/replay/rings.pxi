# Where steps are kept, and which of them are live. Nothing here checks its arguments.
#
# A stream numbers its steps 0, 1, 2, ... Step s, the frame it started from and its leaf in the tree share
# slot s % ring_size. An episode's last frame starts no step, so the frame store keeps it beside the ring:
# however short the episodes, every slot holds a step.
#
#     ... history for stacks | live items | steps that wait for their n-step return | the current frame
#                            first        ready                                     written

cdef enum:
    STOPS_RETURN = 1  # nothing is bootstrapped after this step
    ENDS_EPISODE = 2
    BEGINS_EPISODE = 4  # marks an event that is a first frame, not a step

cdef struct Step:
    int64_t action
    double mass  # to enter the tree with; 0 stands for the largest so far
    float reward
    uint16_t depth  # frames of its episode before it, at most stack - 1
    uint8_t flags

cdef struct Stream:
    int64_t origin  # the first step that was ever written: 0, unless the stream was loaded
    int64_t first
    int64_t ready
    int64_t written
    int64_t capacity
    int64_t base  # the ring's first slot
    int64_t first_slot
    int depth  # of the current frame
    bint is_open
    bint will_be_open  # scratch, for checking rows before any is recorded

cdef struct Event:
    int64_t action
    double mass
    float reward
    uint32_t flags

EVENT = np.dtype([("action", "i8"), ("mass", "f8"), ("reward", "f4"), ("flags", "u4")])


cdef class Rings:
    cdef readonly int64_t size
    cdef public double max_mass
    cdef int64_t stream_count, ring_size, frame_bytes
    cdef int stack, n_step
    cdef double gamma, alpha
    cdef cnp.dtype dtype
    cdef tuple frame_shape
    cdef Stream* streams
    cdef Step* steps
    cdef FrameStore frames
    cdef Fields fields
    cdef SumTree tree  # None if alpha is 0; else a leaf is positive exactly if its item is live
    cdef list memory

    def __cinit__(self, settings):
        self.stream_count, self.ring_size = settings.streams, settings.ring_size
        self.frame_shape, self.dtype = settings.frame_shape, settings.dtype
        self.frame_bytes = settings.frame_bytes
        self.stack, self.n_step = settings.stack, settings.n_step
        self.gamma, self.alpha = settings.gamma, settings.alpha
        self.max_mass = 1

        cdef int64_t slots = settings.slots, capacity = settings.capacity, i
        self.memory = []
        self.streams = <Stream*>aligned_zeros(self.memory, self.stream_count * sizeof(Stream))
        self.steps = <Step*>aligned_zeros(self.memory, slots * sizeof(Step))
        self.frames = CompressedFrames(settings) if settings.stores_patches else RawFrames(settings)
        self.fields = Fields(settings)
        self.tree = SumTree(slots) if self.alpha else None
        for i in range(self.stream_count):
            self.streams[i].capacity = capacity // self.stream_count + (i < capacity % self.stream_count)
            self.streams[i].base = self.streams[i].first_slot = i * self.ring_size

    @cython.final
    cdef inline int64_t shift(self, const Stream* stream, int64_t slot, int64_t by) noexcept nogil:
        """A slot's neighbour, less than one lap away."""
        slot += by
        if slot >= stream.base + self.ring_size:
            return slot - self.ring_size
        return slot + self.ring_size if slot < stream.base else slot

    @cython.final
    cdef inline int64_t slot_of(self, const Stream* stream, int64_t serial) noexcept nogil:
        return self.shift(stream, stream.first_slot, serial - stream.first)

    @cython.final
    cdef inline int64_t frame_before(self, const Stream* stream, int64_t slot, int back) noexcept nogil:
        """The position of the frame `back` steps before a slot's. An episode's first stands in for any before it."""
        return 2 * self.shift(stream, slot, -min(back, <int>self.steps[slot].depth))

    @cython.final
    cdef inline int64_t frame_after(self, const Stream* stream, int64_t slot) noexcept nogil:
        return 2 * slot + 1 if self.steps[slot].flags & ENDS_EPISODE else 2 * self.shift(stream, slot, 1)

    @cython.final
    cdef inline int64_t oldest(self, const Stream* stream) noexcept nogil:
        """The first step whose frame is still needed."""
        return max(stream.origin, stream.first - (self.stack - 1))

    @cython.final
    cdef void record(self, Stream* stream, const Event* event, const char* frame, const char* fields) noexcept nogil:
        """The only way in. A step needs an open episode. Room must be reserved for the frame, and for a
        beginning also for the last frame of the episode that it cuts short."""
        cdef int64_t slot = self.slot_of(stream, stream.written), before
        cdef Step* step = self.steps + slot
        if event.flags & BEGINS_EPISODE:
            before = self.shift(stream, slot, -1)
            if stream.is_open and stream.written > stream.origin and not self.steps[before].flags & ENDS_EPISODE:
                self.frames.start_reading()
                self.end_episode(stream, before, self.frames.get(2 * slot))
            self.frames.put(stream - self.streams, 2 * slot, frame)
            stream.depth, stream.is_open = 0, True
            return

        if step.flags & ENDS_EPISODE:
            self.frames.drop(2 * slot + 1)
        step[0] = Step(event.action, event.mass, event.reward, stream.depth, event.flags)
        if self.fields.record_bytes:
            memcpy(self.fields.at(slot), fields, self.fields.record_bytes)
        stream.written += 1
        if event.flags & ENDS_EPISODE:
            self.end_episode(stream, slot, frame)
        else:
            self.commit(stream, stream.written - (0 if event.flags & STOPS_RETURN else self.n_step - 1))
            self.frames.put(stream - self.streams, self.frame_after(stream, slot), frame)
            stream.depth = min(stream.depth + 1, self.stack - 1)

    @cython.final
    cdef void end_episode(self, Stream* stream, int64_t slot, const char* frame) noexcept nogil:
        self.steps[slot].flags |= ENDS_EPISODE
        self.frames.put(stream - self.streams, 2 * slot + 1, frame)
        self.commit(stream, stream.written)
        stream.is_open = False

    @cython.final
    cdef void commit(self, Stream* stream, int64_t end) noexcept nogil:
        """Make the steps before `end` live. In a full stream each takes the place of the oldest item."""
        cdef int64_t[2] leaves
        cdef double[2] masses
        cdef bint is_full
        while stream.ready < end:
            is_full = stream.ready - stream.first == stream.capacity
            if self.alpha:
                leaves[0], leaves[1] = self.slot_of(stream, stream.ready), stream.first_slot
                masses[0], masses[1] = self.steps[leaves[0]].mass or self.max_mass, 0
                self.max_mass = max(self.max_mass, masses[0])
                self.tree.assign(leaves, masses, 1 + is_full)
            stream.ready += 1
            if is_full:
                stream.first += 1
                stream.first_slot = self.shift(stream, stream.first_slot, 1)
            else:
                self.size += 1
