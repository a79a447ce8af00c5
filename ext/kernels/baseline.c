/* Four lanes in whatever the compiler's default target has. */
#if defined(__x86_64__)
#define SET_NAME "sse2"
#define REGISTERS 16
#elif defined(__aarch64__)
#define SET_NAME "neon"
#define REGISTERS 32
#else
#define SET_NAME "generic"
#define REGISTERS 16
#endif

#define KERNEL_SET baseline_kernels
#define LANES 4
#include "kernel_set.h"
