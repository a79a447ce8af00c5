// What the kernels share. Every block has THREADS threads, and every sum runs in an order that shapes alone decide.
// No header is included, so that NVRTC needs no CUDA toolkit.

constexpr int THREADS = 256, WARP = 32, WARPS = THREADS / WARP;

// Two blocks must fit on a multiprocessor, so that one can work while the other waits for memory.
// Volta has no uniform registers, and would spill under that limit.
#if __CUDA_ARCH__ < 750
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS, 1) void
#else
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS, 2) void
#endif

__device__ inline int thread_number() { return blockIdx.x * THREADS + threadIdx.x; }

// A `slope` is that of a leaky ReLU: 0 is the plain ReLU and 1 is no activation. A NaN passes through.
__device__ inline float activated(float x, float slope) { return x > 0 ? x : x * slope; }

__device__ inline float through_activation(float gy, float y, float slope) { return y > 0 ? gy : gy * slope; }

// Unlike fminf and fmaxf, this keeps a NaN.
__device__ inline float clipped(float x, float limit) { return x > limit ? limit : x < -limit ? -limit : x; }

// Every thread of the block must call this, and each gets the sum.
__device__ inline float block_sum(float value) {
    __shared__ float of_warp[WARPS];
    for (int distance = WARP / 2; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    float sum = 0;
    for (int warp = 0; warp < WARPS; warp++) sum += of_warp[warp];
    return sum;
}
