// Runs unchanged CUDA C on a CPU. Each thread of a block is a fiber, which runs until it must wait for others.
//
// A warp runs up to its next barrier before the next warp starts, so a missing barrier gives a wrong result in
// one order or the other. Device memory has a forbidden page right after or right before each array, and is
// forbidden for good once it is freed. The compiler's own checks guard shared memory and alignment.
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <utility>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)

static struct { unsigned x; } threadIdx, blockIdx;
struct alignas(16) float4 { float x, y, z, w; };

namespace emulator {

enum { MOST_THREADS = 1024, LANES = 32, STACK = 1 << 16 };
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
enum Status { OK, BAD_ARGUMENTS, BAD_ADDRESS };

static jmp_buf scheduler, fibers[MOST_THREADS];
static sigjmp_buf on_fault;
static State states[MOST_THREADS];
static void (*kernel)();
static int made;

static __attribute__((noinline)) void pause_at(State state) {
    states[threadIdx.x] = state;
    if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}

static __attribute__((noinline)) void resume(int thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread], 1);
}

// A context is only for getting onto a new stack: switching with it would cost a system call.
static void make_fiber(int thread) {
    alignas(16) static char stacks[MOST_THREADS][STACK];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[thread], context.uc_stack.ss_size = STACK;
    makecontext(&context, [] { for (;;) pause_at(DONE), kernel(); }, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void run_block(int threads, bool reverse) {
    for (int thread = 0; thread < threads; thread++) states[thread] = READY;
    for (bool is_alive = true; is_alive;) {
        for (int warp = 0; warp < threads; warp += LANES)
            for (bool shuffles = true; shuffles;) {
                shuffles = false;
                for (int turn = warp; turn < warp + LANES; turn++) {
                    int thread = reverse ? threads - 1 - turn : turn;
                    if (states[thread] == READY || states[thread] == AT_SHUFFLE) resume(thread);
                    shuffles |= states[thread] == AT_SHUFFLE;
                }
            }
        is_alive = false;
        for (int thread = 0; thread < threads; thread++)
            if (states[thread] == AT_BARRIER) states[thread] = READY, is_alive = true;
    }
}

static Status run_grid(int blocks, int threads, bool reverse) {
    const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP};
    struct sigaction ours = {}, theirs[4];
    ours.sa_handler = [](int) { siglongjmp(on_fault, 1); };
    for (int i = 0; i < 4; i++) sigaction(faults[i], &ours, theirs + i);
    if (sigsetjmp(on_fault, 1)) {
        made = 0;  // they were cut off in the middle of a kernel
    } else {
        for (; made < threads; made++) make_fiber(made);
        for (int turn = 0; turn < blocks; turn++) blockIdx.x = reverse ? blocks - 1 - turn : turn, run_block(threads, reverse);
    }
    for (int i = 0; i < 4; i++) sigaction(faults[i], theirs + i, nullptr);
    return made ? OK : BAD_ADDRESS;
}

struct Launch {
    int blocks, threads, reverse, count;
    const char **arguments;
    const long *sizes;
};

template <class T> T read(const char *bytes) {
    T value;
    return memcpy(&value, bytes, sizeof value), value;
}

template <class... A, size_t... I> Status launch(void (*entry)(A...), const Launch &given, std::index_sequence<I...>) {
    if (given.count != sizeof...(A) || ((given.sizes[I] != sizeof(A)) || ...)) return BAD_ARGUMENTS;
    auto call = [entry, arguments = given.arguments] { entry(read<A>(arguments[I])...); };
    static decltype(call) *current;
    current = &call, kernel = [] { (*current)(); };
    return run_grid(given.blocks, given.threads, given.reverse);
}

template <class... A> Status launch(void (*entry)(A...), const Launch &given) {
    return launch(entry, given, std::index_sequence_for<A...>());
}

}  // namespace emulator

static void __syncthreads() { emulator::pause_at(emulator::AT_BARRIER); }

static float __shfl_xor_sync(unsigned, float value, int mask) {
    static float lanes[emulator::MOST_THREADS];
    lanes[threadIdx.x] = value;
    emulator::pause_at(emulator::AT_SHUFFLE);
    value = lanes[threadIdx.x ^ mask];
    emulator::pause_at(emulator::AT_SHUFFLE);
    return value;
}

static void __threadfence() {}
static unsigned atomicInc(unsigned *at, unsigned most) { return std::exchange(*at, *at >= most ? 0 : *at + 1); }
static unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
static float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
static int min(int a, int b) { return a < b ? a : b; }
template <class T> T __ldg(const T *at) { return *at; }
template <class T> T __ldcg(const T *at) { return *at; }
