/* Convolution, bias, activation and max pooling of one image at a time, while it is in the cache. */
#pragma once
#include "conv_image.h"

/* Pools the convolved pixels of one image, which lie `row` and `pixel` floats apart and may be read a whole
 * vector at a time. Bias and activation keep the order of values, so they can wait until after the maximum. */
static void pool_and_activate(const conv_call *c, dim item, const float *convolved, dim row, dim pixel) {
    for (dim f = 0; f < c->filters; f += LANES) {
        dim left = c->filters - f, at = item * output_size(c) + f;
        vec bias = c->b ? load_up_to(c->b + f, left) : splat(0);
        for (dim i = 0; i < c->output.y; i++)
            for (dim j = 0; j < c->output.x; j++, at += c->filters) {
                dim top = i * c->window_stride.y, bottom = min(top + c->window.y, c->convolved.y);
                dim first = j * c->window_stride.x, last = min(first + c->window.x, c->convolved.x);
                vec best = splat(-INFINITY), winner = {0}, nans = {0};
                for (dim y = top; y < bottom; y++) {
                    /* Rows do not wait for each other. Of equal values the first wins, as in Chainer. */
                    const float *from = convolved + y * row + first * pixel + f;
                    ivec index = (ivec){0} + (int32_t)(y * c->convolved.x + first);
                    vec row_best = load(from), row_winner = (vec)index, row_nans = row_best * 0;
                    for (dim x = first + 1; x < last; x++) {
                        vec v = load(from += pixel);
                        row_winner = if_greater(v, row_best, (vec)(index += 1), row_winner);
                        row_best = if_greater(v, row_best, v, row_best);
                        row_nans += v * 0;
                    }
                    winner = if_greater(row_best, best, row_winner, winner);
                    best = if_greater(row_best, best, row_best, best);
                    nans += row_nans;
                }
                store_up_to(c->y + at, activate(best + nans + bias, c->slope), left);
                if (c->winners) store_up_to((float *)c->winners + at, winner, left);
            }
    }
}

/* Lanes are filters: patches [pixels, taps] times weights [taps, filters]. */

typedef struct {
    const conv_call *call;
    image_layout image;
    product product;
    buffers images, convolved;
} by_filter_job;

static void by_filter_task(const void *context, dim item, int thread) {
    const by_filter_job *job = context;
    const conv_call *c = job->call;
    product p = job->product;
    p.a = read_image(c, item, job->image, buffer(job->images, thread));
    p.c = is_pooled(c) ? buffer(job->convolved, thread) : c->y + item * output_size(c);
    multiply(&p);
    if (is_pooled(c)) pool_and_activate(c, item, p.c, c->convolved.x * c->filters, c->filters);
}

static void convolve_by_filter(workspace *space, const conv_call *c) {
    dim pixels = area(c->convolved), taps = tap_count(c);
    image_layout image = padded_layout(c, c->channels_last);
    float *weights = take(space, taps * c->filters, sizeof(float));
    by_filter_job job = {
        .call = c,
        .image = image,
        .product = {
            .rows = pixels, .steps = taps, .columns = c->filters,
            .a_rows = patch_offsets(space, c, image), .a_steps = tap_offsets(space, c, image),
            .b = weights, .b_steps = offsets(space, taps, c->filters),
            .c_rows = offsets(space, pixels, c->filters),
            .ending = is_pooled(c) || c->slope == 1 ? STORE : ACTIVATE,
            .bias = is_pooled(c) ? NULL : c->b, .slope = c->slope,
        },
        .images = take_buffers(space, space->threads, is_ready(c) ? 1 : image.size),
        .convolved = take_buffers(space, space->threads, is_pooled(c) ? pixels * c->filters + LANES : 1),
    };
    if (space->out_of_memory) return;
    transpose(weights, c->filters, c->w, taps, c->filters, taps);
    run_tasks(space, by_filter_task, &job, c->batch, conv_cycles(c));
}

/* Lanes are pixels, for filters too few to fill a vector: weights [filters, taps] times patches [taps, pixels].
 * Each channel is dealt into stride.y * stride.x planes, in which a tap's pixels lie side by side. The product
 * runs over a plane as one long row, and what it computes between the end of a line and the next is ignored. */

typedef struct {
    const conv_call *call;
    dim plane_width, plane_size, pixel_size;
    product product;
    buffers lines, planes, by_filter, by_pixel;
} by_pixel_job;

INLINE dim plane_width(const conv_call *c) { return ceil_div(c->input.x + 2 * c->pad.x, c->stride.x); }

