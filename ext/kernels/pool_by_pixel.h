/* Max pooling, bias and activation for a convolution whose lanes are pixels: first down the columns, then along
 * the line. Of equal values the first in the image wins, as in Chainer, and a NaN anywhere in a window is kept. */
#pragma once
#include "conv_image.h"

typedef struct { const float *values; dim filter, row; /* strides */ } planar_pixels;

INLINE dim pooled_line(const conv_call *c) { return round_up(c->convolved.x + c->window.x, LANES) + LANES; }
INLINE dim pooling_scratch(const conv_call *c) { return 2 * c->filters * pooled_line(c); }

INLINE void pool_columns(const conv_call *c, const float *plane, dim row, dim top, float *values, float *winners,
                         const bool with_winners) {
    dim bottom = min(top + c->window.y, c->convolved.y), width = c->convolved.x;
    for (dim x = 0; x < width; x += LANES) {
        ivec index = LANE_NUMBERS + (int32_t)(top * width + x);
        vec best = splat(-INFINITY), winner = (vec)index, nans = {0};
        for (dim y = top; y < bottom; y++, index += (int32_t)width) {
            vec v = load(plane + y * row + x);
            if (with_winners) winner = if_greater(v, best, (vec)index, winner);
            best = larger(v, best);
            nans += v * 0;
        }
        store(values + x, best + nans);
        if (with_winners) store(winners + x, winner);
    }
    /* The last window may reach over the edge. */
    for (dim x = width; x < (c->output.x - 1) * c->window_stride.x + c->window.x; x++) {
        values[x] = values[width - 1];
        if (with_winners) memcpy(winners + x, winners + width - 1, sizeof(float));
    }
}

/* In place, for a window at every pixel: the caller picks those that it needs. */
INLINE void pool_line(const conv_call *c, float bias, float *values, float *winners, const bool with_winners) {
    dim window = c->window.x, last = (c->output.x - 1) * c->window_stride.x;
    for (dim x = 0; x <= last; x += LANES) {
        vec best = splat(-INFINITY), nans = {0};
        for (dim i = 0; i < window; i++) {
            vec v = load(values + x + i);
            best = larger(v, best);
            nans += v * 0;
        }
        if (with_winners) {
            const ivec nobody = (ivec){0} + INT32_MAX;
            ivec first = nobody;
            for (dim i = 0; i < window; i++)
                first = smaller(first, (ivec)if_greater(best, load(values + x + i), (vec)nobody, load(winners + x + i)));
            store(winners + x, (vec)first);
        }
        store(values + x, activate(best + nans + bias, c->slope));
    }
}

INLINE void pool_lines(const conv_call *c, dim item, planar_pixels p, float *scratch, const bool with_winners) {
    dim filters = c->filters, line = pooled_line(c), stride = c->window_stride.x, width = c->output.x;
    float *values = scratch, *winners = scratch + filters * line;
    for (dim i = 0; i < c->output.y; i++) {
        /* All filters go through each stage together, since a load soon after an overlapping store stalls. */
        for (dim f = 0; f < filters; f++)
            pool_columns(c, p.values + f * p.filter, p.row, i * c->window_stride.y, values + f * line,
                         winners + f * line, with_winners);
        for (dim f = 0; f < filters; f++)
            pool_line(c, c->b ? c->b[f] : 0, values + f * line, winners + f * line, with_winners);
        dim at = item * output_size(c) + i * width * filters;
        float *y = c->y + at;
        int32_t *chosen = with_winners ? c->winners + at : NULL;
        for (dim f = 0; f < filters; f++)
            for (dim j = 0; j < width; j++) {
                y[j * filters + f] = values[f * line + j * stride];
                if (with_winners) memcpy(chosen + j * filters + f, winners + f * line + j * stride, sizeof(int32_t));
            }
    }
}

static void pool_by_pixel(const conv_call *call, dim item, planar_pixels p, float *scratch) {
    const conv_call c = *call; /* Stores cannot change a copy, so its fields stay in registers. */
    if (c.winners)
        pool_lines(&c, item, p, scratch, true);
    else
        pool_lines(&c, item, p, scratch, false);
}
