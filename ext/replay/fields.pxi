# What a step holds beyond the usual: a goal, an action that is not one int64, and extras. They lie side by side
# in one record per slot, which is empty for a buffer that has none of them.

cdef cnp.ndarray NO_RECORDS = np.empty(0, UINT8)


@cython.final
cdef class Field:
    cdef str name, plural
    cdef cnp.dtype dtype
    cdef tuple shape
    cdef cnp.npy_intp dims[17]  # rows, then the shape
    cdef int64_t offset, size
    cdef int place  # in a batch
    cdef bint is_of_last_step

    def __cinit__(self, spec, int64_t offset):
        self.name, self.plural, self.place, self.shape, self.dtype, self.is_of_last_step = spec
        self.offset, self.size = offset, self.dtype.itemsize
        for axis, length in enumerate(self.shape):
            self.dims[axis + 1] = length
            self.size *= length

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
    cdef int64_t goal_size, record_bytes
    cdef char* records
    cdef list memory

    def __cinit__(self, settings):
        self.extras, self.has_action, self.goal_size = settings.extras, not settings.plain_actions, settings.goal_size
        self.fields, self.memory = [], []
        for spec in settings.fields:
            field = Field(spec, self.record_bytes)
            self.fields.append(field)
            self.record_bytes += (<Field>field).size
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
                memcpy(data(records) + row * dims[1] + field.offset, data(values[index]) + row * field.size, field.size)
        return records

    cdef list in_order(self, goals, actions, extras):
        if (goals is None) != (self.goal_size == 0):
            remedy = "pass a goal with every step" if self.goal_size else "pass no goal"
            raise InputError(f"the buffer's goal_size is {self.goal_size}; {remedy}")
        if extras is None:
            extras = {}
        if not isinstance(extras, Mapping):
            raise InputError(f"extras must be a dict from names to values, not {shown(extras)}")
        if extras.keys() != self.extras.keys():
            raise InputError(
                f"the buffer's extras are {list(self.extras)}, not {list(extras)}; pass exactly those with every step"
            )
        values = [goals] if self.goal_size else []
        if self.has_action:
            values.append(actions)
        return values + [extras[name] for name in self.extras]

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
                memcpy(out + row * field.size, self.at(slots[row]) + field.offset, field.size)
        return 0
