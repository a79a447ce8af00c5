/* Products that skip zeros. After a ReLU, most of a trained network's activations and gradients are zero.
 * A `marks` has a bit for each of up to MARKS values, which is set unless the value is zero. */
#pragma once
#include "arrays.h"

typedef uint64_t marks;
enum { MARKS = 64 };

#define FOR_EACH_MARK(index, set) for (marks rest = (set), index; rest && (index = __builtin_ctzll(rest), 1); rest &= rest - 1)

/* Of `count` consecutive values. */
INLINE marks mark_row(const float *values, dim count) {
    marks found = 0;
    for (dim i = 0; i < count; i += LANES) found |= (marks)nonzero_lanes(load_up_to(values + i, count - i)) << i;
    return found;
}

/* Of each of the first LANES columns of a matrix, of which `left` > 0 exist. */
INLINE void mark_columns(marks *found, const float *values, dim stride, dim rows, dim left) {
    typedef uint32_t halves __attribute__((vector_size(4 * LANES)));
    halves low = {0}, high = {0};
    for (dim i = 0; i < rows; i++) {
        halves is_set = (halves)if_nonzero(load_up_to(values + i * stride, left), (ivec){0} + (int32_t)(1u << i % 32));
        if (i < 32) low |= is_set;
        else high |= is_set;
    }
    for (int j = 0; j < LANES; j++) found[j] = low[j] | (marks)high[j] << 32;
}

/* Whether under `share` of the values are other than zero, going by a sample of them. */
static bool is_sparse(const float *values, dim size, double share) {
    dim seen = 0, marked = 0, stride = max(size / 61, MARKS); /* A prime, lest it keep to a few columns. */
    for (dim at = 0; at + MARKS <= size; at += stride, seen += MARKS) marked += __builtin_popcountll(mark_row(values + at, MARKS));
    return marked < share * seen;
}
