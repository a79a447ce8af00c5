# cython: cdivision=True, auto_pickle=False
# distutils: sources = ext/kernels/baseline.c ext/kernels/avx2.c ext/kernels/avx512.c ext/kernels/threads.c ext/kernels/workspace.c
# distutils: extra_compile_args = -fno-wrapv -ffp-contract=fast -fno-math-errno -fvisibility=hidden -pthread
# distutils: extra_link_args = -pthread
"""The border of the compiled kernels: checks arrays, makes the results and releases the GIL.

Making a layer object runs its forward pass into `y`. It keeps what `backward` needs. `backward` returns the gradients
of the input (None unless wanted) and of the parameters, in the order of the constructor's arguments.
"""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport INFINITY
from libc.stdlib cimport free
from libc.string cimport memmove
from numpy cimport NPY_FLOAT32, NPY_UINT8, ndarray, npy_intp
from posix.stdlib cimport posix_memalign

from numpy import float32

include "kernels/calls.pxi"
include "kernels/arrays.pxi"
include "kernels/losses.pxi"

cdef extern from "numpy/arrayobject.h":
    npy_intp PyArray_OverflowMultiplyList(npy_intp *, int)

cnp.import_array()

cdef enum:
    MAX_SIZE = 0x7FFFFFFF  # elements in one array, so that no product of two sizes overflows
    MAX_STEP = 0x7FFF  # the same for strides, paddings and windows


class Unsupported(Exception):
    """The kernels do not take these arguments, and have changed nothing."""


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


cdef void run(kernel function, const void *call):
    cdef Workspace own = idle_workspaces.pop() if idle_workspaces else Workspace.__new__(Workspace)
    own.space.blocks_taken = 0
    own.space.threads = thread_count
    with nogil:
        function(&own.space, call)
    if own.space.out_of_memory:
        raise MemoryError("cannot allocate a kernel's scratch memory")
    idle_workspaces.append(own)


cdef float checked_slope(slope) except -1:
    """A negative slope would hide the input's sign from the backward pass."""
    if slope is None:
        return 1
    require(0 <= slope < INFINITY, "a negative slope")
    return slope


cdef pair checked_pair(value, dim least) except *:
    y, x = value if isinstance(value, (tuple, list)) and len(value) == 2 else (value, value)
    require(hasattr(y, "__index__") and hasattr(x, "__index__") and least <= y <= MAX_STEP and least <= x <= MAX_STEP)
    return pair(y, x)


cdef dim convolved_size(dim size, dim kernel, dim stride, dim pad) except -1:
    require(size + 2 * pad >= kernel)
    return (size + 2 * pad - kernel) // stride + 1


cdef dim pooled_size(dim size, dim window, dim stride) except -1:
    """The last window may hang over the edge. With gaps between windows, it could miss the image."""
    require(stride <= window < size + stride, "a pooling window that could miss the image")
    return (size - window + stride - 1) // stride + 1


