/* The one matrix product behind every convolution and dense layer, forward and backward:
 *
 *     c[c_rows[i] + j] = sum over k of a[a_rows[i] + a_steps[k]] * b[b_steps[k] + j]
 *
 * The offset tables let an image stand for its matrix of patches, and a matrix for its transpose, in place. */
#pragma once
#include "arrays.h"

typedef enum { STORE, ADD, ACTIVATE } ending;

typedef struct {
    dim rows, steps, columns;
    const float *a, *b;
    float *c;
    const dim *a_rows, *a_steps, *b_steps, *c_rows;
    ending ending;     /* with ADD, the rows of c may overlap */
    const float *bias; /* one per column; optional */
    float slope;       /* for ACTIVATE */
} product;

/* A tile's sums and one step of b fill the vector registers, and its rows' pointers the general ones. */
enum { TALLEST = 10, WIDEST = REGISTERS / 8 };
INLINE int tallest(int vectors) { return min(TALLEST, REGISTERS * 3 / 4 / vectors); }

/* A width of 0 stands for the last columns, which do not fill a vector. */
INLINE void tile(const product *p, dim row, dim column, const int height, const int width) {
    const int vectors = width ? width : 1;
    const dim left = width ? LANES : p->columns - column;
    if (!width && left >= LANES) __builtin_unreachable();

    const float *a[TALLEST], *b = p->b + column;
    vec sums[TALLEST][WIDEST];
    UNROLLED for (int i = 0; i < height; i++) a[i] = p->a + p->a_rows[row + i];
    UNROLLED for (int j = 0; j < vectors; j++) {
        vec bias = p->bias ? load_up_to(p->bias + column + j * LANES, left) : splat(0);
        UNROLLED for (int i = 0; i < height; i++) sums[i][j] = bias;
    }

    const dim *a_steps = p->a_steps + p->steps, *b_steps = p->b_steps + p->steps;
    dim k = -p->steps; /* Counting up to zero saves a register and a comparison. */
    do {
        vec b_step[WIDEST];
        UNROLLED for (int j = 0; j < vectors; j++) b_step[j] = load_up_to(b + b_steps[k] + j * LANES, left);
        UNROLLED for (int i = 0; i < height; i++) {
            vec a_step = splat(a[i][a_steps[k]]);
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += a_step * b_step[j];
        }
    } while (++k);

    float *c = p->c + column;
    const dim *c_rows = p->c_rows + row;
    const ending ending = p->ending;
    const float slope = p->slope;
    UNROLLED for (int i = 0; i < height; i++) {
        float *to = c + c_rows[i];
        UNROLLED for (int j = 0; j < vectors; j++) {
            vec sum = sums[i][j];
            if (ending == ADD) sum += load_up_to(to + j * LANES, left);
            if (ending == ACTIVATE) sum = activate(sum, slope);
            store_up_to(to + j * LANES, sum, left);
        }
    }
}

#define EACH_HEIGHT(DO, w) DO(1, w) DO(2, w) DO(3, w) DO(4, w) DO(5, w) DO(6, w) DO(7, w) DO(8, w) DO(9, w) DO(10, w)
#define EACH_TILE(DO) EACH_HEIGHT(DO, 0) EACH_HEIGHT(DO, 1) EACH_HEIGHT(DO, 2) EACH_HEIGHT(DO, 3) EACH_HEIGHT(DO, 4)
#define DEFINE_TILE(h, w)                                                    \
    static void tile_##h##_##w(const product *p, dim row, dim column) {      \
        if (w <= WIDEST && h <= tallest(w ? w : 1)) tile(p, row, column, h, w); \
    }
#define LIST_TILE(h, w) [w][h] = tile_##h##_##w,

EACH_TILE(DEFINE_TILE)
static void (*const tiles[5][TALLEST + 1])(const product *, dim row, dim column) = {EACH_TILE(LIST_TILE)};

/* Tiles of nearly equal height, since a thin last one would run at a fraction of the speed. */
static void multiply_panel(const product *p, dim column, int width) {
    unsigned count = ceil_div(p->rows, tallest(width ? width : 1));
    unsigned height = (unsigned)p->rows / count, taller = (unsigned)p->rows % count;
    for (dim i = 0, row = 0; i < count; row += height + (i < taller), i++)
        tiles[width][height + (i < taller)](p, row, column);
}

static void multiply(const product *p) {
    dim column = 0;
    for (dim vectors = p->columns / LANES; vectors;) {
        int width = vectors > WIDEST && vectors < 2 * WIDEST ? (vectors + 1) / 2 : min(vectors, WIDEST);
        multiply_panel(p, column, width);
        column += width * LANES;
        vectors -= width;
    }
    if (column < p->columns) multiply_panel(p, column, 0);
}

INLINE double multiply_cycles(double rows, double steps, double columns) {
    return rows * steps * columns / (2 * LANES);
}
