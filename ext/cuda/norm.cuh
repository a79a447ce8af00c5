// Layer normalisation with its activation. A block takes a row.

KERNEL layer_norm(int columns, float eps, float slope, const float *x, const float *gamma, const float *beta, float *y,
                  float *normalised, float *inverse_spreads) {
    int start = blockIdx.x * columns, end = start + columns;
    float sum = 0, squares = 0;
    for (int i = start + threadIdx.x; i < end; i += THREADS) sum += x[i];
    float mean = block_sum(sum) / columns;
    for (int i = start + threadIdx.x; i < end; i += THREADS) squares += (x[i] - mean) * (x[i] - mean);
    float inverse_spread = 1 / sqrtf(block_sum(squares) / columns + eps);
    for (int i = start + threadIdx.x; i < end; i += THREADS) {
        float value = normalised[i] = (x[i] - mean) * inverse_spread;
        y[i] = activated(value * gamma[i - start] + beta[i - start], slope);
    }
    if (threadIdx.x == 0) inverse_spreads[blockIdx.x] = inverse_spread;
}

// The blocks after those of the rows sum the parameters' gradients, a column for each thread.
KERNEL layer_norm_backward(int rows, int columns, float slope, const float *gy, const float *y, const float *gamma,
                           const float *normalised, const float *inverse_spreads, float *gx, float *ggamma, float *gbeta) {
    float sum = 0, weighted = 0;
    if (blockIdx.x >= rows) {
        int column = thread_number() - rows * THREADS;
        if (column >= columns) return;
#pragma unroll 8
        for (int row = 0; row < rows; row++) {
            int i = row * columns + column;
            float g = through_activation(gy[i], y[i], slope);
            sum += g, weighted += g * normalised[i];
        }
        gbeta[column] = sum, ggamma[column] = weighted;
        return;
    }
    int start = blockIdx.x * columns, end = start + columns;
    for (int i = start + threadIdx.x; i < end; i += THREADS) {
        float g = through_activation(gy[i], y[i], slope) * gamma[i - start];
        sum += g, weighted += g * normalised[i];
    }
    float mean = block_sum(sum) / columns, weighted_mean = block_sum(weighted) / columns;
    for (int i = start + threadIdx.x; i < end; i += THREADS) {
        float g = through_activation(gy[i], y[i], slope) * gamma[i - start];
        gx[i] = (g - mean - normalised[i] * weighted_mean) * inverse_spreads[blockIdx.x];
    }
}
