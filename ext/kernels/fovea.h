/* A view of each image from the place that a 3 x 3 filter scores highest. `ops.fovea` describes it. */
#pragma once
#include "multiply.h"
#include "squash.h"

enum { SCORED_SIDE = 3, SCORED_TAPS = SCORED_SIDE * SCORED_SIDE };

/* The arrays of one image in `kept`, or their gradients. */
typedef struct {
    float *gaze;          /* [height, width], which adds up to 1 */
    float *down, *across; /* [bands, height] and [bands, width]: each line's weight in each band */
    float *strips;        /* [bands, width, channels]: the image, pooled downward only */
} glance;

typedef struct {
    fovea_call call;
    dim line, filter_size;
    float *filter;                                /* [3, 3, channels], times the scale */
    const dim *ones, *by_height, *by_width, *by_line, *by_pixel; /* multiples of each stride */
    buffers scratch, margins;                     /* one per thread */
    buffers filter_gradients;                     /* one per image */
} fovea_job;

static glance glance_at(const fovea_call *f, float *memory) {
    float *down = memory + area(f->input), *across = down + f->bands * f->input.y;
    return (glance){memory, down, across, across + f->bands * f->input.x};
}

static fovea_job plan_fovea(workspace *space, const fovea_call *f) {
    const dim line = f->input.x * f->channels, most = max(max(f->input.y, f->input.x), f->bands);
    fovea_job job = {*f, line, SCORED_TAPS * f->channels, take(space, SCORED_TAPS * f->channels, sizeof(float)),
                     offsets(space, most, 1), offsets(space, f->bands, f->input.y), offsets(space, f->bands, f->input.x),
                     offsets(space, most, line), offsets(space, most, f->channels)};
    job.margins = take_buffers(space, space->threads, f->input.y + f->input.x);
    if (space->out_of_memory) return job;
    for (dim channel = 0; channel < f->channels; channel++)
        for (dim tap = 0; tap < SCORED_TAPS; tap++)
            job.filter[tap * f->channels + channel] = f->scale * f->w[channel * SCORED_TAPS + tap];
    return job;
}

INLINE vec add_products(vec sum, const float *a, const float *b, dim count) {
    dim i = 0;
    for (; i + LANES <= count; i += LANES) sum += load(a + i) * load(b + i);
    return i < count ? sum + load_first(a + i, count - i) * load_first(b + i, count - i) : sum;
}

INLINE float dot_floats(const float *a, const float *b, dim count) {
    const dim third = count / (3 * LANES) * LANES; /* Three sums hide each other's latency. */
    vec sums[3] = {0};
    for (dim i = 0; i < third; i += LANES)
        UNROLLED for (int j = 0; j < 3; j++) sums[j] += load(a + j * third + i) * load(b + j * third + i);
    return sum_lanes(add_products(sums[0] + sums[1] + sums[2], a + 3 * third, b + 3 * third, count - 3 * third));
}

INLINE void add_multiple(float *to, const float *from, dim count, float factor) {
    dim i = 0;
    for (; i + LANES <= count; i += LANES) store(to + i, load(to + i) + factor * load(from + i));
    if (i < count) store_first(to + i, load_first(to + i, count - i) + factor * load_first(from + i, count - i), count - i);
}

/* The part of the filter that lies within the image: `rows` runs of `count` floats, and where the first one starts. */
typedef struct { dim rows, count, in_image, in_filter; } overlap;

INLINE overlap overlap_at(const fovea_call *f, dim y, dim x) {
    const dim top = max(y - 1, 0), left = max(x - 1, 0);
    return (overlap){min(y + 2, f->input.y) - top, (min(x + 2, f->input.x) - left) * f->channels,
                     (top * f->input.x + left) * f->channels,
                     ((top - y + 1) * SCORED_SIDE + left - x + 1) * f->channels};
}

static void find_gaze(const fovea_job *job, const float *image, float *gaze) {
    const fovea_call f = job->call;
    const dim size = area(f.input), run = SCORED_SIDE * f.channels, line = job->line;
    float highest = -INFINITY;
    for (dim y = 0; y < f.input.y; y++)
        for (dim x = 0; x < f.input.x; x++) {
            const overlap o = overlap_at(&f, y, x);
            const float *pixels = image + o.in_image, *filter = job->filter + o.in_filter;
            vec sums[SCORED_SIDE] = {0};
            if (o.rows == SCORED_SIDE && o.count % LANES == 0) {
                for (dim i = 0; i < o.count; i += LANES)
                    UNROLLED for (int j = 0; j < SCORED_SIDE; j++) sums[j] += load(pixels + j * line + i) * load(filter + j * run + i);
            } else {
                for (dim j = 0; j < o.rows; j++) sums[0] = add_products(sums[0], pixels + j * line, filter + j * run, o.count);
            }
            const float score = gaze[y * f.input.x + x] = sum_lanes(sums[0] + sums[1] + sums[2]);
            highest = score > highest ? score : highest;
        }
    /* Odds under a float's precision come out as zero, which spares the backward pass most of the image. */
    vec total = {0};
    for (dim i = 0; i < size; i += LANES) {
        store_up_to(gaze + i, 1 + exp_minus_one(load_up_to(gaze + i, size - i) - highest), size - i);
        total += load_up_to(gaze + i, size - i);
    }
    scale_floats(gaze, gaze, size, 1 / sum_lanes(total));
}

/* out = shares @ matrix, for a matrix of [count, size] */
static void mix_rows(float *out, const float *shares, const float *matrix, dim count, dim size) {
    zero(out, size);
    for (dim i = 0; i < count; i++)
        if (shares[i] != 0) add_multiple(out, matrix + i * size, size, shares[i]);
}

