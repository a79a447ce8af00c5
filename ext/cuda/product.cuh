// The one matrix product behind convolutions and dense layers, forward and backward: out = a times b transposed.
//
// Operands are views: a few strides turn an image into the matrix of its patches, so there is no im2col.
// A block sums one tile of the result. Batches are small and leave too few tiles to fill a card, so the sum is
// also split: among the slices of a block, and among several blocks, of which the last to finish adds up the rest.

constexpr int TILE = 32;   // rows and columns of the result in a block
constexpr int DEPTH = 64;  // terms of the sum that a block holds at a time
constexpr int PITCH = DEPTH + 4;  // puts the rows of a tile into different banks
constexpr int LOADS = TILE * DEPTH / THREADS;
constexpr int OWN = 4, SIDE = TILE / OWN;  // a thread sums OWN x OWN results, so SIDE x SIDE threads cover a tile
constexpr int SLICES = THREADS / (SIDE * SIDE);
constexpr int RESULTS = TILE * TILE / THREADS;

// Up to three nested axes of an array, read as one. Where an inner one wraps around, the offset jumps.
struct Axis {
    int size;
    unsigned stride;
    struct { unsigned multiplier, shift, jump; } wraps[2];

    __device__ unsigned offset(unsigned index) const {
        unsigned offset = index * stride;
        // Division by a constant, after Granlund and Montgomery (1994).
        for (int i = 0; i < 2; i++)
            offset += ((__umulhi(index, wraps[i].multiplier) + index) >> wraps[i].shift) * wraps[i].jump;
        return offset;
    }
};

struct Operand {
    const void *data;
    const float *gate;  // of a gradient: the activation's output, laid out as the data
    Axis outer, terms;
    float slope;
    int outer_is_adjacent;  // so neighbouring threads should read along it; `terms` must then be a single axis
};

struct Result {
    float *data;
    const float *bias;  // optional
    float *row_sums;    // optional: those of a, which come from one more row of ones in b
    Axis rows, columns;
    float scale, slope;
    int bias_is_by_row, unused;
};

// One thread's share in moving an operand's tiles to shared memory. `fetch` only starts the loads, so that they
// are in flight while the tile before is multiplied.
template <class Element, bool GATED> struct Loader {
    int row, row_step, term, term_step, ones;
    unsigned offsets[LOADS];
    Element values[LOADS];
    float gates[LOADS];

    __device__ Loader(const Operand &from, int first_row) {
        int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
        if (from.outer_is_adjacent)  // 8 rows by 4 terms in a warp: whole sectors, and no bank conflict
            row = warp % 4 * 8 + lane % 8, row_step = 0, term = warp / 4 * 4 + lane / 8, term_step = DEPTH / LOADS;
        else
            row = threadIdx.x / DEPTH, row_step = THREADS / DEPTH, term = threadIdx.x % DEPTH, term_step = 0;
        ones = 0;
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            int index = first_row + row + i * row_step;
            ones |= (index >= from.outer.size) << i;
            offsets[i] = from.outer.offset(min(index, from.outer.size - 1)) + i * term_step * from.terms.stride;
        }
    }

    __device__ void fetch(const Operand &from, int first_term) {
        unsigned start = from.terms.offset(first_term + term);
        int left = from.terms.size - first_term - term;
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            bool is_inside = i * term_step < left;
            values[i] = is_inside ? __ldg((const Element *)from.data + (start + offsets[i])) : 0;
            if (GATED) gates[i] = is_inside ? __ldg(from.gate + (start + offsets[i])) : 0;
        }
    }

    __device__ void store(const Operand &from, float (&tile)[TILE][PITCH]) const {
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            float value = GATED ? through_activation(values[i], gates[i], from.slope) : values[i];
            tile[row + i * row_step][term + i * term_step] = ones >> i & 1 ? 1 : value;
        }
    }
};

union __align__(16) ProductMemory {
    struct { float a[TILE][PITCH], b[TILE][PITCH]; } tiles;
    float of_slice[SLICES][TILE][TILE + SIDE];
};

