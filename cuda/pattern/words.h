/* The test pattern itself, and what its kernels are given. Both C and CUDA compile this. */
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define PATTERN_FUNCTION static __device__ inline
#else
#define PATTERN_FUNCTION static inline
#endif

#define PATTERN_THREADS 512
#define PATTERN_STEP UINT64_C(0x9e3779b97f4a7c15)

/* A stretch of the pattern, laid out in rows. With a pitch of 0 it is one row. */
struct pattern_range {
    char *data;
    uint64_t size;   /* of the pattern's bytes: the last row may be short */
    uint64_t offset; /* of the first byte within the pattern */
    uint64_t seed;
    uint64_t width, pitch;
};

struct pattern_verdict {
    uint64_t wrong; /* bytes */
    uint64_t first; /* the offset of the first of them */
};

struct pattern_arguments {
    struct pattern_range range;
    struct pattern_verdict
        *verdicts; /* one for each block, so that none needs atomics on the bus */
};

/*
 * The pattern is little-endian 64-bit words, no two alike, so a page in the wrong place never
 * passes. Each word's counter is one step after the last, which lets a CPU write at memory speed.
 */
PATTERN_FUNCTION uint64_t pattern_counter(uint64_t seed, uint64_t index) {
    return (index + 1) * PATTERN_STEP + seed * UINT64_C(0xd1342543de82ef95);
}

#define PATTERN_WORD(counter) ((counter) ^ (counter) >> 29)

/* The eight bytes from any offset. */
PATTERN_FUNCTION uint64_t pattern_at(uint64_t seed, uint64_t offset) {
    uint64_t low = pattern_counter(seed, offset / 8);
    uint64_t high = low + PATTERN_STEP;
    unsigned shift = offset % 8 * 8;
    return shift ? PATTERN_WORD(low) >> shift | PATTERN_WORD(high) << (64 - shift)
                 : PATTERN_WORD(low);
}

/* Counts the bytes of `difference` that are not zero. It is of the word at `offset`. */
PATTERN_FUNCTION void pattern_blame(struct pattern_verdict *verdict, uint64_t offset,
                                    uint64_t difference) {
    for (; difference; difference >>= 8, offset++)
        if (difference & 0xff && (!verdict->wrong++ || offset < verdict->first))
            verdict->first = offset;
}

PATTERN_FUNCTION void pattern_merge(struct pattern_verdict *sum, struct pattern_verdict part) {
    if (part.wrong && (!sum->wrong || part.first < sum->first))
        sum->first = part.first;
    sum->wrong += part.wrong;
}

PATTERN_FUNCTION uint64_t pattern_rows(const struct pattern_range *range) {
    return range->pitch ? (range->size + range->width - 1) / range->width : 1;
}

PATTERN_FUNCTION struct pattern_range pattern_row(struct pattern_range range, uint64_t row) {
    uint64_t left = range.size - row * range.width;
    range.data += row * range.pitch;
    range.offset += row * range.width;
    range.size = range.pitch && range.width < left ? range.width : left;
    return range;
}
