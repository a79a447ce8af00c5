# Convolution and pooling.

cdef pair checked_pair(value, dim least) except *:
    y, x = value if isinstance(value, (tuple, list)) and len(value) == 2 else (value, value)
    require(hasattr(y, "__index__") and hasattr(x, "__index__") and least <= y <= MAX_STEP and least <= x <= MAX_STEP)
    return pair(y, x)


cdef dim convolved_size(dim size, dim kernel, dim stride, dim pad, dim dilation, bint cover_all) except -1:
    cdef dim reach = size + 2 * pad - (kernel - 1) * dilation - 1 + (stride - 1 if cover_all else 0)
    require(reach >= 0)
    return reach // stride + 1


cdef void describe(conv_call *c, ndarray w, stride, pad, dilation, groups, bint cover_all):
    """Fills in the shapes of a convolution, given its batch and the size of its input."""
    require(w.ndim == 4)
    c.groups = checked_pair(groups, 1).x
    require(w.shape[0] % c.groups == 0)
    c.filters, c.channels, c.kernel = w.shape[0], w.shape[1] * c.groups, pair(w.shape[2], w.shape[3])
    c.stride, c.pad, c.dilation = checked_pair(stride, 1), checked_pair(pad, 0), checked_pair(dilation, 1)
    require(<double>max(c.channels, c.filters) * (c.input.y + 2 * c.pad.y) * (c.input.x + 2 * c.pad.x) < MAX_SIZE)
    c.convolved.y = convolved_size(c.input.y, c.kernel.y, c.stride.y, c.pad.y, c.dilation.y, cover_all)
    c.convolved.x = convolved_size(c.input.x, c.kernel.x, c.stride.x, c.pad.x, c.dilation.x, cover_all)


cdef double share_inside(dim size, dim kernel, dim stride, dim pad, dim convolved) noexcept:
    """The share of the windows' places along one axis that are not padding."""
    cdef dim i, inside = 0
    for i in range(convolved):
        inside += max(min(i * stride - pad + kernel, size) - max(i * stride - pad, 0), 0)
    return <double>inside / (convolved * kernel)


cdef bint suits_blocking(const conv_call *c):
    """Whether products over the whole batch beat an image at a time. The limits come from `bench chains --sweep`."""
    cdef double weights = <double>c.filters * c.channels * c.kernel.y * c.kernel.x
    cdef double pixels = c.convolved.y * c.convolved.x
    cdef double inside = share_inside(c.input.y, c.kernel.y, c.stride.y, c.pad.y, c.convolved.y)
    inside *= share_inside(c.input.x, c.kernel.x, c.stride.x, c.pad.x, c.convolved.x)
    if weights > 65536 or (inside < 0.5 and c.batch >= 16 and (pixels == 1 or c.channels >= 16)):
        return True
    # Few images cannot be shared among threads, and a large result outgrows the cache.
    if c.batch < 4 and c.filters >= (48 if c.channels >= 32 else 128) and weights * pixels > 1e7:
        return True
    return c.filters >= 128 and pixels * c.filters > 200_000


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

    def __cinit__(
        self, x, w, b, stride, pad, slope, pool, double scale, bint differentiable,
        bint seek_changes=False, dilation=1, groups=1, bint cover_all=False,
    ):
        cdef conv_call *c = &self.call
        c.bytes = type(x) is ndarray and cnp.PyArray_TYPE(x) == NPY_UINT8
        c.seek_changes = seek_changes or c.bytes
        self.x, self.w = checked(x, NPY_UINT8 if c.bytes else NPY_FLOAT32), in_c_order(checked(w))
        require(self.x.ndim == 4)
        c.batch, c.input = self.x.shape[0], pair(self.x.shape[2], self.x.shape[3])
        describe(c, self.w, stride, pad, dilation, groups, cover_all)
        require(self.x.shape[1] == c.channels)
        c.window = c.window_stride = pair(1, 1)
        if pool is not None:
            window, window_stride = pool
            c.window = checked_pair(window, 1)
            c.window_stride = c.window if window_stride is None else checked_pair(window_stride, 1)
        c.output.y = pooled_size(c.convolved.y, c.window.y, c.window_stride.y)
        c.output.x = pooled_size(c.convolved.x, c.window.x, c.window_stride.x)
        c.scale, c.slope = scale, checked_slope(slope)
        cdef ndarray bias = None if b is None else checked_vector(b, c.filters)

        cdef bint is_plain = c.groups == c.dilation.y == c.dilation.x == 1 and not cover_all
        c.blocked = not c.bytes and scale == 1 and (not is_plain or suits_blocking(c))
        require(c.blocked or is_plain, "groups, dilation or cover_all on bytes or with a scale")
        c.channels_last = c.blocked or (not cnp.PyArray_ISCARRAY_RO(self.x) and is_channels_last(self.x))
        if not is_channels_last(self.x):
            self.x = in_c_order(self.x)
        cdef ndarray images = self.images()
        self.y = new_array(4, [c.batch, c.filters, c.output.y, c.output.x], True)
        if differentiable and c.window.y * c.window.x > 1:
            self.winners = new_like(self.y)
        c.x, c.w, c.b, c.y = floats(images), floats(self.w), floats(bias), floats(self.y)
        c.winners = <int32_t *>floats(self.winners)
        run(active.conv_forward, c)

    cdef ndarray images(self):
        """A transposed copy is not kept, since the backward pass must read x as it is by then."""
        return in_rows_of_channels(self.x) if self.call.blocked else self.x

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
        gw, gb = new_like(self.w), new_vector(c.filters)
        cdef ndarray images = self.images()
        c.x, c.gy, c.gx, c.gw, c.gb = floats(images), floats(gy), floats(gx), floats(gw), floats(gb)
        run(active.conv_backward, &c)
        return gx, gw, gb


