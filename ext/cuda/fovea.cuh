// The fovea, with a block for each image. ext/kernels/fovea.h is its twin on the CPU, and names the arrays.

struct Fovea {
    int channels, height, width, bands;
    float scale;
};

struct Glance {
    float *gaze, *margins, *down, *across, *strips;  // strips is [channels, bands, width]
};

__device__ inline Glance glance_of(Fovea f, float *memory) {
    int area = f.height * f.width, lines = f.height + f.width;
    float *gaze = memory + blockIdx.x * (area + lines + f.bands * (lines + f.channels * f.width));
    float *down = gaze + area + lines;
    return {gaze, gaze + area, down, down + f.bands * f.height, down + f.bands * lines};
}

__device__ inline float strided_dot(const float *a, int a_step, const float *b, int b_step, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += a[i * a_step] * b[i * b_step];
    return sum;
}

// Of a plane, with zeros around it.
__device__ inline float pixel_or_zero(Fovea f, const float *plane, int y, int x) {
    return y >= 0 && y < f.height && x >= 0 && x < f.width ? plane[y * f.width + x] : 0;
}

// Every thread of the block must call this, and each gets the result.
__device__ inline float block_max(float value) {
    __shared__ float of_warp[WARPS];
    for (int distance = WARP / 2; distance; distance /= 2) value = fmaxf(value, __shfl_xor_sync(~0u, value, distance));
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    for (int warp = 0; warp < WARPS; warp++) value = fmaxf(value, of_warp[warp]);
    return value;
}

#define FOR_BLOCK(i, count) for (int i = threadIdx.x; i < (count); i += THREADS)

KERNEL fovea(Fovea f, const float *x, const float *w, const float *down, const float *across, float *kept, float *y) {
    int area = f.height * f.width, strip = f.bands * f.width, cells = f.bands * f.bands * f.channels;
    const float *image = x + blockIdx.x * f.channels * area;
    Glance g = glance_of(f, kept);
    float highest = -3e38f, total = 0;
    FOR_BLOCK(i, area) {
        float score = 0;
        for (int tap = 0; tap < 9 * f.channels; tap++)
            score += w[tap] * pixel_or_zero(f, image + tap / 9 * area, i / f.width + tap % 9 / 3 - 1, i % f.width + tap % 3 - 1);
        highest = fmaxf(highest, g.gaze[i] = f.scale * score);
    }
    highest = block_max(highest);
    FOR_BLOCK(i, area) total += g.gaze[i] = expf(g.gaze[i] - highest);
    total = block_sum(total);
    FOR_BLOCK(i, area) g.gaze[i] /= total;
    __syncthreads();
    FOR_BLOCK(i, f.height + f.width) {
        float sum = 0;
        if (i < f.height) for (int column = 0; column < f.width; column++) sum += g.gaze[i * f.width + column];
        else for (int row = 0; row < f.height; row++) sum += g.gaze[row * f.width + i - f.height];
        g.margins[i] = sum;
    }
    __syncthreads();
    FOR_BLOCK(i, f.bands * f.height) g.down[i] = strided_dot(g.margins, 1, down + i, f.bands * f.height, f.height);
    FOR_BLOCK(i, strip) g.across[i] = strided_dot(g.margins + f.height, 1, across + i, strip, f.width);
    __syncthreads();
    FOR_BLOCK(i, f.channels * strip) {
        const float *column = image + i / strip * area + i % f.width;
        g.strips[i] = strided_dot(g.down + i % strip / f.width * f.height, 1, column, f.width, f.height);
    }
    __syncthreads();
    FOR_BLOCK(i, cells) {
        int channel = i % f.channels, cell = i / f.channels;
        const float *line = g.strips + channel * strip + cell / f.bands * f.width;
        y[blockIdx.x * cells + i] = strided_dot(g.across + cell % f.bands * f.width, 1, line, 1, f.width);
    }
}

// `scratch` is shaped like `kept`. `gw` has a filter for each image.
KERNEL fovea_backward(Fovea f, const float *x, const float *w, const float *down, const float *across, float *kept,
                      const float *gy, float *scratch, float *gx, float *gw) {
    int area = f.height * f.width, strip = f.bands * f.width, strip_cells = f.bands * f.channels;
    const float *image = x + blockIdx.x * f.channels * area, *cells = gy + blockIdx.x * f.bands * strip_cells;
    Glance g = glance_of(f, kept), of = glance_of(f, scratch);
    FOR_BLOCK(i, f.channels * strip) {
        const float *row = cells + i % strip / f.width * strip_cells + i / strip;
        of.strips[i] = strided_dot(g.across + i % f.width, f.width, row, f.channels, f.bands);
    }
    __syncthreads();
    FOR_BLOCK(i, f.bands * f.height) {
        float sum = 0;
        for (int channel = 0; channel < f.channels; channel++) {
            const float *line = image + channel * area + i % f.height * f.width;
            sum += strided_dot(of.strips + channel * strip + i / f.height * f.width, 1, line, 1, f.width);
        }
        of.down[i] = sum;
    }
    FOR_BLOCK(i, strip) {
        float sum = 0;
        for (int band = 0; band < f.bands; band++) {
            const float *cell = cells + band * strip_cells + i / f.width * f.channels;
            sum += strided_dot(cell, 1, g.strips + band * f.width + i % f.width, strip, f.channels);
        }
        of.across[i] = sum;
    }
    __syncthreads();
    float mean = 0;
    FOR_BLOCK(i, f.height + f.width) {
        of.margins[i] = i < f.height ? strided_dot(down + i * f.bands * f.height, 1, of.down, 1, f.bands * f.height)
                                     : strided_dot(across + (i - f.height) * strip, 1, of.across, 1, strip);
        mean += g.margins[i] * of.margins[i];
    }
    mean = block_sum(mean);
    FOR_BLOCK(i, area) of.gaze[i] = f.scale * g.gaze[i] * (of.margins[i / f.width] + of.margins[f.height + i % f.width] - mean);
    __syncthreads();
    FOR_BLOCK(i, f.channels * area) {
        int channel = i / area, row = i % area / f.width, column = i % f.width;
        float sum = strided_dot(g.down + row, f.height, of.strips + channel * strip + column, f.width, f.bands);
        for (int tap = 0; tap < 9; tap++)
            sum += w[channel * 9 + tap] * pixel_or_zero(f, of.gaze, row + 1 - tap / 3, column + 1 - tap % 3);
        gx[blockIdx.x * f.channels * area + i] = sum;
    }
    FOR_BLOCK(tap, 9 * f.channels) {
        float sum = 0;
        for (int i = 0; i < area; i++)
            sum += of.gaze[i] * pixel_or_zero(f, image + tap / 9 * area, i / f.width + tap % 9 / 3 - 1, i % f.width + tap % 3 - 1);
        gw[blockIdx.x * 9 * f.channels + tap] = sum;
    }
}

KERNEL sum_rows(int rows, int columns, const float *x, float *sums) {
    int column = thread_number();
    if (column >= columns) return;
    float sum = 0;
    for (int row = 0; row < rows; row++) sum += x[row * columns + column];
    sums[column] = sum;
}
