/* BatchNorm and LayerNorm, each with its activation. */
#pragma once
#include "arrays.h"

/* A sum of floats drifts by a share of the mean, which swamps a spread that is far smaller than the mean.
   Such values are measured again, in doubles, as deviations from the first estimate. */
static void refine_moments(const float *x, dim count, dim step, float eps, float *mean, float *variance) {
    double estimate = *mean, sum = 0, squares = 0;
    if (!(estimate * estimate > 256.0 * (*variance + eps))) return;
    for (dim i = 0; i < count; i++) {
        double deviation = x[i * step] - estimate;
        sum += deviation;
        squares += deviation * deviation;
    }
    double shift = sum / count;
    *mean = estimate + shift;
    *variance = fmax(squares / count - shift * shift, 0);
}

/* BatchNorm works on chunks of rows that fit the nearest cache, and adds their sums in order, as doubles. */
typedef struct {
    norm_call call;
    dim chunk_rows, chunks;
    buffers first_sums, second_sums; /* one per chunk */
} batch_norm_job;

static batch_norm_job plan_batch_norm(workspace *space, const norm_call *n) {
    dim chunk_rows = max(16, 4096 / n->columns), chunks = ceil_div(n->rows, chunk_rows);
    return (batch_norm_job){
        *n, chunk_rows, chunks, take_buffers(space, chunks, n->columns), take_buffers(space, chunks, n->columns)};
}

static void run_chunks(workspace *space, task_function *function, const batch_norm_job *job) {
    run_tasks(space, function, job, job->chunks, 0.5 * job->call.rows * job->call.columns);
}

INLINE dim rows_in(const batch_norm_job *job, dim chunk) {
    return min(job->chunk_rows, job->call.rows - chunk * job->chunk_rows);
}

/* One vector of columns within one chunk. */
typedef struct { dim start, end, step, left; } strip;

INLINE strip strip_of(const batch_norm_job *job, dim chunk, dim column) {
    dim columns = job->call.columns, corner = chunk * job->chunk_rows * columns;
    return (strip){corner + column, corner + rows_in(job, chunk) * columns, columns, columns - column};
}

typedef struct { vec mean, inverse_deviation, gamma, beta; } scaling;

INLINE scaling column_scaling(const norm_call *n, dim j) {
    dim left = n->columns - j;
    return (scaling){load_up_to(n->mean + j, left), 1 / square_root(load_up_to(n->variance + j, left) + n->eps),
                     load_up_to(n->gamma + j, left), load_up_to(n->beta + j, left)};
}

INLINE vec standardise(scaling s, vec x) { return (x - s.mean) * s.inverse_deviation; }
INLINE vec stretch(scaling s, vec standard) { return standard * s.gamma + s.beta; }

static void measure_task(const void *context, dim chunk, int thread) {
    const batch_norm_job *job = context;
    const float *x = job->call.x;
    for (dim j = 0; j < job->call.columns; j += LANES) {
        strip s = strip_of(job, chunk, j);
        vec sum = {0}, squares = {0};
        for (dim at = s.start; at < s.end; at += s.step) sum += load_up_to(x + at, s.left);
        vec mean = sum / (float)rows_in(job, chunk);
        for (dim at = s.start; at < s.end; at += s.step) {
            vec deviation = load_up_to(x + at, s.left) - mean;
            squares += deviation * deviation;
        }
        store(buffer(job->first_sums, chunk) + j, sum);
        store(buffer(job->second_sums, chunk) + j, squares);
    }
}

static double column_total(const batch_norm_job *job, buffers sums, dim column) {
    double total = 0;
    for (dim chunk = 0; chunk < job->chunks; chunk++) total += buffer(sums, chunk)[column];
    return total;
}

static void normalise_task(const void *context, dim chunk, int thread) {
    const batch_norm_job *job = context;
    const norm_call n = job->call;
    for (dim j = 0; j < n.columns; j += LANES) {
        strip s = strip_of(job, chunk, j);
        scaling by = column_scaling(&n, j);
        for (dim at = s.start; at < s.end; at += s.step)
            store_up_to(n.y + at, activate(stretch(by, standardise(by, load_up_to(n.x + at, s.left))), n.slope), s.left);
    }
}

