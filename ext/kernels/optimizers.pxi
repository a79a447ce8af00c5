# An optimizer's step over all parameters in one call.

cdef float *updatable(array, ndarray model) except NULL:
    require(cnp.PyArray_ISCARRAY(checked(array)), "a parameter that is read-only or not in C order")
    require(cnp.PyArray_SAMESHAPE(array, model))
    return floats(array)


cdef void optimizer_step(int method, tensors, mean_speed, square_speed, momentum, eps, clip_value, clip_norm):
    # Holds every array, whatever other threads do to the caller's lists.
    cdef list held = [(rate, in_c_order(checked(gradient)), value, tuple(state)) for rate, gradient, value, state in tensors]
    require(len(held) > 0)
    cdef size_t size = sizeof(optimizer_call) + len(held) * sizeof(tensor)
    cdef bytearray memory = bytearray(size)
    cdef optimizer_call *call = <optimizer_call *><char *>memory
    cdef tensor *t
    call.method, call.count = method, len(held)
    call.mean_speed, call.square_speed, call.momentum, call.eps = mean_speed, square_speed, momentum, eps
    call.clip_value = INFINITY if clip_value is None else clip_value
    call.clip_norm = INFINITY if clip_norm is None else clip_norm
    for index, (rate, gradient, value, state) in enumerate(held):
        t = &call.tensors[index]
        t.size, t.gradient, t.value = cnp.PyArray_SIZE(gradient), floats(gradient), updatable(value, gradient)
        if isinstance(rate, ndarray) and rate.ndim:
            require(checked_vector(rate, 1) is rate)
            t.stored_rate = floats(rate)
        else:
            t.rate = rate
        if method == ADAM or method == RMSPROP_GRAVES:
            t.mean, t.square = updatable(state[0], gradient), updatable(state[1], gradient)
        if method == RMSPROP_GRAVES:
            t.last_step = updatable(state[2], gradient)
        if method == RMSPROP:
            t.square = updatable(state[0], gradient)
        if method == SGD and state:
            t.last_step = updatable(state[0], gradient)
    run_unrecorded(active.optimizer_step, call)
    if is_recording():
        pointers = []
        for index in range(call.count):
            t = &call.tensors[index]
            pointers += range(<char *>&t.stored_rate - <char *>call, <char *>(t + 1) - <char *>call, sizeof(void *))
        note_kernel(active.optimizer_step, call, size, pointers)


def adam_step(tensors, double beta1, double beta2, double eps, clip_value, clip_norm):
    """Each of `tensors` is (rate, gradient, value, (m, v)). A rate may be an array of one, as a plan's input."""
    optimizer_step(ADAM, tensors, 1 - beta1, 1 - beta2, 0, eps, clip_value, clip_norm)


def rmsprop_graves_step(tensors, double alpha, double momentum, double eps, clip_value, clip_norm):
    """Each of `tensors` is (rate, gradient, value, (g, n, delta))."""
    optimizer_step(RMSPROP_GRAVES, tensors, 1 - alpha, 1 - alpha, momentum, eps, clip_value, clip_norm)


def rmsprop_step(tensors, double alpha, double eps):
    """Each of `tensors` is (rate, gradient, value, (ms,))."""
    optimizer_step(RMSPROP, tensors, 0, 1 - alpha, 0, eps, None, None)


def sgd_step(tensors, double momentum):
    """Each of `tensors` is (rate, gradient, value, (v,)), or has no state if there is no momentum."""
    optimizer_step(SGD, tensors, 0, 0, momentum, 0, None, None)