static void fovea_forward_task(const void *context, dim item, int thread) {
    const fovea_job *job = context;
    const fovea_call f = job->call;
    const float *image = f.x + item * f.input.y * job->line;
    const glance g = glance_at(&f, f.kept + item * fovea_kept(&f));
    find_gaze(job, image, g.gaze);

    float *rows = buffer(job->margins, thread), *columns = rows + f.input.y;
    zero(rows, f.input.y + f.input.x);
    for (dim y = 0; y < f.input.y; y++) {
        const float *own = g.gaze + y * f.input.x;
        vec sum = {0};
        for (dim x = 0; x < f.input.x; x += LANES) sum += load_up_to(own + x, f.input.x - x);
        rows[y] = sum_lanes(sum);
        if (rows[y] != 0) add_multiple(columns, own, f.input.x, 1);
    }
    mix_rows(g.down, rows, f.down, f.input.y, f.bands * f.input.y);
    mix_rows(g.across, columns, f.across, f.input.x, f.bands * f.input.x);

    multiply(&(product){f.bands, f.input.y, job->line, g.down, image, g.strips, job->by_height, job->ones, job->by_line, job->by_line});
    for (dim band = 0; band < f.bands; band++) {
        float *cells = f.y + (item * f.bands + band) * f.bands * f.channels;
        multiply(&(product){f.bands, f.input.x, f.channels, g.across, g.strips + band * job->line, cells,
                            job->by_width, job->ones, job->by_pixel, job->by_pixel});
    }
}

static double fovea_cycles(const fovea_call *f) {
    return 2 * multiply_cycles(f->batch * area(f->input), f->bands + SCORED_TAPS, f->channels);
}

static void fovea_forward(workspace *space, const void *call) {
    const fovea_job job = plan_fovea(space, call);
    if (!space->out_of_memory) run_tasks(space, fovea_forward_task, &job, job.call.batch, fovea_cycles(call));
}

static void fovea_backward_task(const void *context, dim item, int thread) {
    const fovea_job *job = context;
    const fovea_call f = job->call;
    const dim line = job->line, strip_cells = f.bands * f.channels, run = SCORED_SIDE * f.channels;
    const float *image = f.x + item * f.input.y * line, *gy = f.gy + item * f.bands * strip_cells;
    const glance g = glance_at(&f, f.kept + item * fovea_kept(&f)), of = glance_at(&f, buffer(job->scratch, thread));
    float *gx = f.gx + item * f.input.y * line, *gw = buffer(job->filter_gradients, item);

    for (dim band = 0; band < f.bands; band++)
        multiply(&(product){f.input.x, f.bands, f.channels, g.across, gy + band * strip_cells, of.strips + band * line,
                            job->ones, job->by_width, job->by_pixel, job->by_pixel});
    multiply(&(product){f.input.y, f.bands, line, g.down, of.strips, gx, job->ones, job->by_height, job->by_line, job->by_line});
    for (dim band = 0; band < f.bands; band++) {
        for (dim y = 0; y < f.input.y; y++)
            of.down[band * f.input.y + y] = dot_floats(of.strips + band * line, image + y * line, line);
        for (dim x = 0; x < f.input.x; x++) {
            vec sum = {0};
            for (dim strip = 0; strip < f.bands; strip++)
                sum = add_products(sum, gy + strip * strip_cells + band * f.channels, g.strips + strip * line + x * f.channels, f.channels);
            of.across[band * f.input.x + x] = sum_lanes(sum);
        }
    }

    float *rows = buffer(job->margins, thread), *columns = rows + f.input.y;
    for (dim y = 0; y < f.input.y; y++) rows[y] = dot_floats(f.down + y * f.bands * f.input.y, of.down, f.bands * f.input.y);
    for (dim x = 0; x < f.input.x; x++) columns[x] = dot_floats(f.across + x * f.bands * f.input.x, of.across, f.bands * f.input.x);
    /* Each margin's mean under the gaze is the product of its bands and their gradient. The two lie side by side. */
    const float mean = dot_floats(g.down, of.down, f.bands * (f.input.y + f.input.x));
    zero(gw, job->filter_gradients.stride);
    for (dim y = 0; y < f.input.y; y++)
        for (dim x = 0; x < f.input.x; x++) {
            const float of_score = g.gaze[y * f.input.x + x] * (rows[y] + columns[x] - mean);
            if (of_score == 0) continue;
            const overlap o = overlap_at(&f, y, x);
            for (dim j = 0; j < o.rows; j++) {
                add_multiple(gw + o.in_filter + j * run, image + o.in_image + j * line, o.count, of_score);
                add_multiple(gx + o.in_image + j * line, job->filter + o.in_filter + j * run, o.count, of_score);
            }
        }
}

static void fovea_backward(workspace *space, const void *call) {
    const fovea_call *f = call;
    fovea_job job = plan_fovea(space, f);
    job.scratch = take_buffers(space, space->threads, fovea_kept(f));
    job.filter_gradients = take_buffers(space, f->batch, job.filter_size);
    if (space->out_of_memory) return;
    run_tasks(space, fovea_backward_task, &job, f->batch, 2 * fovea_cycles(f));
    sum_buffers(job.filter_gradients, f->batch);
    for (dim channel = 0; channel < f->channels; channel++)
        for (dim tap = 0; tap < SCORED_TAPS; tap++)
            f->gw[channel * SCORED_TAPS + tap] = f->scale * job.filter_gradients.memory[tap * f->channels + channel];
}
