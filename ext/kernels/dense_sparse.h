/* Linear layers whose inputs or gradients are largely zero, as they are beside a ReLU. Each value that counts adds one
 * row of the other operand, of which a block stays in the nearest cache. */
#pragma once
#include "sparse.h"

enum { PANEL = 8, PANEL_OUTPUTS = PANEL * LANES };
enum { BAND = 32 }; /* rows of an operand in use at a time */

/* Adds the rows of a panel that are marked, each times its factor, in order. Skipping a zero changes no sum. */
INLINE void add_marked_rows(vec *sums, marks set, const float *factors, dim factor_stride, const float *rows, dim stride) {
    FOR_EACH_MARK(i, set) {
        const float *row = pinned(rows + i * stride), factor = factors[i * factor_stride];
        UNROLLED for (int j = 0; j < PANEL; j++) sums[j] += factor * load(row + j * LANES);
    }
}

/* The same for LANES columns of factors, of which `left` exist. Each column continues the sums in its row of `out`. */
static void add_by_columns(float *out, dim out_stride, bool continues, const float *factors, dim factor_stride,
                           dim left, const float *rows, dim stride, dim count) {
    marks sets[LANES];
    mark_columns(sets, factors, factor_stride, count, left);
    for (dim i = 0; i < min(LANES, left); i++, out += out_stride) {
        vec sums[PANEL];
        UNROLLED for (int j = 0; j < PANEL; j++) sums[j] = continues ? load(out + j * LANES) : splat(0);
        add_marked_rows(sums, sets[i], factors + i, factor_stride, rows, stride);
        UNROLLED for (int j = 0; j < PANEL; j++) store(out + j * LANES, sums[j]);
    }
}

INLINE bool is_large(const dense_call *d) { return d->inputs >= 4 * MARKS; }

/* With smaller batches or layers, or fewer zeros, transposing the weights costs more than is saved. */
static bool has_sparse_inputs(const dense_call *d) {
    if (d->batch < 16 || !is_large(d) || d->outputs < PANEL_OUTPUTS) return false;
    double share = (0.55 - 5.0 / min(d->batch, 2 * MARKS)) * d->outputs / round_up(d->outputs, PANEL_OUTPUTS);
    return is_sparse(d->x, d->batch * d->inputs, share);
}

/* Small weights are transposed as quickly as a batch is, and few inputs need not be zero to gain from it. */
static bool suits_panels(const dense_call *d) {
    if (d->outputs % PANEL_OUTPUTS || is_large(d)) return false;
    return d->inputs <= LANES || (d->batch >= 32 && is_sparse(d->x, d->batch * d->inputs, 0.7));
}

typedef struct {
    const dense_call *call;
    buffers weights, sums;
} sparse_forward_job;

/* Lanes are outputs. The sums are made in the order of by_item_task, so they round alike. */
static void sparse_forward_task(const void *context, dim task, int thread) {
    const sparse_forward_job *job = context;
    const dense_call d = *job->call;
    const dim first = task * PANEL_OUTPUTS, count = min(PANEL_OUTPUTS, d.outputs - first), inputs = d.inputs;
    const float *w = d.w + first * inputs;
    float *weights = buffer(job->weights, thread), *all_sums = buffer(job->sums, thread), bias[PANEL_OUTPUTS] = {0};
    const dim depth = is_large(&d) ? MARKS : BAND, fetches = is_large(&d) ? ceil_div(count, d.batch) : 0;
    if (d.b) memcpy(bias, d.b + first, count * sizeof(float));
    if (count < PANEL_OUTPUTS) zero(weights, MARKS * PANEL_OUTPUTS);
    for (dim k = 0; k < inputs; k += depth) {
        dim block = min(depth, inputs - k);
        transpose(weights, PANEL_OUTPUTS, w + k, inputs, count, block);
        for (dim item = 0; item < d.batch; item++) {
            for (dim row = item * fetches; row < min((item + 1) * fetches, count); row++)
                UNROLLED for (int i = 0; i < MARKS; i += LINE_FLOATS)
                    __builtin_prefetch(w + row * inputs + k + MARKS + i, 0, 2);
            const float *x = d.x + item * inputs + k;
            float *kept = all_sums + item * PANEL_OUTPUTS, *y = d.y + item * d.outputs + first;
            vec sums[PANEL];
            UNROLLED for (int j = 0; j < PANEL; j++) sums[j] = k ? load(kept + j * LANES) : splat(0);
            add_marked_rows(sums, mark_row(x, block), x, 1, weights, PANEL_OUTPUTS);
            if (k + block < inputs)
                UNROLLED for (int j = 0; j < PANEL; j++) store(kept + j * LANES, sums[j]);
            else
                UNROLLED for (int j = 0; j < PANEL; j++)
                    if (j * LANES < count)
                        store_up_to(y + j * LANES, activate(sums[j] + load(bias + j * LANES), d.slope), count - j * LANES);
        }
    }
}

