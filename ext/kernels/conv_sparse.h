/* The backward pass of a convolution whose ReLU leaves few outputs. Each of those meets its patch twice: it adds the
 * patch to its filter's gradient, and the filter to the patch's. Lanes run along a line of the patch. */
#pragma once
#include "conv_image.h"
#include "sparse.h"

enum { LINE_PIECE = 6 }; /* vectors of a line that stay in registers, twice over */

static bool has_sparse_outputs(const conv_call *c) {
    if (!c->gx || c->slope != 0 || !c->channels_last || !is_ready(c) || is_pooled(c)) return false;
    if (c->filters > MARKS || c->kernel.x * c->channels % LANES) return false;
    return is_sparse(c->y, c->batch * output_size(c), 0.35);
}

/* `weights` and `gw` are [filters, taps], with the taps in the order of the image's memory. */
typedef struct {
    const dim *patches;
    const float *g, *x, *weights;
    float *gx, *gw;
    marks *active; /* each pixel's filters that have a gradient */
} sparse_images;

INLINE void differentiate_piece(const conv_call *c, sparse_images s, dim pixels, dim place, dim tap, const int width) {
    const dim taps = tap_count(c), filters = c->filters;
    for (dim pixel = 0; pixel < pixels; pixel++, s.g += filters) {
        if (!s.active[pixel]) continue;
        const dim at = s.patches[pixel] + place;
        vec x[LINE_PIECE], sums[LINE_PIECE];
        UNROLLED for (int j = 0; j < width; j++) x[j] = load(s.x + at + j * LANES), sums[j] = load(s.gx + at + j * LANES);
        FOR_EACH_MARK(f, s.active[pixel]) {
            const float *weights = pinned(s.weights + f * taps + tap), gradient = s.g[f];
            float *gw = (float *)pinned(s.gw + f * taps + tap);
            UNROLLED for (int j = 0; j < width; j++) {
                sums[j] += gradient * load(weights + j * LANES);
                store(gw + j * LANES, load(gw + j * LANES) + gradient * x[j]);
            }
        }
        UNROLLED for (int j = 0; j < width; j++) store(s.gx + at + j * LANES, sums[j]);
    }
}

/* Sets gx, and adds to gw. */
static void differentiate_sparse(const conv_call *c, sparse_images s, dim images) {
    const dim pixels = images * area(c->convolved), line = c->kernel.x * c->channels;
    zero(s.gx, images * input_size(c));
    for (dim pixel = 0; pixel < pixels; pixel++) s.active[pixel] = mark_row(s.g + pixel * c->filters, c->filters);
    for (dim y = 0; y < c->kernel.y; y++)
        for (dim done = 0, width; done < line; done += width * LANES) {
            const dim left = (line - done) / LANES, place = y * c->input.x * c->channels + done, tap = y * line + done;
            width = ceil_div(left, ceil_div(left, LINE_PIECE));
            UNROLLED for (int known = 1; known <= LINE_PIECE; known++)
                if (width == known) differentiate_piece(c, s, pixels, place, tap, known);
        }
}

static void sparse_sums_to_weights(const conv_call *c, const float *sums) {
    const dim taps = tap_count(c), kernel = area(c->kernel);
    for (dim f = 0; f < c->filters; f++) transpose(c->gw + f * taps, kernel, sums + f * taps, c->channels, kernel, c->channels);
}
