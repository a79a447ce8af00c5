// What a convolution needs around its product: padding, pooling, and folding patches back into an image.
// A plane is one channel of one image. Each thread makes one element, so nothing is added atomically.

struct Windows {
    int planes, height, width;      // of the image
    int rows, columns;              // of the windows on it
    int window_y, window_x, stride_y, stride_x, pad_y, pad_x;
};

struct Pixel {
    int plane, y, x;
    __device__ Pixel(int index, int height, int width)
        : plane(index / (height * width)), y(index / width % height), x(index % width) {}
};

// Along one axis, the windows that hold a pixel.
struct Holders {
    int first, last;
    __device__ Holders(int at, int window, int stride, int count)
        : first(at < window ? 0 : (at - window) / stride + 1), last(min(at / stride, count - 1)) {}
};

KERNEL pad_images(Windows w, const void *x, int is_bytes, float *padded) {
    int index = thread_number();
    Pixel p(index, w.height + 2 * w.pad_y, w.width + 2 * w.pad_x);
    if (p.plane >= w.planes) return;
    int row = p.y - w.pad_y, column = p.x - w.pad_x;
    float value = 0;
    if (row >= 0 && row < w.height && column >= 0 && column < w.width) {
        int from = (p.plane * w.height + row) * w.width + column;
        value = is_bytes ? ((const unsigned char *)x)[from] : ((const float *)x)[from];
    }
    padded[index] = value;
}

// `patches` is [channels, window_y, window_x, images, rows, columns].
KERNEL fold_patches(Windows w, int channels, const float *patches, float *gx) {
    int index = thread_number();
    Pixel p(index, w.height, w.width);
    if (p.plane >= w.planes) return;
    int y = p.y + w.pad_y, x = p.x + w.pad_x, images = w.planes / channels;
    int image = p.plane / channels, channel = p.plane % channels;
    Holders rows(y, w.window_y, w.stride_y, w.rows), columns(x, w.window_x, w.stride_x, w.columns);
    float sum = 0;
    for (int row = rows.first; row <= rows.last; row++)
        for (int column = columns.first; column <= columns.last; column++) {
            int tap = (channel * w.window_y + y - row * w.stride_y) * w.window_x + x - column * w.stride_x;
            sum += patches[((tap * images + image) * w.rows + row) * w.columns + column];
        }
    gx[index] = sum;
}

// The last windows may hang over the edge. The first of equal values wins, and a NaN wins over all.
KERNEL max_pool(Windows w, const float *x, float *y, int *winners) {
    int index = thread_number();
    Pixel p(index, w.rows, w.columns);
    if (p.plane >= w.planes) return;
    x += p.plane * w.height * w.width;
    int top = p.y * w.stride_y, left = p.x * w.stride_x, winner = top * w.width + left;
    float best = x[winner];
    for (int row = top; row < min(top + w.window_y, w.height); row++)
        for (int column = left; column < min(left + w.window_x, w.width); column++) {
            float value = x[row * w.width + column];
            if (value > best || value != value) best = value, winner = row * w.width + column;
        }
    y[index] = best, winners[index] = winner;
}

KERNEL max_pool_backward(Windows w, const float *gy, const int *winners, float *gx) {
    int index = thread_number();
    Pixel p(index, w.height, w.width);
    if (p.plane >= w.planes) return;
    Holders rows(p.y, w.window_y, w.stride_y, w.rows), columns(p.x, w.window_x, w.stride_x, w.columns);
    float sum = 0;
    for (int row = rows.first; row <= rows.last; row++)
        for (int column = columns.first; column <= columns.last; column++) {
            int window = (p.plane * w.rows + row) * w.columns + column;
            if (winners[window] == p.y * w.width + p.x) sum += gy[window];
        }
    gx[index] = sum;
}