@cython.final
cdef class Deconvolution:
    """The backward pass of a convolution of images of `size`, as a forward pass."""

    cdef conv_call call
    cdef ndarray x, w
    cdef readonly ndarray y

    def __cinit__(self, x, w, b, stride, pad, size, dilation, groups):
        cdef conv_call *c = &self.call
        self.x, self.w = checked(x), in_c_order(checked(w))
        require(self.x.ndim == 4)
        c.batch, c.input = self.x.shape[0], checked_pair(size, 1)
        describe(c, self.w, stride, pad, dilation, groups, False)
        require(self.x.shape[1] == c.filters and self.x.shape[2] == c.convolved.y and self.x.shape[3] == c.convolved.x)
        cdef ndarray bias = None if b is None else checked_vector(b, c.channels)
        cdef ndarray images = in_rows_of_channels(self.x)
        self.y = new_array(4, [c.batch, c.channels, c.input.y, c.input.x], True)
        c.x, c.w, c.b, c.y = floats(images), floats(self.w), floats(bias), floats(self.y)
        run(active.deconv_forward, c)

    def backward(self, gy, bint want_gx):
        cdef conv_call c = self.call
        gy = in_rows_of_channels(checked_gradient(gy, self.y))
        gx, gw, gb = new_like(self.x, True) if want_gx else None, new_like(self.w), new_vector(c.channels)
        cdef ndarray images = in_rows_of_channels(self.x)
        c.x, c.gy, c.gx, c.gw, c.gb = floats(images), floats(gy), floats(gx), floats(gw), floats(gb)
        run(active.deconv_backward, &c)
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
            forbid_recording("a pooling layer of its own")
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
cdef class Fovea:
    """`ops.fovea` describes it."""

    cdef fovea_call call
    cdef ndarray x, w, down, across, kept
    cdef readonly ndarray y

    def __cinit__(self, x, w, down, across, float scale):
        cdef fovea_call *f = &self.call
        require(checked(x).ndim == 4 and checked(down).ndim == checked(across).ndim == 3)
        f.batch, f.channels, f.input.y, f.input.x = x.shape
        f.bands, f.scale = down.shape[1], scale
        require(checked(w).ndim == 4 and w.shape == (1, f.channels, 3, 3))
        require(down.shape == (f.input.y, f.bands, f.input.y) and across.shape == (f.input.x, f.bands, f.input.x))
        require(max(f.bands, f.channels, f.input.y, f.input.x) < MAX_STEP, "images that are too large")
        self.x, self.w, self.down, self.across = in_rows_of_channels(x), in_c_order(w), in_c_order(down), in_c_order(across)
        self.y, self.kept = new_matrix(f.batch, f.bands * f.bands * f.channels), new_matrix(f.batch, fovea_kept(f))
        f.x, f.w, f.down, f.across = floats(self.x), floats(self.w), floats(self.down), floats(self.across)
        f.y, f.kept = floats(self.y), floats(self.kept)
        run(active.fovea_forward, f)

    def backward(self, gy, bint want_gx):
        cdef fovea_call f = self.call
        gy = in_c_order(checked_gradient(gy, self.y))
        gx, gw = new_like(self.x, True), new_like(self.w)
        f.gy, f.gx, f.gw = floats(gy), floats(gx), floats(gw)
        run(active.fovea_backward, &f)
        return gx if want_gx else None, gw
