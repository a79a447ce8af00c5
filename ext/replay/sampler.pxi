# Draws items and gathers them into batches. An item's key is serial * streams + stream.

cdef struct Columns:
    int64_t* keys
    char* observations
    int64_t* actions  # not used if they are a field
    float* returns
    float* discounts
    char* next_observations
    float* weights
    bint named  # the observations are to hold their frames' names

cdef enum:
    LOOKAHEAD = 16  # rows between asking for an item's memory and reading it
    LINE = 64


cdef inline double uniform(uint64_t* state) noexcept nogil:
    """A number in [0, 1) from SplitMix64 (Steele, Lea and Flood, 2014), for which every state is valid."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t bits = state[0]
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return <int64_t>((bits ^ (bits >> 31)) >> 11) / 9007199254740992.0


@cython.final
cdef class Sampler(Recorder):
    """The whole buffer but for its lock: calls must not overlap."""

    cdef public uint64_t random_state
    cdef cnp.npy_intp pair_dims[35]  # 2, rows, then an observation's shape
    cdef int pair_ndim
    cdef bint frames_are_small
    cdef int64_t* stream_ends  # running sums of the streams' sizes
    cdef int64_t* slots  # with `masses`, scratch space for `scratch_rows` rows
    cdef double* masses
    cdef int64_t scratch_rows
    cdef list scratch

    def __cinit__(self, settings):
        shape = (2, 0, *settings.observation_shape)
        self.pair_ndim = len(shape)
        for axis, length in enumerate(shape):
            self.pair_dims[axis] = length
        self.frames_are_small = self.frame_bytes < 16 * LINE
        self.stream_ends = <int64_t*>aligned_zeros(self.memory, self.stream_count * sizeof(int64_t))

    def sample(self, size, beta, out, bint named):
        cdef int64_t rows = integer(size, "size", 1, MAX_LEAVES)
        cdef double exponent = number(beta, "beta")
        check_range(exponent, "beta", 0, FLT_MAX)
        if self.size == 0:
            raise InputError(f"the buffer has no items yet; append n_step = {self.n_step} steps first")
        cdef Columns columns
        arrays = self.batch_arrays(rows, out, named, &columns)
        with nogil:
            if self.alpha:
                self.draw_by_mass(rows)
                self.weigh(rows, 1, exponent, columns.weights)
            else:
                self.draw_uniformly(rows)
            self.gather(rows, &columns, not self.alpha)
        self.gather_fields(rows, arrays)
        return arrays

    def sample_sequences(self, count, length, beta):
        """A batch whose row t * count + i is the step t after the i-th drawn item, and which rows lead to the next.

        A sequence that reaches its stream's newest item goes on at the oldest, so no item is drawn less than others.
        """
        cdef int64_t starts = integer(count, "count", 1, MAX_LEAVES)
        cdef int64_t steps = integer(length, "length", 1, MAX_LEAVES // starts), rows = starts * steps, i, slot
        cdef double exponent = number(beta, "beta")
        check_range(exponent, "beta", 0, FLT_MAX)
        if self.size == 0:
            raise InputError(f"the buffer has no items yet; append n_step = {self.n_step} steps first")
        cdef Columns columns
        arrays, continues = self.batch_arrays(rows, None, False, &columns), np.zeros((steps, starts), bool)
        cdef char* flags = data(continues)
        with nogil:
            if self.alpha:
                self.draw_by_mass(starts)
            else:
                self.draw_uniformly(starts)
            for i in range(rows - starts):
                slot = self.slots[i + starts] = self.neighbour(self.slots[i], 1)
                flags[i] = not self.steps[self.slots[i]].flags and slot != self.streams[slot // self.ring_size].first_slot
            if self.alpha:
                self.weigh(rows, steps, exponent, columns.weights)
            self.gather(rows, &columns, not self.alpha)
        self.gather_fields(rows, arrays)
        return arrays, continues

    cdef int64_t neighbour(self, int64_t slot, int64_t by) noexcept nogil:
        """The live item after (1) or before (-1) this one, in a ring of its stream's live items."""
        cdef const Stream* stream = self.streams + slot // self.ring_size
        cdef int64_t newest = self.slot_of(stream, stream.ready - 1)
        if slot == (newest if by > 0 else stream.first_slot):
            return stream.first_slot if by > 0 else newest
        return self.shift(stream, slot, by)

    def shuffled_keys(self):
        keys = np.empty(self.size, INT64)
        cdef int64_t* key = <int64_t*>data(keys)
        cdef int64_t count = 0, stream, serial, other
        with nogil:
            for stream in range(self.stream_count):
                for serial in range(self.streams[stream].first, self.streams[stream].ready):
                    other = <int64_t>(uniform(&self.random_state) * (count + 1))
                    key[count] = key[other]
                    key[other] = serial * self.stream_count + stream
                    count += 1
        return keys

    def take(self, keys, out, bint named):
        """The items among `keys` that are still live, or None. They fill the first rows of `out`."""
        keys = column(keys, "keys", INT64)
        cdef int64_t rows = 0, i
        self.reserve_scratch(len(keys))
        for i in range(len(keys)):
            self.slots[rows] = self.locate((<int64_t*>data(keys))[i], i)
            rows += self.slots[rows] >= 0
        if rows == 0:
            return None
        if out is not None:
            out = None if len(out[0]) < rows else tuple([a if a is None else a[:rows] for a in out])
        cdef Columns columns
        arrays = self.batch_arrays(rows, out, named, &columns)
        with nogil:
            self.gather(rows, &columns, True)
        self.gather_fields(rows, arrays)
        return arrays

    def read_frames(self, names, out):
        names = column(names, "names", INT64)
        cdef int64_t count = len(names), i, key, slot
        shape = (count, *self.frame_shape)
        if not (isinstance(out, np.ndarray) and out.shape == shape and out.dtype == self.dtype and out.flags.carray):
            raise InputError(f"out must be a writable C-contiguous {self.dtype} array of shape {shape}")
        cdef const int64_t* name = <int64_t*>data(names)
        cdef const Stream* stream
        self.reserve_scratch(count)
        for i in range(count):
            key = max(name[i], 0) // 2
            stream = self.streams + key % self.stream_count
            if name[i] < 0 or not self.oldest(stream) <= key // self.stream_count < stream.written:
                raise InputError(f"names[{i}] is {name[i]}, a frame that the buffer does not hold; draw again")
            slot = self.slot_of(stream, key // self.stream_count)
            self.slots[i] = self.frame_after(stream, slot) if name[i] % 2 else 2 * slot
        cdef char* target = data(out)
        if count * self.frame_bytes < BULK_BYTES:
            self.copy_frames(count, target)
        else:
            with nogil:
                self.copy_frames(count, target)

    cdef void copy_frames(self, int64_t count, char* target) noexcept nogil:
        cdef int64_t i
        self.frames.start_reading()
        for i in range(count):
            self.copy_frame(target + i * self.frame_bytes, NULL, self.frames.get(self.slots[i]))

    def update_priorities(self, keys, priorities):
        keys = column(keys, "keys", INT64)
        cdef int64_t count = len(keys), live = 0, i
        priorities = column(priorities, "priorities", FLOAT64, count)
        cdef const int64_t* key = <int64_t*>data(keys)
        cdef const double* priority = <double*>data(priorities)
        cdef double max_mass = self.max_mass
        self.reserve_scratch(count)
        for i in range(count):
            self.slots[live] = self.locate(key[i], i)
            self.masses[live] = self.mass_of(priority[i], "priorities", i)
            if self.slots[live] >= 0:
                max_mass = max(max_mass, self.masses[live])
                live += 1
        if self.alpha:
            self.tree.assign(self.slots, self.masses, live)
            self.max_mass = max_mass

    cdef int64_t locate(self, int64_t key, int64_t row) except -2:
        """The slot of a key's item, or -1 if it was evicted."""
        cdef int64_t serial = key if self.stream_count == 1 else key // self.stream_count
        if key < 0 or serial >= self.streams[key - serial * self.stream_count].ready:
            raise InputError(f"keys[{row}] is {key}, which this buffer never gave out; pass a batch's keys")
        cdef Stream* stream = self.streams + (key - serial * self.stream_count)
        return self.slot_of(stream, serial) if serial >= stream.first else -1

    cdef void draw_by_mass(self, int64_t rows) noexcept nogil:
        """One draw from each of `rows` equal parts of the total mass (Schaul et al., 2016)."""
        cdef double part = self.tree.sum() / rows
        cdef int64_t i
        for i in range(rows):
            self.masses[i] = (i + uniform(&self.random_state)) * part
        self.tree.descend(self.masses, self.slots, rows)

    cdef void weigh(self, int64_t rows, int64_t length, double beta, float* weights) noexcept nogil:
        """(size * probability) ** -beta, divided by the largest such value in the batch.

        In sequences of `length`, an item is drawn with each of the items before it, too.
        """
        cdef double lightest = INFINITY
        cdef int64_t i, slot
        for i in range(rows):
            slot = self.slots[i]
            self.masses[i] = self.tree.level[0][slot]
            for _ in range(length - 1):
                slot = self.neighbour(slot, -1)
                self.masses[i] += self.tree.level[0][slot]
            lightest = min(lightest, self.masses[i])
        for i in range(rows):
            weights[i] = <float>pow(lightest / self.masses[i], beta)

    cdef void draw_uniformly(self, int64_t rows) noexcept nogil:
        cdef int64_t i, rank, index, span, end = 0
        for i in range(self.stream_count):
            end += self.streams[i].ready - self.streams[i].first
            self.stream_ends[i] = end
        for i in range(rows):
            rank = <int64_t>(uniform(&self.random_state) * self.size)
            index, span = 0, self.stream_count
            while span > 1:  # bisect for the first stream that ends after `rank`
                index += span // 2 * (self.stream_ends[index + span // 2 - 1] <= rank)
                span -= span // 2
            self.slots[i] = self.slot_of(
                self.streams + index, self.streams[index].ready - (self.stream_ends[index] - rank)
            )

    cdef void gather(self, int64_t rows, const Columns* out, bint unweighted) noexcept nogil:
        cdef int64_t i, slot
        self.frames.start_reading()
        for i in range(-LOOKAHEAD, rows):
            if i + LOOKAHEAD < rows:
                slot = self.slots[i + LOOKAHEAD]
                prefetch(self.steps + slot)
                prefetch(&self.steps[min(slot + self.n_step - 1, self.stream_count * self.ring_size - 1)].flags)
                self.frames.expect(2 * slot)
            if i >= 0:
                self.gather_item(self.slots[i], out, i)
                if unweighted:
                    out.weights[i] = 1

    cdef int gather_fields(self, int64_t rows, tuple arrays) except -1:
        """May move each of `slots` on to its item's last step."""
        cdef int64_t row
        self.fields.gather(self.slots, rows, arrays, False)
        if self.fields.any_of_last_step:
            for row in range(rows):
                for _ in range(self.n_step - 1):
                    if self.steps[self.slots[row]].flags:
                        break
                    self.slots[row] = self.shift(self.streams + self.slots[row] // self.ring_size, self.slots[row], 1)
            self.fields.gather(self.slots, rows, arrays, True)
        return 0

    cdef inline void gather_item(self, int64_t slot, const Columns* out, int64_t row) noexcept nogil:
        cdef int64_t index = 0 if self.stream_count == 1 else slot // self.ring_size
        cdef const Stream* stream = self.streams + index
        cdef int64_t age = slot - stream.first_slot + (self.ring_size if slot < stream.first_slot else 0)
        out.keys[row] = (stream.first + age) * self.stream_count + index
        if not self.fields.has_action:
            out.actions[row] = self.steps[slot].action

        cdef int64_t last = slot
        cdef int horizon = 1
        cdef double total = self.steps[slot].reward, discount = self.gamma
        while horizon < self.n_step and not self.steps[last].flags:
            last = self.shift(stream, last, 1)
            total += discount * self.steps[last].reward
            discount *= self.gamma
            horizon += 1
        out.returns[row] = <float>total
        out.discounts[row] = 0 if self.steps[last].flags & STOPS_RETURN else <float>discount

        # The two stacks overlap, shifted by the horizon: a frame that is in both is read once.
        cdef int64_t size = sizeof(int64_t) if out.named else self.frame_bytes, position
        cdef char* now = out.observations + row * self.stack * size
        cdef char* later = out.next_observations + row * self.stack * size
        cdef char* twin
        cdef int place, top = self.stack - 1
        for place in range(self.stack):
            twin = later + (place - horizon) * size if place >= horizon else NULL
            position = self.frame_before(stream, slot, top - place)
            self.deliver(stream, position, now + place * size, twin, out.named)
        for place in range(max(0, self.stack - horizon), top):
            position = self.frame_before(stream, last, top - 1 - place)
            self.deliver(stream, position, later + place * size, NULL, out.named)
        self.deliver(stream, self.frame_after(stream, last), later + top * size, NULL, out.named)

    cdef inline void deliver(
        self, const Stream* stream, int64_t position, char* target, char* twin, bint named
    ) noexcept nogil:
        if not named:
            self.copy_frame(target, twin, self.frames.get(position))
            return
        (<int64_t*>target)[0] = self.name_of(stream, position)
        if twin:
            (<int64_t*>twin)[0] = (<int64_t*>target)[0]

    cdef int64_t name_of(self, const Stream* stream, int64_t position) noexcept nogil:
        cdef int64_t age = (self.slot_of(stream, stream.written) - position // 2 + self.ring_size) % self.ring_size
        cdef int64_t key = (stream.written - age) * self.stream_count + (stream - self.streams)
        # The current frame's slot may yet get another episode's first, so it is named after the step before.
        return 2 * key + position % 2 if age else 2 * (key - self.stream_count) + 1

    cdef inline void copy_frame(self, char* target, char* twin, const char* source) noexcept nogil:
        """Copy to one or two places. Unlike the hardware's prefetching, ours goes on past a page's end."""
        cdef int64_t size = self.frame_bytes, line, start
        if self.frames_are_small:  # if GCC saw the bound on the size, it would emit a slow `rep movs`
            memcpy(target, source, size)
            if twin:
                memcpy(twin, source, size)
            return
        for line in range((size + LINE - 1) // LINE):
            start = min(line * LINE, size - LINE)  # the last line may overlap the one before
            prefetch_far(source + start + 32 * LINE)
            prefetch(target + start + 16 * LINE)
            memcpy(target + start, source + start, LINE)
            if twin:
                prefetch(twin + start + 16 * LINE)
                memcpy(twin + start, source + start, LINE)

    cdef int reserve_scratch(self, int64_t rows) except -1:
        if rows > self.scratch_rows:
            self.scratch_rows, self.scratch = 0, []
            self.slots = <int64_t*>aligned_zeros(self.scratch, rows * sizeof(int64_t))
            self.masses = <double*>aligned_zeros(self.scratch, rows * sizeof(double))
            self.scratch_rows = rows
        return 0

    cdef tuple batch_arrays(self, cnp.npy_intp rows, out, bint named, Columns* columns):
        """A batch's eight fields and then its extras: new, or the checked ones of `out`. Fills in `columns`."""
        self.pair_dims[1] = rows
        if out is not None and not self.fits(out, rows):
            raise InputError(f"out must be a writable batch such as sample({rows}) returns")
        cdef tuple arrays = self.new_arrays(rows, named) if out is None else out
        self.reserve_scratch(rows)
        columns[0] = Columns(
            <int64_t*>data(arrays[0]), data(arrays[1]), <int64_t*>data(arrays[2]), <float*>data(arrays[3]),
            <float*>data(arrays[4]), data(arrays[5]), <float*>data(arrays[6]), named,
        )
        return arrays

    cdef tuple new_arrays(self, cnp.npy_intp rows, bint named):
        cdef int64_t frame_bytes = sizeof(int64_t) if named else self.frame_bytes
        cdef double size = rows * (2.0 * self.stack * frame_bytes + self.fields.file_bytes + 44)
        if size > 1e8:
            require_memory(int(size), f"a batch of {rows:,} items", "draw smaller batches")
        self.pair_dims[1] = rows
        # With one block for both observations, malloc keeps its pages from batch to batch.
        pair = np.empty((2, rows, self.stack), INT64) if named else empty(self.pair_ndim, self.pair_dims, self.dtype)
        arrays = (
            empty(1, &rows, INT64), pair[0], empty(1, &rows, INT64), empty(1, &rows, FLOAT32),
            empty(1, &rows, FLOAT32), pair[1], empty(1, &rows, FLOAT32), None,
        )
        return self.fields.with_columns(arrays, rows) if self.fields.record_bytes else arrays

    cdef bint fits(self, out, cnp.npy_intp rows) except -1:
        if type(out) is not tuple or len(out) != 8 + len(self.fields.extras):
            return False
        cdef Field field
        for field in self.fields.fields:
            if not (field.is_column(out[field.place], rows) and cnp.PyArray_ISWRITEABLE(out[field.place])):
                return False
        return (
            is_target(out[0], INT64, 1, &rows)
            and is_target(out[1], self.dtype, self.pair_ndim - 1, self.pair_dims + 1)
            and (self.fields.has_action or is_target(out[2], INT64, 1, &rows))
            and is_target(out[3], FLOAT32, 1, &rows)
            and is_target(out[4], FLOAT32, 1, &rows)
            and is_target(out[5], self.dtype, self.pair_ndim - 1, self.pair_dims + 1)
            and is_target(out[6], FLOAT32, 1, &rows)
            and (self.fields.goal_size or out[7] is None)
        )


cdef inline bint is_target(value, cnp.dtype dtype, int ndim, const cnp.npy_intp* shape):
    return is_plain(value, dtype, ndim, shape) and cnp.PyArray_ISWRITEABLE(value)
