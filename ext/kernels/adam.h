/* Adam over all of a network's tensors in one pass, with gradient clipping. */
#pragma once
#include "arrays.h"

enum { ADAM_PIECE = 8192 };

typedef struct {
    const adam_call *call;
    adam_tensor *pieces;
    float *squares; /* of each piece's gradient */
    float gradient_scale;
} adam_job;

INLINE vec clip(vec v, float limit) {
    return if_greater(v, splat(limit), splat(limit), if_greater(splat(-limit), v, splat(-limit), v));
}

static void square_task(const void *context, dim piece, int thread) {
    const adam_job *job = context;
    const adam_tensor t = job->pieces[piece];
    vec sum = {0};
    for (dim i = 0; i < t.size; i += LANES) {
        vec g = clip(load_up_to(t.gradient + i, t.size - i), job->call->clip_value);
        sum += g * g;
    }
    job->squares[piece] = sum_lanes(sum);
}

static void adam_task(const void *context, dim piece, int thread) {
    const adam_job job = *(const adam_job *)context;
    const adam_call a = *job.call;
    const adam_tensor t = job.pieces[piece];
    for (dim i = 0; i < t.size; i += LANES) {
        dim left = t.size - i;
        vec g = clip(load_up_to(t.gradient + i, left), a.clip_value) * job.gradient_scale;
        vec m = load_up_to(t.m + i, left), v = load_up_to(t.v + i, left), value = load_up_to(t.value + i, left);
        m += a.one_minus_beta1 * (g - m);
        v += a.one_minus_beta2 * (g * g - v);
        store_up_to(t.m + i, m, left);
        store_up_to(t.v + i, v, left);
        store_up_to(t.value + i, value - t.rate * m / (square_root(v) + a.eps), left);
    }
}

static void adam_step(workspace *space, const void *call) {
    const adam_call *a = call;
    dim pieces = 0, size = 0;
    for (dim i = 0; i < a->count; i++) {
        pieces += ceil_div(a->tensors[i].size, ADAM_PIECE);
        size += a->tensors[i].size;
    }
    adam_job job = {a, take(space, pieces, sizeof(adam_tensor)), take(space, pieces, sizeof(float)), 1};
    if (space->out_of_memory) return;
    adam_tensor *next = job.pieces;
    for (const adam_tensor *t = a->tensors; t < a->tensors + a->count; t++)
        for (dim at = 0; at < t->size; at += ADAM_PIECE)
            *next++ = (adam_tensor){
                min(ADAM_PIECE, t->size - at), t->rate, t->value + at, t->m + at, t->v + at, t->gradient + at};

    if (a->clip_norm < INFINITY) {
        run_tasks(space, square_task, &job, pieces, 0.5 * size);
        double squares = 0;
        for (dim i = 0; i < pieces; i++) squares += job.squares[i];
        if (!(sqrt(squares) <= a->clip_norm)) job.gradient_scale = a->clip_norm / sqrt(squares);
    }
    run_tasks(space, adam_task, &job, pieces, 2.0 * size);
}
