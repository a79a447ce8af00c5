/* Linear layers. The weights are by far the largest operand, so they are read in place, once, in Chainer's layout. */
#pragma once
#include "dense_sparse.h"
#include "multiply.h"

enum { OUTPUTS_PER_TASK = 64 };

INLINE double dense_cycles(const dense_call *d) {
    return multiply_cycles(max(d->batch, LANES / 2), d->inputs, d->outputs);
}

static void add_bias_and_activate(const dense_call *d, dim first, dim count) {
    const float *b = d->b, slope = d->slope;
    for (dim item = 0; item < d->batch; item++) {
        float *y = d->y + item * d->outputs + first;
        for (dim j = 0; j < count; j += LANES) {
            vec bias = b ? load_up_to(b + first + j, count - j) : splat(0);
            store_up_to(y + j, activate(load_up_to(y + j, count - j) + bias, slope), count - j);
        }
    }
}

/* Lanes are inputs, for few items or few outputs: plain dot products. */

enum { DOT_OUTPUTS = 4, DOT_ITEMS = REGISTERS / 8 };

INLINE void dot_step(vec sums[][DOT_ITEMS], const float **w, const float *x, dim inputs, dim k, dim left, int items) {
    UNROLLED for (int i = 0; i < DOT_OUTPUTS; i++) {
        vec weights = load_up_to(w[i] + k, left);
        UNROLLED for (int j = 0; j < items; j++) sums[i][j] += weights * load_up_to(x + j * inputs + k, left);
    }
}

INLINE void dot_tile(const dense_call *d, dim output, dim item, const int items) {
    const float *w[DOT_OUTPUTS], *x = d->x + item * d->inputs;
    vec sums[DOT_OUTPUTS][DOT_ITEMS];
    UNROLLED for (int i = 0; i < DOT_OUTPUTS; i++) {
        w[i] = d->w + min(output + i, d->outputs - 1) * d->inputs;
        UNROLLED for (int j = 0; j < items; j++) sums[i][j] = splat(0);
    }
    dim k = 0;
    for (; k + LANES <= d->inputs; k += LANES) dot_step(sums, w, x, d->inputs, k, LANES, items);
    if (k < d->inputs) dot_step(sums, w, x, d->inputs, k, d->inputs - k, items);
    UNROLLED for (int i = 0; i < DOT_OUTPUTS; i++)
        UNROLLED for (int j = 0; j < items; j++)
            if (output + i < d->outputs) d->y[(item + j) * d->outputs + output + i] = sum_lanes(sums[i][j]);
}

static void by_input_task(const void *context, dim task, int thread) {
    const dense_call *d = context;
    dim first = task * OUTPUTS_PER_TASK, count = min(OUTPUTS_PER_TASK, d->outputs - first);
    for (dim output = first; output < first + count; output += DOT_OUTPUTS) {
        dim item = 0;
        for (; item + DOT_ITEMS <= d->batch; item += DOT_ITEMS) dot_tile(d, output, item, DOT_ITEMS);
        for (; item < d->batch; item++) dot_tile(d, output, item, 1);
    }
    add_bias_and_activate(d, first, count);
}

/* Lanes are items: w [outputs, inputs] times x transposed [inputs, batch]. */

typedef struct {
    const dense_call *call;
    product product;
    buffers transposed_y;
} by_item_job;

static void by_item_task(const void *context, dim task, int thread) {
    const by_item_job *job = context;
    const dense_call *d = job->call;
    dim first = task * OUTPUTS_PER_TASK;
    product p = job->product;
    p.rows = min(OUTPUTS_PER_TASK, d->outputs - first);
    p.a = d->w + first * d->inputs;
    p.c = buffer(job->transposed_y, thread);
    multiply(&p);
    transpose(d->y + first, d->outputs, p.c, p.columns, p.rows, d->batch);
    add_bias_and_activate(d, first, p.rows);
}