static void sparse_dense_forward(workspace *space, const dense_call *d, double cycles) {
    sparse_forward_job job = {
        .call = d,
        .weights = take_buffers(space, space->threads, MARKS * PANEL_OUTPUTS),
        .sums = take_buffers(space, space->threads, d->batch * PANEL_OUTPUTS),
    };
    if (!space->out_of_memory) run_tasks(space, sparse_forward_task, &job, ceil_div(d->outputs, PANEL_OUTPUTS), cycles);
}

/* Backward, the input of one item meets that item's gradient twice: for its weights' gradient, and for its own. */

enum { BACK_PANEL = REGISTERS / 4, BACK_OUTPUTS = BACK_PANEL * LANES, STRIP = 8 * LINE_FLOATS };

typedef struct {
    const dense_call *call;
    const float *g;
    buffers panels;
} sparse_backward_job;

/* `weights` and `gw` are one input's rows of the transposed panels; `x` and `gx` are its columns. */
INLINE void differentiate_input(marks items, const float *g, const float *weights, float *gw, bool adds,
                                const float *x, float *gx, dim inputs) {
    vec w[BACK_PANEL], sums[BACK_PANEL];
    UNROLLED for (int j = 0; j < BACK_PANEL; j++) w[j] = load(weights + j * LANES);
    UNROLLED for (int j = 0; j < BACK_PANEL; j++) sums[j] = adds ? load(gw + j * LANES) : splat(0);
    FOR_EACH_MARK(item, items) {
        const float *row = pinned(g + item * BACK_OUTPUTS), input = x[item * inputs];
        vec dots[2] = {0};
        UNROLLED for (int j = 0; j < BACK_PANEL; j++) {
            vec gradient = load(row + j * LANES);
            sums[j] += input * gradient;
            dots[j % 2] += w[j] * gradient;
        }
        if (gx) gx[item * inputs] += sum_lanes(dots[0] + dots[1]);
    }
    UNROLLED for (int j = 0; j < BACK_PANEL; j++) store(gw + j * LANES, sums[j]);
}

static void sparse_backward_task(const void *context, dim task, int thread) {
    const sparse_backward_job *job = context;
    const dense_call *d = job->call;
    const dim inputs = d->inputs, begin = task * STRIP, end = min(begin + STRIP, inputs);
    float *weights = buffer(job->panels, thread), *gw = weights + LINE_FLOATS * BACK_OUTPUTS;
    float *g = gw + LINE_FLOATS * BACK_OUTPUTS;
    for (dim item = 0; d->gx && item < d->batch; item++) zero(d->gx + item * inputs + begin, end - begin);
    for (dim first = 0; first < d->outputs; first += BACK_OUTPUTS) {
        const dim count = min(BACK_OUTPUTS, d->outputs - first);
        if (count < BACK_OUTPUTS || !d->gx) zero(weights, job->panels.stride);
        for (dim item = 0; item < d->batch; item++)
            scale_floats(g + item * BACK_OUTPUTS, job->g + item * d->outputs + first, count, 1);
        for (dim k = begin; k < end; k += LINE_FLOATS) {
            const dim block = min(LINE_FLOATS, end - k), corner = first * inputs + k;
            const dim next = k + LINE_FLOATS < end ? corner + LINE_FLOATS : (first + count) * inputs + begin;
            if (d->gx) transpose(weights, BACK_OUTPUTS, d->w + corner, inputs, count, block);
            for (dim item = 0; item < d->batch; item += MARKS) {
                const dim at = item * inputs + k;
                marks items[LINE_FLOATS];
                for (dim i = 0; i < block; i += LANES)
                    mark_columns(items + i, d->x + at + i, inputs, min(MARKS, d->batch - item), block - i);
                for (dim i = 0; i < block; i++) {
                    if (!item)
                        UNROLLED for (int row = 0; row < BACK_OUTPUTS / LINE_FLOATS; row++) {
                            dim ahead = next + (i * (BACK_OUTPUTS / LINE_FLOATS) + row) * inputs;
                            __builtin_prefetch(d->w + ahead, 0, 2), __builtin_prefetch(d->gw + ahead, 0, 2);
                        }
                    differentiate_input(items[i], g + item * BACK_OUTPUTS, weights + i * BACK_OUTPUTS,
                                        gw + i * BACK_OUTPUTS, item, d->x + at + i, d->gx ? d->gx + at + i : NULL, inputs);
                }
            }
            transpose(d->gw + corner, inputs, gw, BACK_OUTPUTS, block, count);
        }
    }
}

/* `g` is the gradient before the activation. gx is left zero wherever x is. */
static void sparse_dense_backward(workspace *space, const dense_call *d, const float *g, double cycles) {
    sparse_backward_job job = {d, g, take_buffers(space, space->threads, (2 * LINE_FLOATS + d->batch) * BACK_OUTPUTS)};
    if (!space->out_of_memory) run_tasks(space, sparse_backward_task, &job, ceil_div(d->inputs, STRIP), cycles);
}
