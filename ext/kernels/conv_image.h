/* One input image as the products read it: floats, scaled and padded, in the layout that it came in. */
#pragma once
#include "multiply.h"

typedef struct {
    dim channel, row, pixel; /* strides */
    dim size;
} image_layout;

static image_layout padded_layout(const conv_call *c, bool channels_last) {
    dim height = c->input.y + 2 * c->pad.y, width = c->input.x + 2 * c->pad.x;
    dim size = c->channels * height * width;
    if (channels_last) return (image_layout){1, width * c->channels, c->channels, size};
    return (image_layout){height * width, width, 1, size};
}

/* Where the patch of each convolved pixel starts, in so many images. */
static dim *patch_offsets(workspace *space, const conv_call *c, image_layout image, dim images) {
    return offsets3(space, (axis){images, image.size}, (axis){c->convolved.y, c->stride.y * image.row},
                    (axis){c->convolved.x, c->stride.x * image.pixel});
}

/* Where each weight of a filter falls within a patch. */
static dim *tap_offsets(workspace *space, const conv_call *c, image_layout image) {
    return offsets3(space, (axis){c->channels, image.channel}, (axis){c->kernel.y, image.row},
                    (axis){c->kernel.x, image.pixel});
}

INLINE dim tap_count(const conv_call *c) { return c->channels * area(c->kernel); }
INLINE dim input_size(const conv_call *c) { return c->channels * area(c->input); }
INLINE dim output_size(const conv_call *c) { return c->filters * area(c->output); }
INLINE bool is_padded(const conv_call *c) { return c->pad.y || c->pad.x; }
INLINE bool is_pooled(const conv_call *c) { return area(c->window) > 1; }
INLINE bool is_ready(const conv_call *c) { return !c->bytes && !is_padded(c) && c->scale == 1; }

/* Small images that can be read in place share a product, so that each pass over the weights does more. */
INLINE dim images_at_once(const conv_call *c) {
    return is_ready(c) && !is_pooled(c) ? min(ceil_div(96, area(c->convolved)), 8) : 1;
}

INLINE double conv_cycles(const conv_call *c) {
    return multiply_cycles(c->batch * area(c->convolved), tap_count(c), c->filters);
}

INLINE void read_input(const conv_call *c, float *to, dim start, dim count) {
    if (c->bytes)
        scale_bytes(to, (const uint8_t *)c->x + start, count, c->scale);
    else
        scale_floats(to, (const float *)c->x + start, count, c->scale);
}

static void copy_image(const conv_call *c, dim item, image_layout image, float *to) {
    dim start = item * input_size(c);
    if (!is_padded(c)) {
        read_input(c, to, start, image.size);
        return;
    }
    zero(to, image.size);
    to += c->pad.y * image.row + c->pad.x * image.pixel;
    dim length = c->input.x * image.pixel;
    for (dim plane = 0; plane < (c->channels_last ? 1 : c->channels); plane++)
        for (dim y = 0; y < c->input.y; y++, start += length)
            read_input(c, to + plane * image.channel + y * image.row, start, length);
}

/* The input itself if it needs no change, or else a copy in `spare`. */
static const float *read_image(const conv_call *c, dim item, image_layout image, float *spare) {
    if (is_ready(c)) return (const float *)c->x + item * image.size;
    copy_image(c, item, image, spare);
    return spare;
}
