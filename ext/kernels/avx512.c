#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "kernels.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx2,fma")
#endif

#define KERNEL_SET avx512_kernels
#define SET_NAME "avx512"
#define LANES 16
#define REGISTERS 32
#include "kernel_set.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
