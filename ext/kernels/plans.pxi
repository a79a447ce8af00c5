# Recording the kernels that a function calls, and running them again in one call. ops/autograd/plans.py decides when.
#
# A plan holds no address. Each array that a step uses is a place in a slot, and each run fills the slots anew: with
# its inputs, the held arrays (such as weights), fresh memory for the results, and one arena for all that lies between.
# So threads can share a plan, and an array that belongs to no slot shows that something was computed unseen.

cdef extern from *:
    """
    static _Thread_local void *this_threads_recording;
    """
    void *this_threads_recording


cpdef bint is_recording() noexcept:
    return this_threads_recording != NULL and (<Recording>this_threads_recording).obstacle is None


def forbid_recording(str reason=""):
    """Says that what this thread is doing cannot be repeated by a plan. A reason makes it count as a fallback."""
    if is_recording():
        (<Recording>this_threads_recording).forbid(reason)


cpdef bytes forms(list arrays):
    """The dtypes and shapes of arrays and Nones, as a key. It is None unless all hold plain numbers in C order."""
    cdef npy_intp size = 0, axis
    for array in arrays:
        if array is not None and not (is_numeric(array) and cnp.PyArray_ISCARRAY_RO(array)):
            return None
        size += 1 if array is None else 2 + cnp.PyArray_NDIM(array)
    cdef bytes key = PyBytes_FromStringAndSize(NULL, size * sizeof(npy_intp))
    cdef npy_intp *word = <npy_intp *><char *>key
    for array in arrays:
        word[0] = -1 if array is None else 2 * cnp.PyArray_TYPE(array) + cnp.PyArray_ISWRITEABLE(array)
        word += 1
        if array is not None:
            word[0] = cnp.PyArray_NDIM(array)
            for axis in range(word[0]):
                word[1 + axis] = cnp.PyArray_DIM(array, axis)
            word += 1 + word[0]
    return key


cdef inline bint is_numeric(array) noexcept:
    return type(array) is ndarray and cnp.PyArray_ISNUMBER(array) and cnp.PyArray_ISNOTSWAPPED(array)


@cython.final
@cython.internal
cdef class Slot:
    """The memory of one array of a recording, for as long as that array lives."""

    cdef object owner  # a weak reference, so that a recording needs no more memory than an ordinary call
    cdef char *start
    cdef npy_intp size, first_step, last_step
    # Which of a run's arrays holds it, and where.
    cdef npy_intp index, offset


@cython.final
@cython.internal
cdef class Place:
    """Stands for an array among the arguments or results of a step."""

    cdef Slot slot
    cdef npy_intp offset
    cdef cnp.dtype dtype
    cdef npy_intp[::1] axes  # their number, the shape and the strides

    cdef ndarray view(self, list arrays):
        cdef ndarray base = arrays[self.slot.index]
        cdef npy_intp *axes = &self.axes[0]
        cdef ndarray array = cnp.PyArray_New(
            ndarray, axes[0], axes + 1, self.dtype.type_num, axes + 1 + axes[0],
            cnp.PyArray_BYTES(base) + self.slot.offset + self.offset, 0, cnp.PyArray_FLAGS(base) & cnp.NPY_ARRAY_WRITEABLE, None,
        )
        cnp.set_array_base(array, base)
        return array


cdef object filled(template, list arrays):
    """`template` with an array for each Place."""
    if type(template) is Place:
        return (<Place>template).view(arrays)
    return tuple([filled(each, arrays) for each in template]) if type(template) is tuple else template


cdef bint stored(value, template, list arrays) except -1:
    """Copies a function's results to their places. False if they have another form than when it was recorded."""
    if isinstance(template, tuple):
        if not isinstance(value, tuple) or len(value) != len(template):
            return False
        return all([stored(each, place, arrays) for each, place in zip(value, template)])
    if type(template) is not Place:
        return value is None
    target = (<Place>template).view(arrays)
    if not isinstance(value, (ndarray, generic)) or (value.shape, value.dtype) != ((<object>target).shape, target.dtype):
        return False
    target[...] = value
    return True