static void dense_forward(workspace *space, const void *call) {
    const dense_call *d = call;
    dim tasks = ceil_div(d->outputs, OUTPUTS_PER_TASK), items = round_up(d->batch, LANES);
    if (min(d->batch, d->outputs) <= LANES * 3 / 4) {
        run_tasks(space, by_input_task, d, tasks, dense_cycles(d));
        return;
    }
    if (has_sparse_inputs(d)) {
        sparse_dense_forward(space, d, dense_cycles(d) / 2);
        return;
    }
    float *transposed_x = take(space, d->inputs, items * sizeof(float));
    by_item_job job = {
        .call = d,
        .product = {
            .steps = d->inputs, .columns = items,
            .a_rows = offsets(space, OUTPUTS_PER_TASK, d->inputs), .a_steps = offsets(space, d->inputs, 1),
            .b = transposed_x, .b_steps = offsets(space, d->inputs, items),
            .c_rows = offsets(space, OUTPUTS_PER_TASK, items),
        },
        .transposed_y = take_buffers(space, space->threads, OUTPUTS_PER_TASK * items),
    };
    if (space->out_of_memory) return;
    transpose(transposed_x, items, d->x, d->inputs, d->batch, d->inputs);
    run_tasks(space, by_item_task, &job, tasks, dense_cycles(d));
}

/* Backward, a task takes a strip of the inputs through gw = g' x and gx = g w. */

enum { BAND = 32 }; /* rows of w and gw in use at a time; each product fetches the other's from memory */

typedef struct {
    const dense_call *call;
    dim strip;
    const float *g;
    const dim *ones, *by_inputs, *by_outputs; /* multiples of 1, of inputs and of outputs */
} dense_backward_job;

static void dense_backward_task(const void *context, dim task, int thread) {
    const dense_backward_job *job = context;
    const dense_call *d = job->call;
    dim first = task * job->strip, columns = min(job->strip, d->inputs - first);
    for (dim output = 0; output < d->outputs; output += BAND) {
        dim band = min(BAND, d->outputs - output), corner = output * d->inputs + first;
        const float *next_gw = output + BAND < d->outputs ? d->gw + corner + BAND * d->inputs : NULL;
        multiply(&(product){
            .rows = band, .steps = d->batch, .columns = columns,
            .a = job->g + output, .a_rows = job->ones, .a_steps = job->by_outputs,
            .b = d->x + first, .b_steps = job->by_inputs,
            .c = d->gw + corner, .c_rows = job->by_inputs,
            .upcoming = d->gx ? d->w + corner : next_gw,
        });
        if (d->gx) multiply(&(product){
            .rows = d->batch, .steps = band, .columns = columns,
            .a = job->g + output, .a_rows = job->by_outputs, .a_steps = job->ones,
            .b = d->w + corner, .b_steps = job->by_inputs,
            .c = d->gx + first, .c_rows = job->by_inputs, .ending = output ? ADD : STORE,
            .upcoming = next_gw,
        });
    }
}

static void dense_backward(workspace *space, const void *call) {
    const dense_call *d = call;
    float *g = take(space, d->batch * d->outputs, sizeof(float));
    dense_backward_job job = {
        .call = d,
        .strip = round_up(ceil_div(d->inputs, 8), 64),
        .g = g,
        .ones = offsets(space, BAND, 1),
        .by_inputs = offsets(space, max(BAND, d->batch), d->inputs),
        .by_outputs = offsets(space, d->batch, d->outputs),
    };
    if (space->out_of_memory) return;
    zero(d->gb, d->outputs);
    gate_rows(g, d->gb, d->gy, d->y, d->batch, d->outputs, d->slope);
    if ((!d->gx || d->gx_is_gated) && has_sparse_inputs(d))
        sparse_dense_backward(space, d, g, dense_cycles(d));
    else
        run_tasks(space, dense_backward_task, &job, ceil_div(d->inputs, job.strip), 2 * dense_cycles(d));
}

static void noise_task(const void *context, dim task, int thread) {
    const noise_call n = *(const noise_call *)context;
    for (dim i = task * OUTPUTS_PER_TASK; i < min((task + 1) * OUTPUTS_PER_TASK, n.rows); i++)
        for (dim j = 0; j < n.columns; j += LANES) {
            dim left = n.columns - j, at = i * n.columns + j;
            vec v = load_up_to(n.x + at, left) * (n.row_noise[i] * load_up_to(n.column_noise + j, left));
            store_up_to(n.out + at, n.base ? load_up_to(n.base + at, left) + v : v, left);
        }
}

static void apply_noise(workspace *space, const void *call) {
    const noise_call *n = call;
    run_tasks(space, noise_task, n, ceil_div(n->rows, OUTPUTS_PER_TASK), (double)n->rows * n->columns);
}
