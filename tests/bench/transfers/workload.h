/* Transfers of any shape on a scene: drawn at random, described and checked. */
#pragma once

#include "tests/bench/transfers/scene.h"

/* Where the pieces lie far apart. Their other side is on the GPU, or for GPU_TABLE on the host. */
enum place {
    LARGE_TABLE,
    SMALL_TABLE,
    PAGEABLE_TABLE,
    GPU_TABLE,
    WITHIN_GPU,
};

struct workload {
    enum gpustage_operation operation;
    enum place place;
    uint64_t size;  /* of a row or a copy, or the most of a range */
    uint64_t count; /* of rows or ranges */
    bool inward;    /* a copy or a batch writes the table */
    bool uncached;  /* each call of a copy has another source */
    bool gpu_indices;
    bool through_daemon;
};

/* Makes it the scene's case, as far as it fits there, and gives the bytes of one call. */
int workload_set(struct scene *, const struct workload *, uint64_t *bytes);
/* Runs it once more, with other entries, and compares every byte with its source. */
int workload_check(struct scene *, const struct workload *);
/* The words last until the next call. */
const char *workload_name(const struct scene *, const struct workload *);
