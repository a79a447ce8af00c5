/* The method of conv_changes.h for layers whose patches overlap too much to be gathered, such as those after the first.
 * Changed patches are read in place. Forward, the product that would have done them all does it, so no bit differs. */
#pragma once
#include "conv_changes.h"

typedef struct {
    const conv_call *call;
    image_layout image;
    const dim *starts; /* of each patch in an image */
    float *common;
    buffers images, marks;
    dim *lists; /* two for each thread */
} repeat_finder;

/* Those of one image: where each starts in it, and where its filters lie in an image of y. */
typedef struct {
    const float *image;
    dim count, *starts, *outputs;
} changed_patches;

INLINE pair padded_size(const conv_call *c) { return (pair){c->input.y + 2 * c->pad.y, c->input.x + 2 * c->pad.x}; }

/* One byte for each pixel, which is 1 if any channel differs from the common image. */
static void mark_pixels(const repeat_finder *f, uint8_t *restrict marks, const float *image) {
    typedef uint32_t bits __attribute__((may_alias));
    const bits *own = (const bits *)image, *common = (const bits *)f->common;
    const dim pixels = area(padded_size(f->call)), channels = f->call->channels;
    memset(marks, 0, pixels);
    if (f->call->channels_last)
        for (dim i = 0; i < pixels; i++, own += channels, common += channels) {
            uint32_t any = 0;
            for (dim j = 0; j < channels; j++) any |= own[j] ^ common[j];
            marks[i] = any != 0;
        }
    else
        for (dim j = 0; j < channels; j++, own += pixels, common += pixels)
            for (dim i = 0; i < pixels; i++) marks[i] |= own[i] != common[i];
}

/* Those that hold a marked pixel. */
static changed_patches find_changed_patches(const repeat_finder *f, dim item, int thread) {
    const conv_call *c = f->call;
    const dim width = padded_size(c).x, span = c->kernel.x, stride = c->stride.x;
    const dim pixels = area(c->convolved), across = c->convolved.x;
    const float *image = read_image(c, item, f->image, buffer(f->images, thread));
    uint8_t *restrict columns = (uint8_t *)buffer(f->marks, thread), *restrict marks = columns + width;
    mark_pixels(f, marks, image);

    dim *starts = f->lists + 2 * thread * pixels, *outputs = starts + pixels, count = 0;
    for (dim y = 0; y < c->convolved.y; y++) {
        memset(columns, 0, width);
        for (dim line = y * c->stride.y, end = line + c->kernel.y; line < end; line++)
            for (dim x = 0; x < width; x++) columns[x] |= marks[line * width + x];
        /* Each marked column claims those of the patches that hold it which are not yet listed. */
        for (dim x = 0; x < across;) {
            const uint8_t *marked = memchr(columns + x * stride, 1, width - x * stride);
            if (!marked) break;
            dim column = marked - columns;
            if (column >= x * stride + span) x = (column - span) / stride + 1;
            for (; x < across && x * stride <= column; x++, count++)
                starts[count] = f->starts[y * across + x], outputs[count] = (y * across + x) * c->filters;
        }
    }
    return (changed_patches){image, count, starts, outputs};
}

/* Where the method would round otherwise than the ordinary way, it waits for larger images than where it would not. */
enum { LEAST_PATCHES = 32, LEAST_PATCHES_IF_ROUNDING_DIFFERS = 64 };

INLINE bool may_repeat(const conv_call *c, dim least_patches) {
    return !is_pooled(c) && c->batch >= 2 * LEAST_IMAGES && area(c->convolved) >= least_patches;
}

/* False if the ordinary way is the one to take. */
static bool prepare_repeats(workspace *space, const conv_call *c, image_layout image, repeat_finder *f) {
    if (!may_repeat(c, LEAST_PATCHES)) return false;
    dim pixels = area(c->convolved);
    *f = (repeat_finder){
        .call = c, .image = image,
        .starts = patch_offsets(space, c, image, 1),
        .common = take(space, image.size, sizeof(float)),
        .images = take_buffers(space, max(space->threads, 3), is_ready(c) ? 1 : image.size),
        .marks = take_buffers(space, space->threads, (area(padded_size(c)) + padded_size(c).x) / 4 + 1),
        .lists = take(space, 2 * space->threads * pixels, sizeof(dim)),
    };
    if (space->out_of_memory) return false;
    const float *voters[3];
    for (dim item = 0; item < 3; item++) voters[item] = read_image(c, item, image, buffer(f->images, item));
    vote_floats(f->common, voters[0], voters[1], voters[2], image.size);
    return find_changed_patches(f, c->batch - 1, 0).count <= pixels * 3 / 4;
}

typedef struct {
    repeat_finder finder;
    product all; /* over one image's patches */
    float *common_y;
} repeats_job;

static void repeats_task(const void *context, dim item, int thread) {
    const repeats_job *job = context;
    const conv_call *c = job->finder.call;
    changed_patches found = find_changed_patches(&job->finder, item, thread);
    product p = job->all;
    p.rows = found.count, p.a = found.image, p.a_rows = found.starts, p.c_rows = found.outputs;
    p.c = memcpy(c->y + item * output_size(c), job->common_y, output_size(c) * sizeof(float));
    if (p.rows) multiply(&p);
}

/* `all` is the ordinary product. Returns whether it has dealt with the call. */
static bool convolve_repeats(workspace *space, const conv_call *c, image_layout image, product all) {
    repeats_job job = {.all = all};
    if (!prepare_repeats(space, c, image, &job.finder)) return space->out_of_memory;
    job.common_y = take(space, output_size(c), sizeof(float));
    if (space->out_of_memory) return true;
    all.rows = area(c->convolved), all.a = job.finder.common, all.c = job.common_y;
    multiply(&all);
    run_tasks(space, repeats_task, &job, c->batch, conv_cycles(c) / 2);
    return true;
}
