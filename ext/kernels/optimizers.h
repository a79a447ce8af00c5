/* One optimizer step for all of a network's tensors, with gradient clipping. The formulas are Chainer's. */
#pragma once
#include "arrays.h"

enum { PIECE_SIZE = 8192 };

typedef struct {
    float mean_speed, square_speed, momentum, eps, clip_value;
    int method;
    tensor *pieces;
    float *squares; /* of each piece's gradient */
    float gradient_scale;
} optimizer_job;

INLINE vec clipped_gradient(const optimizer_job *job, const tensor *t, dim i) {
    vec g = load_up_to(t->gradient + i, t->size - i), limit = splat(job->clip_value);
    return -larger(-limit, -larger(-limit, g)) * job->gradient_scale;
}

/* Moves a running mean in memory towards `sample`. */
INLINE vec follow(float *mean, vec sample, float speed, dim left) {
    vec v = load_up_to(mean, left);
    v += speed * (sample - v);
    store_up_to(mean, v, left);
    return v;
}

static void square_task(const void *context, dim piece, int thread) {
    const optimizer_job *job = context;
    const tensor t = job->pieces[piece];
    vec sums[4] = {0}; /* Each addition waits for the one before it in its own sum only. */
    for (dim i = 0; i < t.size; i += 4 * LANES)
        UNROLLED for (int j = 0; j < 4; j++)
            if (i + j * LANES < t.size) {
                vec g = clipped_gradient(job, &t, i + j * LANES);
                sums[j] += g * g;
            }
    job->squares[piece] = sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

INLINE void step_piece(const optimizer_job job, const tensor t, const int method) {
    for (dim i = 0; i < t.size; i += LANES) {
        dim left = t.size - i;
        vec g = clipped_gradient(&job, &t, i), mean = g, square, step;
        if (method == ADAM || method == RMSPROP_GRAVES) mean = follow(t.mean + i, g, job.mean_speed, left);
        if (method != SGD) square = follow(t.square + i, g * g, job.square_speed, left);
        if (method == ADAM || method == RMSPROP) {
            step = -t.rate * mean / (square_root(square) + job.eps);
        } else {
            step = method == SGD ? -t.rate * g : -t.rate * g / square_root(square - mean * mean + job.eps);
            if (t.last_step) {
                step += job.momentum * load_up_to(t.last_step + i, left);
                store_up_to(t.last_step + i, step, left);
            }
        }
        store_up_to(t.value + i, load_up_to(t.value + i, left) + step, left);
    }
}

static void step_task(const void *context, dim piece, int thread) {
    const optimizer_job *job = context;
    switch (job->method) {
        case ADAM: step_piece(*job, job->pieces[piece], ADAM); break;
        case RMSPROP_GRAVES: step_piece(*job, job->pieces[piece], RMSPROP_GRAVES); break;
        case RMSPROP: step_piece(*job, job->pieces[piece], RMSPROP); break;
        case SGD: step_piece(*job, job->pieces[piece], SGD); break;
    }
}

INLINE float *shifted(float *optional, dim count) { return optional ? optional + count : NULL; }

static void optimizer_step(workspace *space, const void *call) {
    const optimizer_call *o = call;
    dim pieces = 0, size = 0;
    for (dim i = 0; i < o->count; i++) {
        pieces += ceil_div(o->tensors[i].size, PIECE_SIZE);
        size += o->tensors[i].size;
    }
    optimizer_job job = {o->mean_speed, o->square_speed, o->momentum, o->eps, o->clip_value, o->method,
                         take(space, pieces, sizeof(tensor)), take(space, pieces, sizeof(float)), 1};
    if (space->out_of_memory) return;
    tensor *next = job.pieces;
    for (const tensor *t = o->tensors; t < o->tensors + o->count; t++)
        for (dim at = 0; at < t->size; at += PIECE_SIZE)
            *next++ = (tensor){min(PIECE_SIZE, t->size - at), t->stored_rate ? *t->stored_rate : t->rate, NULL,
                               t->gradient + at, t->value + at,
                               shifted(t->mean, at), shifted(t->square, at), shifted(t->last_step, at)};

    if (o->clip_norm < INFINITY) {
        run_tasks(space, square_task, &job, pieces, 0.5 * size);
        double squares = 0;
        for (dim i = 0; i < pieces; i++) squares += job.squares[i];
        if (!(sqrt(squares) <= o->clip_norm)) job.gradient_scale = o->clip_norm / sqrt(squares);
    }
    run_tasks(space, step_task, &job, pieces, 2.0 * size);
}
