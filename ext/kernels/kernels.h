/* The kernels' interface. Arrays are contiguous, no size is zero, and the caller has checked every shape.
 * A `slope` is that of a leaky ReLU: 0 is the plain ReLU and 1 is no activation.
 * An optional array is NULL when it is absent or not wanted.
 * Every call ends with its arrays, from `x` on, which is how a plan finds them. */
#pragma once
#include <stdint.h>

#include "workspace.h"

typedef struct { dim y, x; } pair;

typedef struct {
    dim batch, channels, filters, groups;
    pair input, kernel, stride, pad, dilation, convolved;
    pair window, window_stride, output; /* max pooling; a 1 x 1 window for none */
    bool bytes, channels_last;          /* x is uint8, not float; x is NHWC, not NCHW */
    bool seek_changes;                  /* the images may be mostly alike: see conv_changes.h */
    bool blocked;                       /* see conv_blocked.h, which alone takes groups, dilation and `cover_all` */
    float scale, slope;
    const void *x;
    const float *w, *b;  /* Chainer's layouts; b is optional */
    float *y;            /* NHWC, like gy and gx */
    int32_t *winners;    /* for each element of y, the convolved pixel that won its window; optional */
    const float *gy;
    float *gx, *gw, *gb; /* gx is optional */
} conv_call;

typedef struct {
    dim batch, inputs, outputs;
    float slope;
    bool gx_is_gated;       /* nobody reads gx where x is zero */
    const float *x, *w, *b; /* b is optional */
    float *y;
    const float *gy;
    float *gx, *gw, *gb; /* gx is optional */
} dense_call;

enum { GRU_KEPT = 5 };

/* x is [steps, batch, 3 * units], with the gates in the order reset, update, candidate. */
typedef struct {
    dim steps, batch, units;
    const float *x, *state, *w, *b;
    const uint8_t *starts; /* [steps, batch]; optional */
    float *y, *kept;       /* kept is [steps, batch, GRU_KEPT * units], for the backward pass; optional */
    const float *gy;
    float *gx, *gstate, *gw, *gb;
} gru_call;

/* x has four gates for each of `size` cells. With gx it is the backward pass, which reads `cell` and has no y. */
typedef struct {
    dim size;
    const float *x, *previous;
    float *cell, *y;
    const float *gcell, *gy; /* each optional */
    float *gx, *gprevious;
} lstm_call;

/* Every window touches the image. */
typedef struct {
    dim batch, channels;
    pair input, window, stride, pad, output;
    bool average;
    const float *x;   /* NHWC, like the rest */
    float *y;
    int32_t *winners; /* for each element of y, the pixel that won its window; optional */
    const float *gy;
    float *gx;
} pool_call;

typedef struct {
    dim batch, channels, bands;
    pair input;
    float scale;
    const float *x, *w;         /* NHWC, like gx; [channels, 3, 3] */
    const float *down, *across; /* [height, bands, height] and [width, bands, width] */
    float *y, *kept;            /* [batch, bands, bands, channels]; [batch, fovea_kept], for the backward pass */
    const float *gy;
    float *gx, *gw;
} fovea_call;

static inline dim fovea_kept(const fovea_call *f) {
    return f->input.y * f->input.x + f->bands * (f->input.y + f->input.x + f->input.x * f->channels);
}

/* Without gy, `out` is x activated. With it, x is that result, and `out` is the gradient. */
typedef struct {
    dim size;
    float slope;
    const float *x, *gy;
    float *out;
} activation_call;

/* BatchNorm normalises each column and LayerNorm each row. Both have a gamma and a beta per column. */
typedef struct {
    dim rows, columns;
    float eps, slope;
    bool fixed; /* mean and variance are given, not measured */
    const float *x, *gamma, *beta;
    float *mean, *variance, *y;
    const float *gy;
    float *gx, *ggamma, *gbeta;
} norm_call;

typedef struct {
    dim size;
    float rate;               /* for Adam, with the bias corrections of this tensor's step */
    const float *stored_rate; /* takes its place; optional */
    const float *gradient;
    float *value;
    float *mean, *square; /* running means of the gradient and of its square; optional */
    float *last_step;     /* for momentum; optional */
} tensor;

typedef struct {
    enum { ADAM, RMSPROP_GRAVES, RMSPROP, SGD } method;
    float mean_speed, square_speed; /* 1 - their decay */
    float momentum, eps;
    float clip_value, clip_norm; /* infinite for no clipping */
    dim count;
    tensor tensors[];
} optimizer_call;

/* out = base + x * outer(row_noise, column_noise) */
typedef struct {
    dim rows, columns;
    const float *x, *base, *row_noise, *column_noise; /* base is optional */
    float *out;
} noise_call;

typedef struct {
    dim batch, rows, columns;
    const float *x;
    float *y;
} transpose_call;

typedef void (*kernel)(workspace *, const void *call);

typedef struct {
    const char *name;
    kernel conv_forward, conv_backward;             /* conv_call */
    kernel deconv_forward, deconv_backward;         /* conv_call */
    kernel dense_forward, dense_backward;           /* dense_call */
    kernel gru_forward, gru_backward;               /* gru_call */
    kernel lstm_step;                               /* lstm_call */
    kernel pool_forward, pool_backward;             /* pool_call */
    kernel fovea_forward, fovea_backward;           /* fovea_call */
    kernel apply_activation;                        /* activation_call */
    kernel batch_norm_forward, batch_norm_backward; /* norm_call */
    kernel layer_norm_forward, layer_norm_backward; /* norm_call */
    kernel optimizer_step;                          /* optimizer_call */
    kernel apply_noise, transpose_batch;            /* noise_call, transpose_call */
} kernel_set;

extern const kernel_set baseline_kernels, avx2_kernels, avx512_kernels;

#ifdef __x86_64__
#include <cpuid.h>
/* Whether the processor has AVX2, FMA and these features of leaf 7, and the system saves these registers for each
 * thread. `__builtin_cpu_supports` needs a library that not every compiler brings. */
static inline bool has_avx2_and(unsigned features, unsigned registers) {
    const unsigned basics = bit_OSXSAVE | bit_AVX | bit_FMA;
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basics) != basics) return false;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    features |= bit_AVX2, registers |= 0x06;
    return (a & registers) == registers && __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & features) == features;
}
#endif

/* The sets that this processor can run, from the narrowest; NULL after the last. */
static inline const kernel_set *usable_kernels(int index) {
#ifdef __x86_64__
    if (index == 1 && has_avx2_and(0, 0)) return &avx2_kernels;
    if (index == 2 && has_avx2_and(bit_AVX512F, 0xE0)) return &avx512_kernels;
#endif
    return index == 0 ? &baseline_kernels : NULL;
}
