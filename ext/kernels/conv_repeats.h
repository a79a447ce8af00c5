/* The forward pass of conv_changes.h for layers whose patches overlap too much to be gathered, such as those after
 * the first. Changed patches are read in place, by the product that would have done them all, so no bit differs. */
#pragma once
#include "conv_changes.h"

typedef struct {
    const conv_call *call;
    image_layout image;
    product all; /* over one image's patches */
    float *common, *common_y;
    buffers images, marks;
    dim *rows; /* for each thread, where the changed patches start and where their results go */
} repeats_job;

INLINE pair padded_size(const conv_call *c) { return (pair){c->input.y + 2 * c->pad.y, c->input.x + 2 * c->pad.x}; }

/* One byte for each pixel, which is 1 if any channel differs from the common image. */
static void mark_pixels(const repeats_job *job, uint8_t *restrict marks, const float *image) {
    typedef uint32_t bits __attribute__((may_alias));
    const bits *own = (const bits *)image, *common = (const bits *)job->common;
    const dim pixels = area(padded_size(job->call)), channels = job->call->channels;
    memset(marks, 0, pixels);
    if (job->call->channels_last)
        for (dim i = 0; i < pixels; i++, own += channels, common += channels) {
            uint32_t any = 0;
            for (dim j = 0; j < channels; j++) any |= own[j] ^ common[j];
            marks[i] = any != 0;
        }
    else
        for (dim j = 0; j < channels; j++, own += pixels, common += pixels)
            for (dim i = 0; i < pixels; i++) marks[i] |= own[i] != common[i];
}

/* The product over the patches of one image that hold a marked pixel. */
static product changed_rows(const repeats_job *job, dim item, int thread) {
    const conv_call *c = job->call;
    const dim width = padded_size(c).x, span = c->kernel.x, stride = c->stride.x;
    const dim pixels = area(c->convolved), across = c->convolved.x;
    product p = job->all;
    p.a = read_image(c, item, job->image, buffer(job->images, thread));
    uint8_t *restrict columns = (uint8_t *)buffer(job->marks, thread), *restrict marks = columns + width;
    mark_pixels(job, marks, p.a);

    dim *starts = job->rows + 2 * thread * pixels, *outputs = starts + pixels, count = 0;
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
                starts[count] = p.a_rows[y * across + x], outputs[count] = p.c_rows[y * across + x];
        }
    }
    p.rows = count, p.a_rows = starts, p.c_rows = outputs;
    return p;
}

static void repeats_task(const void *context, dim item, int thread) {
    const repeats_job *job = context;
    const conv_call *c = job->call;
    product p = changed_rows(job, item, thread);
    p.c = memcpy(c->y + item * output_size(c), job->common_y, output_size(c) * sizeof(float));
    if (p.rows) multiply(&p);
}

INLINE bool may_repeat(const conv_call *c) {
    return !is_pooled(c) && c->batch >= 2 * LEAST_IMAGES && area(c->convolved) >= 64;
}

/* `all` is the ordinary product. Returns whether it has dealt with the call. */
static bool convolve_repeats(workspace *space, const conv_call *c, image_layout image, product all) {
    dim pixels = area(c->convolved);
    repeats_job job = {
        .call = c, .image = image, .all = all,
        .common = take(space, image.size, sizeof(float)),
        .common_y = take(space, output_size(c), sizeof(float)),
        .images = take_buffers(space, max(space->threads, 3), is_ready(c) ? 1 : image.size),
        .marks = take_buffers(space, space->threads, (area(padded_size(c)) + padded_size(c).x) / 4 + 1),
        .rows = take(space, 2 * space->threads * pixels, sizeof(dim)),
    };
    if (space->out_of_memory) return true;
    const float *voters[3];
    for (dim item = 0; item < 3; item++) voters[item] = read_image(c, item, image, buffer(job.images, item));
    vote_floats(job.common, voters[0], voters[1], voters[2], image.size);
    if (changed_rows(&job, c->batch - 1, 0).rows > pixels * 3 / 4) return false;
    all.rows = pixels, all.a = job.common, all.c = job.common_y;
    multiply(&all);
    run_tasks(space, repeats_task, &job, c->batch, conv_cycles(c) / 2);
    return true;
}
