# What a step holds beyond the usual: a goal, an action that is not one int64, and extras. They lie side by side
# in one record per slot, which is empty for a buffer that has none of them. In memory a long array of booleans
# takes one bit each; callers, batches and files have a byte.

cdef cnp.ndarray NO_RECORDS = np.empty(0, UINT8)
cdef uint64_t EACH_BYTE = 0x0101010101010101ULL


cdef inline uint64_t nonzero_bytes(uint64_t word) noexcept nogil:
    """1 in each byte that is not 0."""
    return (((word & 0x7F * EACH_BYTE) + 0x7F * EACH_BYTE) | word) >> 7 & EACH_BYTE


cdef void pack_bits(uint8_t* bits, const char* flags, int64_t count) noexcept nogil:
    """Eight flags into each byte. There must be eight at least, as the last byte may overlap the one before."""
    cdef int64_t i
    for i in range((count + 7) // 8):
        bits[i] = nonzero_bytes(word_at(flags + min(8 * i, count - 8))) * 0x0102040810204080ULL >> 56


cdef void unpack_bits(char* flags, const uint8_t* bits, int64_t count) noexcept nogil:
    cdef int64_t i
    cdef uint64_t word
    for i in range((count + 7) // 8):
        word = nonzero_bytes(bits[i] * EACH_BYTE & 0x8040201008040201ULL)
        memcpy(flags + min(8 * i, count - 8), &word, WORD)


@cython.final
cdef class Field:
    cdef str name, plural
    cdef cnp.dtype dtype
    cdef tuple shape
    cdef cnp.npy_intp dims[17]  # rows, then the shape
    cdef int64_t size  # of a value
    cdef int64_t offset, stored_size  # in a record
    cdef int place  # in a batch
    cdef bint is_of_last_step

    def __cinit__(self, spec, int64_t offset):
        self.name, self.plural, self.place = spec.name, spec.plural, spec.place
        self.is_of_last_step = spec.is_of_last_step
        self.shape, self.dtype = spec.shape, spec.dtype
        self.size, self.offset, self.stored_size = spec.size, offset, spec.stored_size
        for axis, length in enumerate(self.shape):
            self.dims[axis + 1] = length

    cdef inline void store(self, char* record, const char* value) noexcept:
        if self.stored_size < self.size:
            pack_bits(<uint8_t*>record + self.offset, value, self.size)
        else:
            memcpy(record + self.offset, value, self.size)

    cdef inline void fetch(self, char* value, const char* record) noexcept:
        if self.stored_size < self.size:
            unpack_bits(value, <const uint8_t*>record + self.offset, self.size)
        else:
            memcpy(value, record + self.offset, self.size)

    cdef cnp.ndarray column(self, cnp.npy_intp rows):
        self.dims[0] = rows
        return empty(len(self.shape) + 1, self.dims, self.dtype)

    cdef bint is_column(self, value, cnp.npy_intp rows):
        self.dims[0] = rows
        return is_plain(value, self.dtype, len(self.shape) + 1, self.dims)


@cython.final
cdef class Fields:
    cdef list fields
    cdef dict extras
    cdef bint has_action, any_of_last_step
    cdef int64_t goal_size, record_bytes, file_bytes
    cdef char* records
    cdef list memory

    def __cinit__(self, settings):
        self.extras, self.has_action, self.goal_size = settings.extras, not settings.plain_actions, settings.goal_size
        self.fields, self.memory = [], []
        for spec in settings.fields:
            field = Field(spec, self.record_bytes)
            self.fields.append(field)
            self.record_bytes += (<Field>field).stored_size
            self.file_bytes += (<Field>field).size
            self.any_of_last_step |= (<Field>field).is_of_last_step
        self.records = <char*>aligned_zeros(self.memory, settings.slots * self.record_bytes)

    cdef inline char* at(self, int64_t slot) noexcept nogil:
        return self.records + slot * self.record_bytes

    cdef cnp.ndarray pack(self, goals, actions, extras, int64_t rows):
        """Checked records from a caller's columns or, if `rows` is -1, from one step's values."""
        if not self.record_bytes and goals is None and extras is None:
            return NO_RECORDS
        cdef list values = self.in_order(goals, actions, extras)
        cdef cnp.npy_intp[2] dims = [1 if rows < 0 else rows, self.record_bytes]
        cdef Field field
        cdef int64_t index, row
        for index, field in enumerate(self.fields):
            value = values[index]
            if rows >= 0 and not field.is_column(value, rows):
                values[index] = converted(value, field.plural, field.dtype, (rows, *field.shape))
            elif rows < 0 and not is_plain(value, field.dtype, len(field.shape), field.dims + 1):
                values[index] = converted(value, field.name, field.dtype, field.shape)
        records = empty(2, dims, UINT8)
        for index, field in enumerate(self.fields):
            for row in range(dims[0]):
                field.store(data(records) + row * dims[1], data(values[index]) + row * field.size)
        return records

    cdef void to_file(self, char* values, int64_t slot) noexcept:
        """A slot's values, side by side as a file has them."""
        cdef Field field
        for field in self.fields:
            field.fetch(values, self.at(slot))
            values += field.size

    cdef cnp.ndarray from_file(self, stored, int64_t rows):
        """Records from rows such as `to_file` writes."""
        stored = converted(stored, "records", UINT8, (rows, self.file_bytes))
        records = np.empty((rows, self.record_bytes), UINT8)
        cdef const char* values = data(stored)
        cdef Field field
        cdef int64_t row
        for row in range(rows):
            for field in self.fields:
                field.store(data(records) + row * self.record_bytes, values)
                values += field.size
        return records

    cdef list in_order(self, goals, actions, extras):
        if (goals is None) != (self.goal_size == 0):
            remedy = "pass a goal with every step" if self.goal_size else "pass no goal"
            raise InputError(f"the buffer's goal_size is {self.goal_size}; {remedy}")
        if extras is None:
            extras = {}
        if type(extras) is not dict and not isinstance(extras, Mapping):
            raise InputError(f"extras must be a dict from names to values, not {shown(extras)}")
        cdef list values = [goals] if self.goal_size else []
        if self.has_action:
            values.append(actions)
        for name in self.extras:
            if name in extras:
                values.append(extras[name])
        if len(values) != len(self.fields) or len(extras) != len(self.extras):
            raise InputError(
                f"the buffer's extras are {list(self.extras)}, not {list(extras)}; pass exactly those with every step"
            )
        return values

    cdef tuple with_columns(self, tuple batch, int64_t rows):
        """A batch's eight arrays and then its extras, with an empty column for each field."""
        cdef list arrays = [*batch, *self.extras]
        cdef Field field
        for field in self.fields:
            arrays[field.place] = field.column(rows)
        return tuple(arrays)

    cdef int gather(self, const int64_t* slots, int64_t rows, tuple batch, bint of_last_step) except -1:
        cdef Field field
        cdef int64_t row
        cdef char* out
        for field in self.fields:
            if field.is_of_last_step != of_last_step:
                continue
            out = data(batch[field.place])
            for row in range(rows):
                field.fetch(out + row * field.size, self.at(slots[row]))
        return 0
