/* What the transfer kernels, their twins for `host` and the code that launches them share. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define KERNEL_INLINE static inline __device__
#else
#include "cuda/device.h"
#define KERNEL_INLINE static inline
#endif

#define KERNEL_THREADS 1024
/* What the link carries at a time. */
#define LINE 128
/* One team of threads moves at most this much at a time. */
#define SEGMENT 8192
/* A launch takes at most this many rows, so that an entry and its row share one word. */
#define ENTRY_BITS 20
#define LAUNCH_ENTRIES (1 << ENTRY_BITS)
#define NO_ROW (UINT64_MAX >> ENTRY_BITS)
#define BUCKETS_MAX 65536

/* Bytes that are contiguous on both sides. */
struct piece {
    char *to;
    const char *from;
    uint64_t size;
};

struct pieces_arguments {
    const struct piece *pieces; /* each at most a SEGMENT */
    uint32_t count;
    uint32_t team; /* threads for each piece: a power of two, up to a warp */
    uint32_t writes_host;
    float pace; /* ns from one piece to the next, or 0 for no pause. For a grid of one block. */
};

/* Hot rows are a map of the table, and then the rows that it marks, in the table's order. */
struct hot_word {
    uint32_t marks;  /* of 32 rows */
    uint32_t before; /* the marks in earlier words */
};

/* On the GPU: a counting sort of the entries by where their rows lie. `counts` rests at zero. */
struct sort_space {
    uint32_t counts[BUCKETS_MAX], starts[BUCKETS_MAX];
    uint64_t rows[LAUNCH_ENTRIES];
    uint32_t ranks[LAUNCH_ENTRIES];
    uint64_t order[LAUNCH_ENTRIES]; /* row << ENTRY_BITS | entry */
};

/* In pinned memory, where plain stores are all that a kernel has. `any` and `marks` rest at zero.
 */
struct bad_indices {
    int64_t values[LAUNCH_ENTRIES];
    uint8_t marks[LAUNCH_ENTRIES];
    uint32_t any;
};

struct rows_arguments {
    char *table, *dense;
    uint64_t table_rows, row_size;
    const void *list;
    uint32_t index_size, count;
    uint32_t scatter, writes_host, team;
    float pace; /* as for pieces: of rows, or of their segments */
    uint32_t buckets, bucket_shift;
    struct sort_space *sort; /* NULL: take the entries as they come */
    struct bad_indices *bad; /* NULL: the CPU checks this list too */
    const struct hot_word *hot_map;
    const char *hot_rows;
};

KERNEL_INLINE int64_t index_at(const void *list, unsigned index_size, uint64_t entry) {
    /* volatile, so that the compiler cannot read it again after the check. */
    return index_size == 4 ? ((const volatile int32_t *)list)[entry]
                           : ((const volatile int64_t *)list)[entry];
}

/* The one reading of an entry. A bad one is reported, and gives NO_ROW. */
KERNEL_INLINE uint64_t checked_row(const struct rows_arguments *arguments, uint32_t entry) {
    int64_t index = index_at(arguments->list, arguments->index_size, entry);

    if ((uint64_t)index < arguments->table_rows)
        return (uint64_t)index;
    if (arguments->bad) {
        arguments->bad->values[entry] = index;
        arguments->bad->marks[entry] = 1;
        arguments->bad->any = 1;
    }
    return NO_ROW;
}

KERNEL_INLINE uint32_t bucket_of(const struct rows_arguments *arguments, uint64_t row) {
    return row == NO_ROW ? 0 : (uint32_t)(row >> arguments->bucket_shift);
}

/* Where a gather finds a row. */
KERNEL_INLINE const char *row_source(const struct rows_arguments *arguments, uint64_t row) {
    if (arguments->hot_map) {
        struct hot_word word = arguments->hot_map[row / 32];
        uint32_t earlier = word.marks & ((1U << row % 32) - 1);
#ifdef __CUDACC__
        uint64_t place = word.before + __popc(earlier);
#else
        uint64_t place = word.before + (uint32_t)__builtin_popcount(earlier);
#endif
        if (word.marks >> row % 32 & 1)
            return arguments->hot_rows + place * arguments->row_size;
    }
    return arguments->table + row * arguments->row_size;
}

#ifndef __CUDACC__
enum transfer_kernel {
    KERNEL_PIECES,
    KERNEL_COUNT_ROWS,
    KERNEL_SUM_BUCKETS,
    KERNEL_PLACE_ROWS,
    KERNEL_ROWS,
    KERNEL_COUNT,
};

extern const struct kernel transfer_kernels[KERNEL_COUNT];
#endif