@cython.final
@cython.internal
cdef class Recording:
    cdef list slots, steps
    cdef str obstacle

    cdef void forbid(self, str reason):
        if self.obstacle is None:
            self.obstacle = reason

    cdef Slot add_slot(self, ndarray array):
        cdef Slot slot = Slot.__new__(Slot)
        slot.owner, slot.start, slot.size = ref(array), cnp.PyArray_BYTES(array), cnp.PyArray_NBYTES(array)
        slot.index = slot.first_step = slot.last_step = -1
        self.slots.append(slot)
        return slot

    cdef Slot use(self, char *address):
        cdef Slot slot
        for slot in reversed(self.slots):
            if slot.start <= address < slot.start + slot.size and slot.owner() is not None:
                slot.last_step = len(self.steps)
                if slot.first_step < 0:
                    slot.first_step = slot.last_step
                return slot
        self.forbid("an array that neither a kernel nor a recordable function made")
        return None

    cdef object template_of(self, value):
        if type(value) is tuple:
            return tuple([self.template_of(each) for each in value])
        if value is None or type(value) in (bool, int, float, str):
            return value
        if not is_numeric(value):
            self.forbid(f"a {type(value).__name__} among the arguments or results")
            return None
        cdef Place place = Place.__new__(Place)
        place.slot, place.dtype = self.use(cnp.PyArray_BYTES(value)), value.dtype
        place.axes = asarray([value.ndim, *value.shape, *value.strides], intp)
        if place.slot is not None:
            place.offset = cnp.PyArray_BYTES(value) - place.slot.start
        return place

    cdef object adopted(self, value):
        """A copy of a function's results, in slots of their own."""
        if isinstance(value, tuple):
            items = [self.adopted(each) for each in value]
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if isinstance(value, (ndarray, generic)):
            return noted(asarray(value).copy("K"))
        if value is not None:
            self.forbid(f"a recordable function that returns a {type(value).__name__}")
        return value


cdef ndarray noted(ndarray array):
    """Gives a new array its slot. NumPy may not write to it then, since no plan would repeat that."""
    if is_recording():
        (<Recording>this_threads_recording).add_slot(array)
        cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef void note_kernel(kernel function, const void *call, size_t size, pointers):
    """`pointers` are the offsets of the call's arrays."""
    cdef Recording recording = <Recording>this_threads_recording
    cdef list links = []
    cdef char *address
    cdef Slot slot
    for at in pointers:
        address = (<char **>(<char *>call + <size_t>at))[0]
        if address != NULL and (slot := recording.use(address)) is not None:
            links.append((at, slot, address - slot.start))
    recording.steps.append((<size_t>function, (<char *>call)[:size], links))


cpdef recorded_call(function, tuple arguments, dict options):
    """Calls a pure function of arrays, which a plan that is being recorded will call too."""
    global this_threads_recording
    if not is_recording():
        return function(*arguments, **options)
    cdef Recording recording = <Recording>this_threads_recording
    this_threads_recording = NULL
    try:
        result = function(*arguments, **options)
    finally:
        this_threads_recording = <void *>recording
    operands = recording.template_of((arguments, tuple(options.items())))
    result = recording.adopted(result)
    recording.steps.append((function, operands, recording.template_of(plain(result))))
    return result


cdef object plain(result):
    return tuple([plain(each) for each in result]) if isinstance(result, tuple) else result


def record(function, list inputs not None, list held not None):
    """Calls `function(*inputs)`. Returns its result, and a Plan or the reason why there can be none.

    `held` are all other arrays that it may use. The result is an array, a number, None, or a tuple of such.
    """
    global this_threads_recording
    held = [array for array in held if type(array) is ndarray and forms([array]) is not None]
    cdef Plan plan = Plan.__new__(Plan)
    plan.held, plan.forms, plan.kernels = held, forms(inputs + held), active
    if plan.forms is None or this_threads_recording != NULL:
        return function(*inputs), "inputs that are not plain arrays, or a recording within another"
    cdef Recording recording = Recording.__new__(Recording)
    recording.slots, recording.steps = [], []
    cdef list own = []
    cdef Slot slot
    for array in inputs:
        if array is not None:
            # Inputs that share memory now need not do so later.
            array = array.copy() if any([may_share_memory(array, other) for other in own + held]) else array.view()
            array.flags.writeable = False
        own.append(array)
    for index, array in enumerate(own + held):
        if array is not None:
            recording.add_slot(array).index = index
    this_threads_recording = <void *>recording
    try:
        result = function(*own)
    finally:
        this_threads_recording = NULL
        for slot in recording.slots:
            if slot.index < 0 and (array := slot.owner()) is not None:
                cnp.PyArray_ENABLEFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    plan.result = recording.template_of(result)
    if recording.obstacle is None:
        plan.lay_out(recording, len(own) + len(held))
    return writeable(result), plan if recording.obstacle is None else recording.obstacle


cdef object writeable(result):
    if type(result) is tuple:
        return tuple([writeable(each) for each in result])
    return result.copy() if type(result) is ndarray and not result.flags.writeable else result


cdef struct stretch:
    char *calls
    const npy_intp *steps  # pairs of a kernel and the offset of its call
    npy_intp count


cdef void run_stretch(workspace *space, const void *call) noexcept nogil:
    cdef const stretch *s = <stretch *>call
    cdef npy_intp i
    for i in range(s.count):
        if space.out_of_memory or space.refusal:
            return
        space.blocks_taken = 0
        (<kernel>s.steps[2 * i])(space, s.calls + s.steps[2 * i + 1])


