#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "kernels.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define KERNEL_SET avx2_kernels
#define SET_NAME "avx2"
#define LANES 8
#define REGISTERS 16
#include "kernel_set.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