// The block's sums over `steps` tiles of terms. A thread gets those of one column, in every eighth row.
template <class A, class B>
__device__ void sum_tiles(const Operand &a, const Operand &b, int first_row, int first_column, int first_term,
                          int steps, float (&results)[RESULTS]) {
    __shared__ ProductMemory memory;
    int slice = threadIdx.x / (SIDE * SIDE), row = threadIdx.x / SIDE % SIDE, column = threadIdx.x % SIDE;
    int end = min(first_term + steps * DEPTH, a.terms.size);
    A of_a(a, first_row);
    B of_b(b, first_column);
    float sums[OWN][OWN] = {};
    of_a.fetch(a, first_term), of_b.fetch(b, first_term);
    for (int at = first_term; at < end; at += DEPTH) {
        of_a.store(a, memory.tiles.a), of_b.store(b, memory.tiles.b);
        __syncthreads();  // the tiles are whole
        if (at + DEPTH < end) of_a.fetch(a, at + DEPTH), of_b.fetch(b, at + DEPTH);
#pragma unroll 1  // more would spill registers
        for (int round = 0; round < DEPTH / (4 * SLICES); round++) {
            int term = 4 * (round * SLICES + slice);
            float4 x[OWN], y[OWN];
#pragma unroll
            for (int i = 0; i < OWN; i++) {
                x[i] = *(const float4 *)&memory.tiles.a[row + i * SIDE][term];
                y[i] = *(const float4 *)&memory.tiles.b[column + i * SIDE][term];
            }
#pragma unroll
            for (int i = 0; i < OWN; i++)
#pragma unroll
                for (int j = 0; j < OWN; j++)
                    sums[i][j] = sums[i][j] + x[i].x * y[j].x + x[i].y * y[j].y + x[i].z * y[j].z + x[i].w * y[j].w;
        }
        __syncthreads();  // the tiles are spent
    }
#pragma unroll
    for (int i = 0; i < OWN; i++)
#pragma unroll
        for (int j = 0; j < OWN; j++) memory.of_slice[slice][row + i * SIDE][column + j * SIDE] = sums[i][j];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < RESULTS; i++) {
        results[i] = 0;
        for (int each = 0; each < SLICES; each++)
            results[i] += memory.of_slice[each][threadIdx.x / TILE + i * WARPS][threadIdx.x % TILE];
    }
}

// True in the last of a tile's blocks to arrive, which gets the whole sums. `arrivals` is left at zero again.
__device__ inline bool gather_splits(float (&results)[RESULTS], float4 *partial, unsigned *arrivals, int split,
                                     int splits) {
    __shared__ bool is_last;
    partial[split * THREADS + threadIdx.x] = make_float4(results[0], results[1], results[2], results[3]);
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        is_last = atomicInc(arrivals, splits - 1) == splits - 1;
        __threadfence();
    }
    __syncthreads();
    if (!is_last) return false;
    results[0] = results[1] = results[2] = results[3] = 0;
#pragma unroll 8
    for (int each = 0; each < splits; each++) {
        float4 part = __ldcg(partial + each * THREADS + threadIdx.x);
        results[0] += part.x, results[1] += part.y, results[2] += part.z, results[3] += part.w;
    }
    return true;
}

template <class A, class B>
__device__ void product(const Operand &a, const Operand &b, const Result &out, int steps, int splits, float4 *partial,
                        unsigned *arrivals) {
    int tile = blockIdx.x / splits, split = blockIdx.x % splits, tiles_down = (out.rows.size + TILE - 1) / TILE;
    int first_row = tile % tiles_down * TILE, first_column = tile / tiles_down * TILE;
    float results[RESULTS];
    sum_tiles<A, B>(a, b, first_row, first_column, split * steps * DEPTH, steps, results);
    if (splits > 1 && !gather_splits(results, partial + tile * splits * THREADS, arrivals + tile, split, splits)) return;

    int column = first_column + threadIdx.x % TILE;
#pragma unroll
    for (int i = 0; i < RESULTS; i++) {
        int row = first_row + threadIdx.x / TILE + i * WARPS;
        if (row >= out.rows.size) break;
        if (column < out.columns.size) {
            float bias = out.bias ? __ldg(out.bias + (out.bias_is_by_row ? row : column)) : 0;
            out.data[out.rows.offset(row) + out.columns.offset(column)] = activated(results[i] * out.scale + bias, out.slope);
        } else if (column == out.columns.size && out.row_sums) {
            out.row_sums[row] = results[i];
        }
    }
}

using floats = Loader<float, false>;
using gated = Loader<float, true>;
using bytes = Loader<unsigned char, false>;

#define PRODUCT(A, B)                                                                                           \
    KERNEL product_##A##_##B(Operand a, Operand b, Result out, int steps, int splits, float4 *partial, unsigned *arrivals) { \
        product<A, B>(a, b, out, steps, splits, partial, arrivals);                                             \
    }

PRODUCT(floats, floats)
PRODUCT(floats, bytes)
PRODUCT(floats, gated)
PRODUCT(gated, floats)
PRODUCT(gated, bytes)
