# Activations, dense layers, normalization and the dueling head.

cdef float checked_slope(slope) except -1:
    """A negative slope would hide the input's sign from the backward pass."""
    if slope is None:
        return 1
    require(0 <= slope < INFINITY, "a negative slope")
    return slope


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
            matrix.shape[0], matrix.shape[1], floats(matrix), floats(base),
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


cdef void centre_kernel(workspace *space, const void *call) noexcept nogil:
    """y = x - its mean over the middle axis + `first`, which is optional. `second` gets the sums over that axis."""
    cdef grid_call c = (<grid_call *>call)[0]
    cdef dim item, action, atom, at
    cdef float share = 1.0 / c.middle, total, shift
    for item in range(c.outer):
        for atom in range(c.inner):
            at, total = item * c.middle * c.inner + atom, 0
            for action in range(c.middle):
                total += c.x[at + action * c.inner]
            c.second[item * c.inner + atom] = total
            shift = (c.first[item * c.inner + atom] if c.first else 0) - total * share
            for action in range(c.middle):
                c.y[at + action * c.inner] = c.x[at + action * c.inner] + shift


@cython.final
cdef class Dueling:
    cdef readonly ndarray y

    def __cinit__(self, value, advantage):
        cdef ndarray v = in_c_order(checked(value)), a = in_c_order(checked(advantage))
        require(2 <= a.ndim == v.ndim <= 3 and v.shape[0] == a.shape[0] and v.shape[1] == 1)
        require(a.ndim == 2 or v.shape[2] == a.shape[2])
        self.y = self.centred(a, v)[1]

    cdef tuple centred(self, ndarray x, ndarray shift):
        cdef ndarray y = new_like(x), sums = new_array(x.ndim, [x.shape[0], 1, x.shape[x.ndim - 1]])
        cdef grid_call call = grid_call(
            x.shape[0], x.shape[1], x.shape[2] if x.ndim == 3 else 1, floats(x), floats(shift), floats(sums), floats(y)
        )
        run(centre_kernel, &call)
        return sums, y

    def backward(self, gy, bint want_gx):
        gvalue, gadvantage = self.centred(in_c_order(checked_gradient(gy, self.y)), None)
        return gvalue if want_gx else None, gadvantage