static void batch_norm_forward(workspace *space, const void *call) {
    const norm_call *n = call;
    batch_norm_job job = plan_batch_norm(space, n);
    if (space->out_of_memory) return;
    if (!n->fixed) {
        run_chunks(space, measure_task, &job);
        for (dim j = 0; j < n->columns; j++) {
            double mean = column_total(&job, job.first_sums, j) / n->rows;
            double squares = column_total(&job, job.second_sums, j);
            for (dim chunk = 0; chunk < job.chunks; chunk++) {
                double rows = rows_in(&job, chunk), shift = buffer(job.first_sums, chunk)[j] / rows - mean;
                squares += rows * shift * shift;
            }
            n->mean[j] = mean;
            n->variance[j] = squares / n->rows;
            refine_moments(n->x + j, n->rows, n->columns, n->eps, n->mean + j, n->variance + j);
        }
    }
    run_chunks(space, normalise_task, &job);
}

/* The backward passes work the activation's sign out again, which is quicker than reading y. */
static void sum_gradients_task(const void *context, dim chunk, int thread) {
    const batch_norm_job *job = context;
    const norm_call n = job->call;
    for (dim j = 0; j < n.columns; j += LANES) {
        strip s = strip_of(job, chunk, j);
        scaling by = column_scaling(&n, j);
        vec gbeta = {0}, ggamma = {0};
        for (dim at = s.start; at < s.end; at += s.step) {
            vec standard = standardise(by, load_up_to(n.x + at, s.left));
            vec g = gate(load_up_to(n.gy + at, s.left), stretch(by, standard), n.slope);
            gbeta += g;
            ggamma += g * standard;
        }
        store(buffer(job->first_sums, chunk) + j, gbeta);
        store(buffer(job->second_sums, chunk) + j, ggamma);
    }
}

static void input_gradient_task(const void *context, dim chunk, int thread) {
    const batch_norm_job *job = context;
    const norm_call n = job->call;
    float share = n.fixed ? 0 : 1.0f / n.rows; /* of one row in the statistics */
    for (dim j = 0; j < n.columns; j += LANES) {
        strip s = strip_of(job, chunk, j);
        scaling by = column_scaling(&n, j);
        vec gbeta = load_up_to(n.gbeta + j, s.left) * share, ggamma = load_up_to(n.ggamma + j, s.left) * share;
        for (dim at = s.start; at < s.end; at += s.step) {
            vec standard = standardise(by, load_up_to(n.x + at, s.left));
            vec g = gate(load_up_to(n.gy + at, s.left), stretch(by, standard), n.slope);
            store_up_to(n.gx + at, by.gamma * by.inverse_deviation * (g - gbeta - standard * ggamma), s.left);
        }
    }
}

static void batch_norm_backward(workspace *space, const void *call) {
    const norm_call *n = call;
    batch_norm_job job = plan_batch_norm(space, n);
    if (space->out_of_memory) return;
    run_chunks(space, sum_gradients_task, &job);
    for (dim j = 0; j < n->columns; j++) {
        n->gbeta[j] = column_total(&job, job.first_sums, j);
        n->ggamma[j] = column_total(&job, job.second_sums, j);
    }
    run_chunks(space, input_gradient_task, &job);
}

/* LayerNorm is too small beside the layer before it to be worth sharing among threads. */

/* Each row's sums and square root form one long chain, so a few rows go through each phase together. */
enum { ROW_GROUP = 4 };

#define EACH_ROW(r) UNROLLED for (int r = 0; r < rows; r++)

/* Calls `function` with constants for the number of rows, and for whether they fill whole vectors. */
#define IN_ROW_GROUPS(function, n)                                                                     \
    for (dim i = 0; i < n.rows;)                                                                       \
        if (i + ROW_GROUP <= n.rows && n.columns % LANES == 0) function(n, i, ROW_GROUP, true), i += ROW_GROUP; \
        else function(n, i++, 1, false)

INLINE scaling row_scaling(const norm_call *n, dim i) {
    return (scaling){.mean = splat(n->mean[i]), .inverse_deviation = splat(1 / sqrtf(n->variance[i] + n->eps))};
}