@cython.final
cdef class Convolution:
    """Patches that a batch's images share are convolved once if they are bytes, or with `seek_changes`."""

    cdef conv_call call
    cdef ndarray x, w, winners
    cdef readonly ndarray y

    def __cinit__(self, x, w, b, stride, pad, slope, pool, double scale, bint differentiable, bint seek_changes=False):
        cdef conv_call *c = &self.call
        c.bytes = type(x) is ndarray and cnp.PyArray_TYPE(x) == NPY_UINT8
        c.seek_changes = seek_changes or c.bytes
        self.x, self.w = checked(x, NPY_UINT8 if c.bytes else NPY_FLOAT32), in_c_order(checked(w))
        require(self.x.ndim == self.w.ndim == 4 and self.x.shape[1] == self.w.shape[1])
        c.batch, c.channels, c.filters = self.x.shape[0], self.x.shape[1], self.w.shape[0]
        c.input, c.kernel = pair(self.x.shape[2], self.x.shape[3]), pair(self.w.shape[2], self.w.shape[3])
        c.stride, c.pad = checked_pair(stride, 1), checked_pair(pad, 0)
        c.window = c.window_stride = pair(1, 1)
        if pool is not None:
            window, window_stride = pool
            c.window = checked_pair(window, 1)
            c.window_stride = c.window if window_stride is None else checked_pair(window_stride, 1)
        c.convolved.y = convolved_size(c.input.y, c.kernel.y, c.stride.y, c.pad.y)
        c.convolved.x = convolved_size(c.input.x, c.kernel.x, c.stride.x, c.pad.x)
        c.output.y = pooled_size(c.convolved.y, c.window.y, c.window_stride.y)
        c.output.x = pooled_size(c.convolved.x, c.window.x, c.window_stride.x)
        require(<double>max(c.channels, c.filters) * (c.input.y + 2 * c.pad.y) * (c.input.x + 2 * c.pad.x) < MAX_SIZE)
        c.scale, c.slope = scale, checked_slope(slope)
        cdef ndarray bias = None if b is None else checked_vector(b, c.filters)

        c.channels_last = not cnp.PyArray_ISCARRAY_RO(self.x) and is_channels_last(self.x)
        if not c.channels_last:
            self.x = in_c_order(self.x)
        self.y = new_array(4, [c.batch, c.filters, c.output.y, c.output.x], True)
        if differentiable and c.window.y * c.window.x > 1:
            self.winners = new_like(self.y)
        c.x, c.w, c.b, c.y = floats(self.x), floats(self.w), floats(bias), floats(self.y)
        c.winners = <int32_t *>floats(self.winners)
        run(active.conv_forward, c)

    @property
    def slope(self):
        return self.call.slope

    @property
    def is_bare(self):
        """Whether it neither activates nor pools."""
        return self.call.slope == 1 and self.call.window.y * self.call.window.x == 1

    def backward(self, gy, bint want_gx):
        if self.winners is None and self.call.window.y * self.call.window.x > 1:
            raise ValueError("this layer was not made differentiable")
        return self.differentiate(self.call, checked_gradient(gy, self.y), want_gx)

    def backward_through(self, slope, Pooling pooling not None, gy, bint want_gx):
        """The backward pass of this bare convolution, an activation and a max pooling of that, all in one."""
        cdef conv_call c = self.call
        cdef pool_call *p = &pooling.call
        require(self.is_bare and pooling.can_fuse)
        require(p.batch == c.batch and p.channels == c.filters and p.input.y == c.output.y and p.input.x == c.output.x)
        c.slope, c.window, c.output = checked_slope(slope), p.window, p.output
        c.y, c.winners = floats(pooling.maxima), p.winners
        return self.differentiate(c, checked_gradient(gy, pooling.maxima), want_gx)

    cdef tuple differentiate(self, conv_call c, ndarray gy, bint want_gx):
        gy = in_rows_of_channels(gy)
        gx = new_array(4, [c.batch, c.channels, c.input.y, c.input.x], True) if want_gx else None
        gw, gb = new_array(4, [c.filters, c.channels, c.kernel.y, c.kernel.x]), new_vector(c.filters)
        c.gy, c.gx, c.gw, c.gb = floats(gy), floats(gx), floats(gw), floats(gb)
        run(active.conv_backward, &c)
        return gx, gw, gb


