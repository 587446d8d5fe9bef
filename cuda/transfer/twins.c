/* The transfer kernels as `host` runs them. */
#include <string.h>

#include "cuda/transfer/kernels.h"

static void move_pieces(const void *untyped, unsigned blocks) {
    const struct pieces_arguments *arguments = untyped;

    for (uint32_t i = 0; i < arguments->count; i++)
        memcpy(arguments->pieces[i].to, arguments->pieces[i].from, arguments->pieces[i].size);
}

static void count_rows(const void *untyped, unsigned blocks) {
    const struct rows_arguments *arguments = untyped;
    struct sort_space *sort = arguments->sort;

    for (uint32_t entry = 0; entry < arguments->count; entry++) {
        sort->rows[entry] = checked_row(arguments, entry);
        sort->ranks[entry] = sort->counts[bucket_of(arguments, sort->rows[entry])]++;
    }
}

static void sum_buckets(const void *untyped, unsigned blocks) {
    const struct rows_arguments *arguments = untyped;
    struct sort_space *sort = arguments->sort;
    uint32_t total = 0;

    for (uint32_t bucket = 0; bucket < arguments->buckets; bucket++) {
        sort->starts[bucket] = total;
        total += sort->counts[bucket];
        sort->counts[bucket] = 0;
    }
}

static void place_rows(const void *untyped, unsigned blocks) {
    const struct rows_arguments *arguments = untyped;
    struct sort_space *sort = arguments->sort;

    for (uint32_t entry = 0; entry < arguments->count; entry++) {
        uint64_t row = sort->rows[entry];
        sort->order[sort->starts[bucket_of(arguments, row)] + sort->ranks[entry]] =
            row << ENTRY_BITS | entry;
    }
}

static void move_rows(const void *untyped, unsigned blocks) {
    const struct rows_arguments *arguments = untyped;
    uint64_t size = arguments->row_size;

    for (uint32_t i = 0; i < arguments->count; i++) {
        uint64_t key = arguments->sort ? arguments->sort->order[i]
                                       : checked_row(arguments, i) << ENTRY_BITS | i;
        uint64_t row = key >> ENTRY_BITS;
        char *dense = arguments->dense + key % LAUNCH_ENTRIES * size;

        if (row != NO_ROW && arguments->scatter)
            memcpy(arguments->table + row * size, dense, size);
        else if (row != NO_ROW)
            memcpy(dense, row_source(arguments, row), size);
        else if (!arguments->scatter)
            memset(dense, 0, size);
    }
}

DECLARE_IMAGE(move);
const struct kernel transfer_kernels[KERNEL_COUNT] = {
    [KERNEL_PIECES] = {IMAGE(move), "move_pieces", move_pieces},
    [KERNEL_COUNT_ROWS] = {IMAGE(move), "count_rows", count_rows},
    [KERNEL_SUM_BUCKETS] = {IMAGE(move), "sum_buckets", sum_buckets},
    [KERNEL_PLACE_ROWS] = {IMAGE(move), "place_rows", place_rows},
    [KERNEL_ROWS] = {IMAGE(move), "move_rows", move_rows},
};
