# The declarations of kernels.h, and the calls of the few kernels that are written in Cython.

from libc.stdint cimport int32_t, int64_t, uint8_t


cdef extern from "kernels/kernels.h" nogil:
    ctypedef Py_ssize_t dim
    enum: MAX_THREADS, CACHE_LINE, GRU_KEPT

    ctypedef struct workspace:
        int blocks_taken, threads
        bint out_of_memory
        const char *refusal

    void *allocate(size_t size)
    void deallocate(void *memory)
    void *take(workspace *, dim count, size_t item_size)
    void release_blocks(workspace *)

    ctypedef struct pair:
        dim y, x

    ctypedef struct conv_call:
        dim batch, channels, filters, groups
        pair input, kernel, stride, pad, dilation, convolved, window, window_stride, output
        bint bytes, channels_last, seek_changes, blocked
        float scale, slope
        void *x
        float *w
        float *b
        float *y
        int32_t *winners
        float *gy
        float *gx
        float *gw
        float *gb

    ctypedef struct dense_call:
        dim batch, inputs, outputs
        bint gx_is_gated
        float slope
        float *x
        float *w
        float *b
        float *y
        float *gy
        float *gx
        float *gw
        float *gb

    ctypedef struct gru_call:
        dim steps, batch, units
        float *x
        float *state
        float *w
        float *b
        uint8_t *starts
        float *y
        float *kept
        float *gy
        float *gx
        float *gstate
        float *gw
        float *gb

    ctypedef struct lstm_call:
        dim size
        float *x
        float *previous
        float *cell
        float *y
        float *gcell
        float *gy
        float *gx
        float *gprevious

    ctypedef struct pool_call:
        dim batch, channels
        pair input, window, stride, pad, output
        bint average
        float *x
        float *y
        int32_t *winners
        float *gy
        float *gx

    ctypedef struct fovea_call:
        dim batch, channels, bands
        pair input
        float scale
        float *x
        float *w
        float *down
        float *across
        float *y
        float *kept
        float *gy
        float *gx
        float *gw

    dim fovea_kept(const fovea_call *)

    ctypedef struct activation_call:
        dim size
        float slope
        float *x
        float *gy
        float *out

    ctypedef struct norm_call:
        dim rows, columns
        float eps, slope
        bint fixed
        float *x
        float *gamma
        float *beta
        float *mean
        float *variance
        float *y
        float *gy
        float *gx
        float *ggamma
        float *gbeta

    ctypedef struct tensor:
        dim size
        float rate
        float *stored_rate
        float *gradient
        float *value
        float *mean
        float *square
        float *last_step

    enum: ADAM, RMSPROP_GRAVES, RMSPROP, SGD

    ctypedef struct optimizer_call:
        int method
        float mean_speed, square_speed, momentum, eps, clip_value, clip_norm
        dim count
        tensor *tensors

    ctypedef struct noise_call:
        dim rows, columns
        float *x
        float *base
        float *row_noise
        float *column_noise
        float *out

    ctypedef struct transpose_call:
        dim batch, rows, columns
        float *x
        float *y

    ctypedef void (*kernel)(workspace *, const void *call) noexcept nogil

    ctypedef struct kernel_set:
        const char *name
        kernel conv_forward, conv_backward, deconv_forward, deconv_backward
        kernel dense_forward, dense_backward, gru_forward, gru_backward, lstm_step
        kernel pool_forward, pool_backward, fovea_forward, fovea_backward, apply_activation
        kernel batch_norm_forward, batch_norm_backward, layer_norm_forward, layer_norm_backward
        kernel optimizer_step, apply_noise, transpose_batch

    const kernel_set *usable_kernels(int index)


# Of x seen as [outer, middle, inner]. Each kernel says what the other arrays are.
cdef struct grid_call:
    dim outer, middle, inner
    float *x
    float *first
    float *second
    float *y

# Of [rows, actions] values, or with `size` quantiles of each.
cdef struct loss_call:
    dim rows, actions, size
    bint shares_fractions
    float huber, temperature, divisor
    float *x
    float *following
    float *chooser
    float *values
    float *fractions
    int64_t *taken
    float *returns
    float *discounts
    float *weights
    float *loss
    float *gradient
    float *errors

ctypedef fused any_call:
    activation_call
    conv_call
    dense_call
    fovea_call
    grid_call
    gru_call
    loss_call
    lstm_call
    noise_call
    norm_call
    pool_call
    transpose_call
