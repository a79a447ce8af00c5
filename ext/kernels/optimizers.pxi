# An optimizer's step over all parameters in one call.

cdef float *updatable(array, ndarray model) except NULL:
    require(cnp.PyArray_ISCARRAY(checked(array)), "a parameter that is read-only or not in C order")
    require(cnp.PyArray_SAMESHAPE(array, model))
    return floats(array)


cdef void optimizer_step(optimizer_call call, tensors, clip_value, clip_norm):
    # Holds every array, whatever other threads do to the caller's lists.
    cdef list held = [(rate, in_c_order(checked(gradient)), value, tuple(state)) for rate, gradient, value, state in tensors]
    require(len(held) > 0)
    cdef tensor *table = <tensor *>PyMem_Malloc(len(held) * sizeof(tensor))
    if table == NULL:
        raise MemoryError
    try:
        for index, (rate, gradient, value, state) in enumerate(held):
            table[index] = tensor(
                cnp.PyArray_SIZE(gradient), rate, floats(gradient), updatable(value, gradient), NULL, NULL, NULL
            )
            if call.method == ADAM or call.method == RMSPROP_GRAVES:
                table[index].mean, table[index].square = updatable(state[0], gradient), updatable(state[1], gradient)
            if call.method == RMSPROP_GRAVES:
                table[index].last_step = updatable(state[2], gradient)
            if call.method == RMSPROP:
                table[index].square = updatable(state[0], gradient)
            if call.method == SGD and state:
                table[index].last_step = updatable(state[0], gradient)
        call.count, call.tensors = len(held), table
        call.clip_value = INFINITY if clip_value is None else clip_value
        call.clip_norm = INFINITY if clip_norm is None else clip_norm
        run(active.optimizer_step, &call)
    finally:
        PyMem_Free(table)


def adam_step(tensors, double beta1, double beta2, double eps, clip_value, clip_norm):
    """Each of `tensors` is (rate, gradient, value, (m, v))."""
    optimizer_step(optimizer_call(ADAM, 0, NULL, 1 - beta1, 1 - beta2, 0, eps, 0, 0), tensors, clip_value, clip_norm)


def rmsprop_graves_step(tensors, double alpha, double momentum, double eps, clip_value, clip_norm):
    """Each of `tensors` is (rate, gradient, value, (g, n, delta))."""
    cdef optimizer_call call = optimizer_call(RMSPROP_GRAVES, 0, NULL, 1 - alpha, 1 - alpha, momentum, eps, 0, 0)
    optimizer_step(call, tensors, clip_value, clip_norm)


def rmsprop_step(tensors, double alpha, double eps):
    """Each of `tensors` is (rate, gradient, value, (ms,))."""
    optimizer_step(optimizer_call(RMSPROP, 0, NULL, 0, 1 - alpha, 0, eps, 0, 0), tensors, None, None)


def sgd_step(tensors, double momentum):
    """Each of `tensors` is (rate, gradient, value, (v,)), or has no state if there is no momentum."""
    optimizer_step(optimizer_call(SGD, 0, NULL, 0, 0, momentum, 0, 0, 0), tensors, None, None)
