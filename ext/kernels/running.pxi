# Runs a kernel of the chosen instruction set, on the chosen number of threads and without the GIL.

cdef const kernel_set *active = usable_kernels(0)
cdef int thread_count = 1
cdef list idle_workspaces = []


def instruction_sets():
    """Those that this processor has, from the narrowest."""
    return [usable_kernels(index).name.decode() for index in range(3) if usable_kernels(index) != NULL]


def instruction_set():
    return active.name.decode()


def use_instruction_set(name):
    global active
    for index in range(3):
        if usable_kernels(index) != NULL and usable_kernels(index).name.decode() == name:
            active = usable_kernels(index)
            return
    raise ValueError(f"this processor has no instruction set {name!r}")


def get_threads():
    return thread_count


def set_threads(count):
    global thread_count
    thread_count = min(max(count, 1), MAX_THREADS)


@cython.final
@cython.internal
cdef class Workspace:
    cdef workspace space

    def __dealloc__(self):
        release_blocks(&self.space)


cdef void run_unrecorded(kernel function, const void *call):
    cdef Workspace own = idle_workspaces.pop() if idle_workspaces else Workspace.__new__(Workspace)
    own.space.blocks_taken, own.space.threads, own.space.refusal = 0, thread_count, NULL
    with nogil:
        function(&own.space, call)
    if own.space.out_of_memory:
        raise MemoryError("cannot allocate a kernel's scratch memory")
    cdef const char *refusal = own.space.refusal
    idle_workspaces.append(own)
    if refusal:
        raise Unsupported(refusal.decode())


cdef void run(kernel function, any_call *call):
    run_unrecorded(function, call)
    if is_recording():
        note_kernel(function, call, sizeof(call[0]), range(<char *>&call.x - <char *>call, sizeof(call[0]), sizeof(void *)))
