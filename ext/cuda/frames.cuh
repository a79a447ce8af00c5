// Gathers a batch from the frames that the device keeps, and from those that have just arrived.

template <class Word>
__device__ void copy_frame(const char *from, char *to, char *also_to, int bytes) {
#pragma unroll 2
    for (int i = threadIdx.x; i < bytes / int(sizeof(Word)); i += THREADS) {
        Word word = ((const Word *)from)[i];
        ((Word *)to)[i] = word;
        if (also_to) ((Word *)also_to)[i] = word;
    }
}

// A block makes one frame of the batch. Its place is a row of `kept`. If its arrival is not -1, the frame is that
// row of `arrived` and is kept from now on; then no block reads that place, and any other writes the same bytes.
KERNEL gather_frames(int bytes, const long long *places, const int *arrivals, const char *arrived, char *kept, char *batch) {
    int arrival = arrivals[blockIdx.x];
    char *place = kept + places[blockIdx.x] * bytes, *to = batch + (long long)blockIdx.x * bytes;
    const char *from = arrival < 0 ? place : arrived + (long long)arrival * bytes;
    if (bytes % sizeof(float4) == 0)
        copy_frame<float4>(from, to, arrival < 0 ? nullptr : place, bytes);
    else
        copy_frame<char>(from, to, arrival < 0 ? nullptr : place, bytes);
}
