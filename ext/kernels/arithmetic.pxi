# The arithmetic between the layers, so that a plan needs no NumPy for it. Each has the bits of its NumPy twin.

from libc.math cimport copysignf, fabsf, isfinite, log1pf


cdef ndarray checked_in_c_order(array):
    """NumPy's result keeps its operands' order in memory, so other orders are left to it."""
    require(cnp.PyArray_ISCARRAY_RO(checked(array)), "an array that is not in C order")
    return array


cdef void add_kernel(workspace *space, const void *call) noexcept nogil:
    cdef grid_call c = (<grid_call *>call)[0]
    cdef dim i
    for i in range(c.inner):
        c.y[i] = c.x[i] + c.first[i]


def add(first, second):
    cdef ndarray a = checked_in_c_order(first), b = checked_in_c_order(second)
    require(cnp.PyArray_SAMESHAPE(a, b))
    cdef ndarray y = new_like(a)
    cdef grid_call call = grid_call(1, 1, cnp.PyArray_SIZE(a), floats(a), floats(b), NULL, floats(y))
    run(add_kernel, &call)
    return y


cdef void compress_kernel(workspace *space, const void *call) noexcept nogil:
    cdef grid_call c = (<grid_call *>call)[0]
    cdef dim i
    cdef int any_beyond = 0
    cdef float knee = c.middle
    for i in range(c.inner):  # this loop can be vectorised, and is nearly always the only one
        c.y[i] = c.x[i]
        any_beyond |= fabsf(c.x[i]) > knee
    for i in range(c.inner * any_beyond):
        if fabsf(c.x[i]) > knee:
            c.y[i] = copysignf(knee + log1pf(fabsf(c.x[i]) - knee), c.x[i])


def compress(inputs, knee):
    """Values up to a whole number `knee` in size stay, and of larger ones the excess e becomes log(1 + e).

    The logarithm's last bit may differ from NumPy's.
    """
    cdef ndarray x = checked_in_c_order(inputs), y = new_like(x)
    require(type(knee) is int and 0 <= knee < 2**24)
    cdef grid_call call = grid_call(1, knee, cnp.PyArray_SIZE(x), floats(x), NULL, NULL, floats(y))
    run(compress_kernel, &call)
    return y


cdef void standardize_kernel(workspace *space, const void *call) noexcept nogil:
    cdef grid_call c = (<grid_call *>call)[0]
    cdef dim item, channel, i
    cdef float mean, factor
    for item in range(c.outer):
        if c.inner == 1:  # a loop of its own, which the compiler can vectorise
            for i in range(c.middle):
                c.y[i] = (c.x[i] - c.first[i]) * c.second[i]
        else:
            for channel in range(c.middle):
                mean, factor = c.first[channel], c.second[channel]
                for i in range(channel * c.inner, (channel + 1) * c.inner):
                    c.y[i] = (c.x[i] - mean) * factor
        c.x, c.y = c.x + c.middle * c.inner, c.y + c.middle * c.inner


def standardize(inputs, means, factors):
    """(inputs - means) * factors, for [batch, channels, ...] and two arrays of [channels, 1, ...]."""
    cdef ndarray x = checked_in_c_order(inputs), mean = checked_in_c_order(means), factor = checked_in_c_order(factors)
    require(mean.ndim == x.ndim - 1 and cnp.PyArray_SIZE(mean) == mean.shape[0] == x.shape[1])
    require(cnp.PyArray_SAMESHAPE(mean, factor))
    cdef ndarray y = new_like(x)
    cdef dim area = cnp.PyArray_SIZE(x) // x.shape[0] // x.shape[1]
    cdef grid_call call = grid_call(x.shape[0], x.shape[1], area, floats(x), floats(mean), floats(factor), floats(y))
    run(standardize_kernel, &call)
    return y


cdef float pairwise_sum(const float *x, dim size) noexcept nogil:
    """In the order of NumPy's sums."""
    cdef float[8] part = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef dim half = size // 16 * 8, whole = size - size % 8, i
    if size > 128:
        return pairwise_sum(x, half) + pairwise_sum(x + half, size - half)
    for i in range(whole):
        part[i % 8] += x[i]
    cdef float total = ((part[0] + part[1]) + (part[2] + part[3])) + ((part[4] + part[5]) + (part[6] + part[7]))
    for i in range(whole, size):
        total += x[i]
    return total


cdef void mean_kernel(workspace *space, const void *call) noexcept nogil:
    cdef grid_call c = (<grid_call *>call)[0]
    cdef dim i
    for i in range(c.outer * c.middle):
        c.y[i] = pairwise_sum(c.x + i * c.inner, c.inner) / c.inner


def mean_of_quantiles(quantiles):
    """[batch, actions, N] becomes [batch, actions]."""
    cdef ndarray x = checked_in_c_order(quantiles)
    require(x.ndim == 3)
    cdef ndarray y = new_matrix(x.shape[0], x.shape[1])
    cdef grid_call call = grid_call(x.shape[0], x.shape[1], x.shape[2], floats(x), NULL, NULL, floats(y))
    run(mean_kernel, &call)
    return y


cdef void finite_kernel(workspace *space, const void *call) noexcept nogil:
    if not isfinite((<grid_call *>call).x[0]):
        space.refusal = "a number that is not finite"


def require_finite(number):
    """Refuses anything but a finite float32 in an array of no axes."""
    require(type(number) is ndarray and number.dtype == float32 and number.ndim == 0 and number.flags.aligned)
    cdef grid_call call = grid_call(1, 1, 1, floats(number), NULL, NULL, NULL)
    run(finite_kernel, &call)
