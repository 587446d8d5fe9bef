/* The method of DGL's GraphBolt, written from its description, and cudaMemcpyBatchAsync(). */
#include <cub/device/device_radix_sort.cuh>

#include "tests/bench/transfers/baselines.h"

#define THREADS 1024
#define LINE 128

/* Allocated once, outside the timed calls. */
struct workspace {
    uint32_t keys[2][BASELINE_ROWS_MAX], entries[2][BASELINE_ROWS_MAX];
    char sort[32 << 20];
};

static __global__ void narrow(const int64_t *indices, uint32_t count, workspace *space) {
    uint32_t entry = blockIdx.x * THREADS + threadIdx.x;
    if (entry < count) {
        space->keys[0][entry] = indices[entry];
        space->entries[0][entry] = entry;
    }
}

/* Each row gets whole lines' worth of threads, so that each warp's read starts on a line. */
template <typename Word>
static __global__ void __launch_bounds__(THREADS)
    fetch_rows(Word *to, const Word *table, const workspace *space, uint32_t count, uint32_t width,
               uint32_t padded) {
    for (uint32_t i = blockIdx.x * THREADS + threadIdx.x; i < count * padded;
         i += gridDim.x * THREADS) {
        uint32_t place = i / padded;
        uint64_t start = (uint64_t)space->keys[1][place] * width;
        uint32_t column = i % padded - start % (LINE / sizeof(Word));
        if (column < width)
            to[(uint64_t)space->entries[1][place] * width + column] = table[start + column];
    }
}

template <typename Word>
static void launch_fetch(const sorted_gather &gather, const workspace *space, cudaStream_t stream) {
    uint32_t size = gather.row_size;
    uint32_t worst_start = LINE - std::min<uint32_t>(size & -size, LINE);
    uint32_t padded = (worst_start + size + LINE - 1) / LINE * LINE / sizeof(Word);

    fetch_rows<<<gather.blocks, THREADS, 0, stream>>>((Word *)gather.to, (const Word *)gather.table,
                                                      space, gather.count, size / sizeof(Word),
                                                      padded);
}

static const char *words_for(cudaError_t error) {
    return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

static const char *gather_sorted(const sorted_gather *gather, void *untyped) {
    static workspace *space;
    cudaStream_t stream = (cudaStream_t)untyped;
    size_t room = sizeof space->sort;
    int bits = 64 - __builtin_clzll(gather->table_rows - 1);

    if (!space && cudaMalloc(&space, sizeof *space) != cudaSuccess)
        return words_for(cudaGetLastError());
    narrow<<<(gather->count + THREADS - 1) / THREADS, THREADS, 0, stream>>>(gather->indices,
                                                                            gather->count, space);
    cudaError_t error = cub::DeviceRadixSort::SortPairs(
        space->sort, room, space->keys[0], space->keys[1], space->entries[0], space->entries[1],
        (int)gather->count, 0, bits, stream);
    if (error != cudaSuccess)
        return words_for(error);
    if (gather->row_size % sizeof(uint4) == 0)
        launch_fetch<uint4>(*gather, space, stream);
    else
        launch_fetch<uint2>(*gather, space, stream);
    return words_for(cudaGetLastError());
}

#if CUDART_VERSION >= 13000
static const char *copy_batch(void **to, void **from, size_t *sizes, size_t count, void *stream) {
    cudaMemcpyAttributes attributes = {};
    size_t first = 0;

    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    return words_for(
        cudaMemcpyBatchAsync(to, from, sizes, count, &attributes, &first, 1, (cudaStream_t)stream));
}
#else
#define copy_batch nullptr
#endif

extern "C" const baselines cuda_baselines = {gather_sorted, copy_batch};