@cython.final
cdef class Plan:
    """What `record` makes."""

    cdef const kernel_set *kernels
    cdef list held, sizes
    cdef bytes forms, calls
    cdef npy_intp[:, ::1] links  # an offset in `calls`, and the array and the offset in it that go there
    cdef list stages  # arrays of a stretch's steps, and between them any functions
    cdef object result
    cdef bint has_run

    cdef void lay_out(self, Recording recording, npy_intp given):
        """Slots that are never in use at the same time share memory, which keeps it small and in the cache."""
        cdef Slot slot, other
        cdef list made = [slot for slot in recording.slots if slot.index < 0 <= slot.first_step], placed = []
        cdef list results = [slot for slot in made if slot.last_step == len(recording.steps)]
        cdef npy_intp arena = 0
        for index, slot in enumerate(results):
            slot.index = given + index
        for slot in made:
            if slot.index < 0:
                slot.index = given + len(results)
                for start, size in sorted([
                    (other.offset, other.size) for other in placed
                    if other.first_step <= slot.last_step and slot.first_step <= other.last_step
                ]):
                    if start < slot.offset + slot.size:
                        slot.offset = max(slot.offset, (start + size + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE)
                placed.append(slot)
                arena = max(arena, slot.offset + slot.size)
        # A power of two, so that plans of like sizes take turns with one block of memory.
        self.sizes = [slot.size for slot in results] + [1 << int(arena).bit_length()]
        calls, links, stages = bytearray(), [], []
        for step in recording.steps:
            if type(step[0]) is not int:
                stages.append(step)
                continue
            if not stages or type(stages[-1]) is not list:
                stages.append([])
            stages[-1] += [step[0], len(calls)]
            links += [(len(calls) + at, slot.index, slot.offset + offset) for at, slot, offset in step[2]]
            calls += step[1]
        self.calls, self.links = bytes(calls), asarray(links, intp).reshape(-1, 3)
        self.stages = [asarray(stage, intp) if type(stage) is list else stage for stage in stages]

    def run(self, list inputs not None):
        """The function's result. It is NotImplemented if anything is unusual, and the function must be called."""
        if self.kernels != active:
            return NotImplemented
        cdef list arrays = inputs + self.held
        if forms(arrays) != self.forms or is_recording():
            return NotImplemented
        if not self.has_run:
            self.has_run = True
            free_spares()  # those of the ordinary calls, which the arena replaces
        for size in self.sizes:
            arrays.append(new_vector((<npy_intp>size + 3) // 4))
        cdef bytearray calls = bytearray(self.calls)
        cdef stretch s = stretch(<char *>calls, NULL, 0)
        cdef npy_intp i
        for i in range(self.links.shape[0]):
            (<char **>(s.calls + self.links[i, 0]))[0] = cnp.PyArray_BYTES(arrays[self.links[i, 1]]) + self.links[i, 2]
        for stage in self.stages:
            if type(stage) is tuple:
                function, operands, places = stage
                arguments, options = filled(operands, arrays)
                with errstate(all="ignore"):
                    if not stored(function(*arguments, **dict(options)), places, arrays):
                        return NotImplemented
                continue
            s.steps, s.count = <npy_intp *>cnp.PyArray_DATA(stage), cnp.PyArray_SIZE(stage) // 2
            try:
                run_unrecorded(run_stretch, &s)
            except Unsupported:
                return NotImplemented
        return filled(self.result, arrays)


@cython.final
cdef class Snapshot:
    """The items of a dict or a list, to tell later whether they are still the very same objects."""

    cdef object container
    cdef list keys, values

    def __cinit__(self, container, ignored=()):
        """A weak reference stands for its object's attributes. The values of `ignored` keys may change."""
        self.container = container
        container = vars(container()) if type(container) is ref else container
        self.keys = list(container) if isinstance(container, dict) else None
        self.values = [Ellipsis if key in ignored else container[key] for key in self.keys] if self.keys else list(container)

    cdef bint holds(self) except -1:
        container = getattr(self.container(), "__dict__", None) if type(self.container) is ref else self.container
        cdef Py_ssize_t position = 0, i = 0, size = len(self.values)
        cdef PyObject *key
        cdef PyObject *value
        if self.keys is None:
            if not PyList_Check(container) or PyList_GET_SIZE(container) != size:
                return False
            for i in range(size):
                if not is_same(PyList_GET_ITEM(self.values, i), PyList_GET_ITEM(container, i)):
                    return False
            return True
        if not isinstance(container, dict):
            return False
        while PyDict_Next(container, &position, &key, &value):
            if i == size or key != PyList_GET_ITEM(self.keys, i) or not is_same(PyList_GET_ITEM(self.values, i), value):
                return False
            i += 1
        return i == size


cdef inline bint is_same(PyObject *then, PyObject *now) noexcept:
    if then == now or then == <PyObject *>Ellipsis:
        return True
    return type(<object>then) is float and type(<object>now) is float and <double><object>then == <double><object>now


def all_hold(list snapshots not None):
    for snapshot in snapshots:
        if type(snapshot) is not Snapshot or not (<Snapshot>snapshot).holds():
            return False
    return True
