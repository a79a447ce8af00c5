// One optimizer step for many tensors, with gradient clipping. The formulas are Chainer's.
// A block takes a piece of one tensor.

constexpr int MAX_TENSORS = 32, PIECE = 1024, PIECE_SHARE = PIECE / THREADS;

struct Tensor {
    const float *gradient;
    float *value, *mean, *square;  // the last two are running means of the gradient and of its square
    float *last_step;              // RMSpropGraves has one, and Adam none
    const float *stored_rate;      // optional, in place of `rate`: a graph's arguments cannot change
    float rate;
    int size;
};

struct Tensors {
    int first_pieces[MAX_TENSORS];  // rising
    Tensor each[MAX_TENSORS];

    __device__ int of_this_block() const {
        int index = 0;
#pragma unroll
        for (int i = 1; i < MAX_TENSORS; i++) index += first_pieces[i] <= blockIdx.x;
        return index;
    }
};

KERNEL sum_squares(Tensors tensors, float clip_value, float *squares, int first) {
    int index = tensors.of_this_block(), start = (blockIdx.x - tensors.first_pieces[index]) * PIECE + threadIdx.x;
    Tensor t = tensors.each[index];
    float sum = 0;
#pragma unroll
    for (int i = 0; i < PIECE_SHARE; i++) {
        float g = start + i * THREADS < t.size ? clipped(t.gradient[start + i * THREADS], clip_value) : 0;
        sum += g * g;
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) squares[first + blockIdx.x] = sum;
}

// `squares` has one sum for each of the network's pieces; with no pieces, the norm is not clipped.
KERNEL optimizer_step(Tensors tensors, float mean_speed, float square_speed, float momentum, float eps,
                      float clip_value, float clip_norm, const float *squares, int pieces) {
    float scale = 1;
    if (pieces) {
        float sum = 0;
        for (int i = threadIdx.x; i < pieces; i += THREADS) sum += squares[i];
        float norm = sqrtf(block_sum(sum));
        if (!(norm <= clip_norm)) scale = clip_norm / norm;
    }
    int index = tensors.of_this_block(), start = (blockIdx.x - tensors.first_pieces[index]) * PIECE + threadIdx.x;
    Tensor t = tensors.each[index];
    float rate = t.stored_rate ? *t.stored_rate : t.rate;
    // All loads come first, since the compiler may not move one above a store.
    float g[PIECE_SHARE], value[PIECE_SHARE], mean[PIECE_SHARE], square[PIECE_SHARE], last_step[PIECE_SHARE];
#pragma unroll
    for (int i = 0; i < PIECE_SHARE; i++) {
        int at = start + i * THREADS;
        if (at >= t.size) break;
        g[i] = t.gradient[at], value[i] = t.value[at], mean[i] = t.mean[at], square[i] = t.square[at];
        last_step[i] = t.last_step ? t.last_step[at] : 0;
    }
#pragma unroll
    for (int i = 0; i < PIECE_SHARE; i++) {
        int at = start + i * THREADS;
        if (at >= t.size) break;
        float gradient = clipped(g[i], clip_value) * scale, step;
        t.mean[at] = mean[i] += mean_speed * (gradient - mean[i]);
        t.square[at] = square[i] += square_speed * (gradient * gradient - square[i]);
        if (t.last_step)
            t.last_step[at] = step = momentum * last_step[i] - rate * gradient / sqrtf(square[i] - mean[i] * mean[i] + eps);
        else
            step = -rate * mean[i] / (sqrtf(square[i]) + eps);
        t.value[at] = value[i] + step;
    }
}
