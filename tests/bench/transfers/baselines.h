/* Baselines that need the CUDA runtime. They are a library of their own, loaded only on a GPU. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct sorted_gather {
    void *to;
    const void *table;
    const int64_t *indices; /* a device pointer, perhaps to pinned memory */
    uint64_t table_rows, row_size, count;
    unsigned blocks;
};

/* Each queues its work on the stream, and returns NULL or CUDA's words for an error. */
struct baselines {
    const char *(*sorted_gather)(const struct sorted_gather *, void *stream);
    /* NULL before CUDA 13. */
    const char *(*memcpy_batch)(void **to, void **from, size_t *sizes, size_t count, void *stream);
};

#define BASELINE_ROWS_MAX (1 << 20)