INLINE void deal_line(float *planes, dim plane_size, const float *line, dim width, const int stride) {
    for (dim x = 0; x < width; x += LANES, line += LANES * stride) {
        vec v[4], dealt[4];
        UNROLLED for (int i = 0; i < stride; i++) v[i] = load(line + i * LANES);
        deal(dealt, v, stride);
        UNROLLED for (int i = 0; i < stride; i++) store(planes + i * plane_size + x, dealt[i]);
    }
}

static void deal_image(const by_pixel_job *job, dim item, float *line, float *planes) {
    const conv_call *c = job->call;
    zero(line, job->lines.stride);
    for (dim channel = 0; channel < c->channels; channel++)
        for (dim y = -c->pad.y, phase = 0, row = 0; y < c->input.y + c->pad.y; y++) {
            if (y >= 0 && y < c->input.y)
                read_input(c, line + c->pad.x, ((item * c->channels + channel) * c->input.y + y) * c->input.x, c->input.x);
            else
                zero(line + c->pad.x, c->input.x);
            float *to = planes + (channel * c->stride.y + phase) * c->stride.x * job->plane_size + row * job->plane_width;
            switch (c->stride.x) {
                case 1: deal_line(to, job->plane_size, line, job->plane_width, 1); break;
                case 2: deal_line(to, job->plane_size, line, job->plane_width, 2); break;
                case 3: deal_line(to, job->plane_size, line, job->plane_width, 3); break;
                case 4: deal_line(to, job->plane_size, line, job->plane_width, 4); break;
            }
            if (++phase == c->stride.y) phase = 0, row++;
        }
}

static void by_pixel_task(const void *context, dim item, int thread) {
    const by_pixel_job *job = context;
    float *planes = buffer(job->planes, thread), *by_pixel = buffer(job->by_pixel, thread);
    deal_image(job, item, buffer(job->lines, thread), planes);
    product p = job->product;
    p.b = planes;
    p.c = buffer(job->by_filter, thread);
    multiply(&p);
    transpose(by_pixel, job->pixel_size, p.c, p.columns, p.rows, p.columns);
    pool_and_activate(job->call, item, by_pixel, job->plane_width * job->pixel_size, job->pixel_size);
}

static void convolve_by_pixel(workspace *space, const conv_call *c) {
    dim taps = tap_count(c), width = plane_width(c), pixel_size = round_up(c->filters, LANES);
    dim plane_size = ceil_div(c->input.y + 2 * c->pad.y, c->stride.y) * width + LANES;
    dim pixels = round_up((c->convolved.y - 1) * width + c->convolved.x, LANES);
    dim *tap_starts = take(space, taps, sizeof(dim));
    by_pixel_job job = {
        .call = c, .plane_width = width, .plane_size = plane_size, .pixel_size = pixel_size,
        .product = {
            .rows = c->filters, .steps = taps, .columns = pixels,
            .a = c->w, .a_rows = offsets(space, c->filters, taps), .a_steps = offsets(space, taps, 1),
            .b_steps = tap_starts, .c_rows = offsets(space, c->filters, pixels),
        },
        .lines = take_buffers(space, space->threads, round_up(width, LANES) * c->stride.x),
        .planes = take_buffers(space, space->threads, c->channels * area(c->stride) * plane_size),
        .by_filter = take_buffers(space, space->threads, c->filters * pixels),
        .by_pixel = take_buffers(space, space->threads, pixels * pixel_size),
    };
    if (space->out_of_memory) return;
    for (dim channel = 0; channel < c->channels; channel++)
        for (dim y = 0; y < c->kernel.y; y++)
            for (dim x = 0; x < c->kernel.x; x++) {
                dim plane = (channel * c->stride.y + y % c->stride.y) * c->stride.x + x % c->stride.x;
                *tap_starts++ = plane * plane_size + y / c->stride.y * width + x / c->stride.x;
            }
    run_tasks(space, by_pixel_task, &job, c->batch, conv_cycles(c));
}

static void conv_forward(workspace *space, const void *call) {
    const conv_call *c = call;
    bool can_deal = !c->channels_last && c->stride.x <= 4 && c->stride.y <= c->kernel.y;
    double lanes_by_pixel = (double)c->filters * plane_width(c);
    double lanes_by_filter = (double)round_up(c->filters, LANES) * c->convolved.x;
    if (can_deal && 1.2 * lanes_by_pixel < lanes_by_filter)
        convolve_by_pixel(space, c);
    else
        convolve_by_filter(space, c);
}