cdef dim padded_pooled_size(dim size, dim window, dim stride, dim pad, bint cover_all) except -1:
    cdef dim reach = size + 2 * pad - window + (stride - 1 if cover_all else 0)
    require(reach >= 0)
    require(pad < window and reach // stride * stride - pad < size, "a pooling window that misses the image")
    return reach // stride + 1


@cython.final
cdef class Pooling:
    """The maximum or average of each window. With `cover_all`, the last may hang over the padding's edge."""

    cdef pool_call call
    # `maxima` is a copy of y, which its owner may change before the backward pass.
    cdef ndarray winners, maxima
    cdef readonly ndarray y
    cdef readonly bint can_fuse

    def __cinit__(self, x, window, stride, pad, bint cover_all, bint average, bint differentiable):
        cdef pool_call *p = &self.call
        cdef ndarray images = checked(x)
        require(images.ndim == 4)
        p.batch, p.channels, p.input = images.shape[0], images.shape[1], pair(images.shape[2], images.shape[3])
        p.window, p.stride, p.pad = checked_pair(window, 1), checked_pair(stride, 1), checked_pair(pad, 0)
        p.output.y = padded_pooled_size(p.input.y, p.window.y, p.stride.y, p.pad.y, cover_all)
        p.output.x = padded_pooled_size(p.input.x, p.window.x, p.stride.x, p.pad.x, cover_all)
        images = in_rows_of_channels(images)
        self.y = new_array(4, [p.batch, p.channels, p.output.y, p.output.x], True)
        if differentiable and not average:
            self.winners = new_like(self.y)
        p.average, p.x, p.y, p.winners = average, floats(images), floats(self.y), <int32_t *>floats(self.winners)
        run(active.pool_forward, p)
        self.can_fuse = self.winners is not None and p.window.y * p.window.x > 1
        if self.can_fuse:
            self.maxima = new_like(self.y, True)
            memmove(floats(self.maxima), p.y, cnp.PyArray_NBYTES(self.y))

    def backward(self, gy, bint want_gx):
        cdef pool_call p = self.call
        if self.winners is None and not p.average:
            raise ValueError("this layer was not made differentiable")
        gy = in_rows_of_channels(checked_gradient(gy, self.y))
        gx = new_array(4, [p.batch, p.channels, p.input.y, p.input.x], True)
        p.gy, p.gx = floats(gy), floats(gx)
        run(active.pool_backward, &p)
        return (gx,)


@cython.final
cdef class Activation:
    """A ReLU or leaky ReLU, which keeps its input's order in memory."""

    cdef bint channels_last
    cdef readonly float slope
    cdef readonly ndarray y

    def __cinit__(self, x, slope):
        self.slope, self.channels_last = checked_slope(slope), is_channels_last(checked(x))
        self.y = self.apply(self.in_own_order(x), None)

    def backward(self, gy, bint want_gx):
        return (self.apply(self.y, self.in_own_order(checked_gradient(gy, self.y))),)

    cdef ndarray in_own_order(self, ndarray array):
        return in_rows_of_channels(array) if self.channels_last else in_c_order(array)

    cdef ndarray apply(self, ndarray x, ndarray gy):
        cdef ndarray out = new_like(x, self.channels_last and x.ndim == 4)
        cdef activation_call call = activation_call(cnp.PyArray_SIZE(x), self.slope, floats(x), floats(gy), floats(out))
        run(active.apply_activation, &call)
        return out


@cython.final
cdef class Dense:
    cdef dense_call call
    cdef ndarray x, w
    cdef readonly ndarray y

    def __cinit__(self, x, w, b, slope):
        cdef dense_call *d = &self.call
        self.x, self.w = in_c_order(checked(x)), in_c_order(checked(w))
        require(self.x.ndim >= 2 and self.w.ndim == 2)
        d.batch, d.outputs, d.inputs = self.x.shape[0], self.w.shape[0], self.w.shape[1]
        require(cnp.PyArray_SIZE(self.x) == d.batch * d.inputs)
        d.slope = checked_slope(slope)
        cdef ndarray bias = None if b is None else checked_vector(b, d.outputs)
        self.y = new_matrix(d.batch, d.outputs)
        d.x, d.w, d.b, d.y = floats(self.x), floats(self.w), floats(bias), floats(self.y)
        run(active.dense_forward, d)

    @property
    def slope(self):
        return self.call.slope

    def backward(self, gy, bint want_gx, bint gx_is_gated=False):
        """With `gx_is_gated`, the input came from a ReLU, and its gradient may be left zero wherever it is zero."""
        cdef dense_call d = self.call
        d.gx_is_gated = gx_is_gated
        gy = in_c_order(checked_gradient(gy, self.y))
        gx, gw, gb = new_like(self.x) if want_gx else None, new_matrix(d.outputs, d.inputs), new_vector(d.outputs)
        d.gy, d.gx, d.gw, d.gb = floats(gy), floats(gx), floats(gw), floats(gb)
        run(active.dense_backward, &d)
        return gx, gw, gb


@cython.final
cdef class NoisyDense:
    cdef Dense dense
    cdef ndarray noise_in, noise_out
    cdef readonly ndarray y

    def __cinit__(self, x, mu_w, mu_b, sigma_w, sigma_b, noise_in, noise_out, slope):
        cdef ndarray mu = in_c_order(checked(mu_w)), sigma = in_c_order(checked(sigma_w))
        require(mu.ndim == 2 and cnp.PyArray_SAMESHAPE(mu, sigma))
        self.noise_out, self.noise_in = checked_vector(noise_out, mu.shape[0]), checked_vector(noise_in, mu.shape[1])
        b = checked_vector(mu_b, mu.shape[0]) + checked_vector(sigma_b, mu.shape[0]) * self.noise_out
        self.dense = Dense(x, self.with_noise(mu, sigma), b, slope)
        self.y = self.dense.y

    cdef ndarray with_noise(self, ndarray base, ndarray matrix):
        cdef ndarray out = new_like(matrix)
        cdef noise_call call = noise_call(
            matrix.shape[0], matrix.shape[1], floats(base), floats(matrix),
            floats(self.noise_out), floats(self.noise_in), floats(out),
        )
        run(active.apply_noise, &call)
        return out

    def backward(self, gy, bint want_gx):
        gx, gw, gb = self.dense.backward(gy, want_gx)
        return gx, gw, gb, self.with_noise(None, gw), gb * self.noise_out


@cython.final
cdef class Normalization:
    """BatchNorm of [batch, channels] or NCHW, or `by_row`, LayerNorm over the channels. `statistics` fixes BatchNorm's."""

    cdef norm_call call
    cdef bint by_row
    cdef ndarray x, gamma, beta
    cdef readonly ndarray y, mean, variance

    def __cinit__(self, x, gamma, beta, double eps, slope, bint by_row, statistics):
        cdef norm_call *n = &self.call
        self.x, self.by_row = checked(x), by_row
        require(self.x.ndim in (2, 4))
        n.columns = self.x.shape[1]
        n.rows = cnp.PyArray_SIZE(self.x) // n.columns
        n.eps, n.slope, n.fixed = eps, checked_slope(slope), statistics is not None and not by_row
        self.gamma, self.beta = checked_vector(gamma, n.columns), checked_vector(beta, n.columns)
        if n.fixed:
            self.mean, self.variance = checked_vector(statistics[0], n.columns), checked_vector(statistics[1], n.columns)
        else:
            self.mean = new_vector(n.rows if by_row else n.columns)
            self.variance = new_like(self.mean)
        self.x = in_rows_of_channels(self.x)
        self.y = new_like(self.x, self.x.ndim == 4)
        n.x, n.gamma, n.beta, n.y = floats(self.x), floats(self.gamma), floats(self.beta), floats(self.y)
        n.mean, n.variance = floats(self.mean), floats(self.variance)
        run(active.layer_norm_forward if by_row else active.batch_norm_forward, n)

    @property
    def slope(self):
        return self.call.slope

    def backward(self, gy, bint want_gx):
        cdef norm_call n = self.call
        gy = in_rows_of_channels(checked_gradient(gy, self.y))
        gx, ggamma, gbeta = new_like(self.y, self.y.ndim == 4), new_vector(n.columns), new_vector(n.columns)
        n.gy, n.gx, n.ggamma, n.gbeta = floats(gy), floats(gx), floats(ggamma), floats(gbeta)
        run(active.layer_norm_backward if self.by_row else active.batch_norm_backward, &n)
        return gx if want_gx else None, ggamma, gbeta


@cython.final
cdef class Dueling:
    cdef dim batch, actions, atoms
    cdef ndarray value
    cdef readonly ndarray y

    def __cinit__(self, value, advantage):
        self.value = in_c_order(checked(value))
        cdef ndarray v = self.value, a = in_c_order(checked(advantage))
        require(2 <= a.ndim == v.ndim <= 3 and v.shape[0] == a.shape[0] and v.shape[1] == 1)
        require(a.ndim == 2 or v.shape[2] == a.shape[2])
        self.batch, self.actions, self.atoms = a.shape[0], a.shape[1], a.shape[2] if a.ndim == 3 else 1
        self.y = new_like(a)
        sums = new_like(v)
        self.centre(floats(self.y), floats(sums), floats(a), floats(v))

    cdef void centre(self, float *out, float *sums, const float *x, const float *shift) noexcept:
        """out = x - its mean over the actions + shift."""
        cdef dim item, action, atom, atoms = self.atoms, actions = self.actions
        cdef float share = 1.0 / actions
        for item in range(self.batch):
            for atom in range(atoms):
                sums[atom] = 0
            for action in range(actions):
                for atom in range(atoms):
                    sums[atom] += x[action * atoms + atom]
            for action in range(actions):
                for atom in range(atoms):
                    out[action * atoms + atom] = x[action * atoms + atom] + (
                        (shift[item * atoms + atom] if shift else 0) - sums[atom] * share
                    )
            x, out, sums = x + actions * atoms, out + actions * atoms, sums + atoms

    def backward(self, gy, bint want_gx):
        gy = in_c_order(checked_gradient(gy, self.y))
        gvalue, gadvantage = new_like(self.value), new_like(self.y)
        self.centre(floats(gadvantage), floats(gvalue), floats(gy), NULL)
        return gvalue if want_gx else None, gadvantage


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
