/* Kernels that write and check the test pattern, at any alignment. */
#include "cuda/pattern/words.h"

/* Calls visit(address, offset) for this thread's share, as bytes and as aligned pairs of words. */
template <typename Visit> static __device__ void walk(const pattern_range &range, Visit visit) {
    uint64_t rows = pattern_rows(&range);
    unsigned teams = min(rows, (uint64_t)gridDim.x);
    unsigned team_blocks = gridDim.x / teams;
    uint64_t team = (uint64_t)team_blocks * blockDim.x;
    uint64_t thread = (uint64_t)(blockIdx.x % team_blocks) * blockDim.x + threadIdx.x;

    if (blockIdx.x >= teams * team_blocks)
        return;
    for (uint64_t number = blockIdx.x / team_blocks; number < rows; number += teams) {
        pattern_range row = pattern_row(range, number);
        uint64_t head = min(row.size, (uint64_t)(-(uintptr_t)row.data % 16));
        uint64_t tail = head + (row.size - head) / 16 * 16;

        if (thread < head)
            visit((uint8_t *)row.data + thread, row.offset + thread);
        for (uint64_t at = head + 16 * thread; at < tail; at += 16 * team)
            visit((ulonglong2 *)(row.data + at), row.offset + at);
        if (tail + thread < row.size)
            visit((uint8_t *)row.data + tail + thread, row.offset + tail + thread);
    }
}

struct filler {
    uint64_t seed;

    __device__ void operator()(uint8_t *byte, uint64_t offset) const {
        *byte = (uint8_t)pattern_at(seed, offset);
    }
    __device__ void operator()(ulonglong2 *pair, uint64_t offset) const {
        *pair = make_ulonglong2(pattern_at(seed, offset), pattern_at(seed, offset + 8));
    }
};

struct checker {
    uint64_t seed;
    pattern_verdict *verdict;

    __device__ void operator()(const uint8_t *byte, uint64_t offset) const {
        pattern_blame(verdict, offset, (uint8_t)(*byte ^ pattern_at(seed, offset)));
    }
    __device__ void operator()(const ulonglong2 *pair, uint64_t offset) const {
        ulonglong2 found = *pair;
        pattern_blame(verdict, offset, found.x ^ pattern_at(seed, offset));
        pattern_blame(verdict, offset + 8, found.y ^ pattern_at(seed, offset + 8));
    }
};

extern "C" __global__ void __launch_bounds__(PATTERN_THREADS)
    pattern_fill_kernel(pattern_arguments arguments) {
    walk(arguments.range, filler{arguments.range.seed});
}

extern "C" __global__ void __launch_bounds__(PATTERN_THREADS)
    pattern_check_kernel(pattern_arguments arguments) {
    __shared__ pattern_verdict found[PATTERN_THREADS];
    pattern_verdict mine = {};

    walk(arguments.range, checker{arguments.range.seed, &mine});
    found[threadIdx.x] = mine;
    if (!__syncthreads_or(mine.wrong != 0) || threadIdx.x != 0)
        return;
    pattern_verdict sum = arguments.verdicts[blockIdx.x];
    for (unsigned i = 0; i < blockDim.x; i++)
        pattern_merge(&sum, found[i]);
    arguments.verdicts[blockIdx.x] = sum;
}