INLINE void normalise_rows(const norm_call n, dim first, const int rows, const bool whole) {
    const float *x = n.x + first * n.columns;
    vec sums[ROW_GROUP] = {0}, squares[ROW_GROUP] = {0};
    float mean[ROW_GROUP], last_squares[ROW_GROUP] = {0};
    scaling by[ROW_GROUP];
    dim j;
    for (j = 0; j < n.columns; j += LANES)
        EACH_ROW(r) sums[r] += load_up_to(x + r * n.columns + j, whole ? LANES : n.columns - j);
    EACH_ROW(r) mean[r] = sum_lanes(sums[r]) / n.columns;
    for (j = 0; j + LANES <= n.columns; j += LANES)
        EACH_ROW(r) {
            vec deviation = load(x + r * n.columns + j) - mean[r];
            squares[r] += deviation * deviation;
        }
    for (; !whole && j < n.columns; j++)
        EACH_ROW(r) last_squares[r] += (x[r * n.columns + j] - mean[r]) * (x[r * n.columns + j] - mean[r]);
    EACH_ROW(r) {
        n.mean[first + r] = mean[r];
        n.variance[first + r] = (sum_lanes(squares[r]) + last_squares[r]) / n.columns;
    }
    EACH_ROW(r) refine_moments(x + r * n.columns, n.columns, 1, n.eps, n.mean + first + r, n.variance + first + r);
    EACH_ROW(r) by[r] = row_scaling(&n, first + r);
    for (j = 0; j < n.columns; j += LANES) {
        const dim left = whole ? LANES : n.columns - j;
        const vec gamma = load_up_to(n.gamma + j, left), beta = load_up_to(n.beta + j, left);
        EACH_ROW(r) {
            dim at = (first + r) * n.columns + j;
            store_up_to(n.y + at, activate(standardise(by[r], load_up_to(n.x + at, left)) * gamma + beta, n.slope), left);
        }
    }
}

static void layer_norm_forward(workspace *space, const void *call) {
    const norm_call n = *(const norm_call *)call;
    IN_ROW_GROUPS(normalise_rows, n);
}

INLINE void differentiate_rows(const norm_call n, dim first, const int rows, const bool whole) {
    vec sums[ROW_GROUP] = {0}, weighted_sums[ROW_GROUP] = {0};
    float mean[ROW_GROUP], weighted_mean[ROW_GROUP];
    scaling by[ROW_GROUP];
    EACH_ROW(r) by[r] = row_scaling(&n, first + r);
    for (dim j = 0; j < n.columns; j += LANES) {
        const dim left = whole ? LANES : n.columns - j;
        vec gamma = load_up_to(n.gamma + j, left), gbeta = load_up_to(n.gbeta + j, left), ggamma = load_up_to(n.ggamma + j, left);
        EACH_ROW(r) {
            dim at = (first + r) * n.columns + j;
            vec standard = standardise(by[r], load_up_to(n.x + at, left));
            vec g = gate(load_up_to(n.gy + at, left), load_up_to(n.y + at, left), n.slope);
            gbeta += g;
            ggamma += g * standard;
            g *= gamma;
            store_up_to(n.gx + at, g, left);
            sums[r] += g;
            weighted_sums[r] += g * standard;
        }
        store_up_to(n.gbeta + j, gbeta, left);
        store_up_to(n.ggamma + j, ggamma, left);
    }
    EACH_ROW(r) mean[r] = sum_lanes(sums[r]) / n.columns, weighted_mean[r] = sum_lanes(weighted_sums[r]) / n.columns;
    for (dim j = 0; j < n.columns; j += LANES)
        EACH_ROW(r) {
            dim left = whole ? LANES : n.columns - j, at = (first + r) * n.columns + j;
            vec standard = standardise(by[r], load_up_to(n.x + at, left)), g = load_up_to(n.gx + at, left);
            store_up_to(n.gx + at, by[r].inverse_deviation * (g - mean[r] - standard * weighted_mean[r]), left);
        }
}

static void layer_norm_backward(workspace *space, const void *call) {
    const norm_call n = *(const norm_call *)call;
    zero(n.ggamma, n.columns);
    zero(n.gbeta, n.columns);
    IN_ROW_GROUPS(differentiate_rows, n);
}
