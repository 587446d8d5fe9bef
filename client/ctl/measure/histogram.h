/* Durations, counted in a fixed space that processes can share. A zeroed histogram is empty. */
#pragma once

#include "proto/base.h"

/* Buckets to each doubling: a percentile is right to within 0.4%. */
#define HISTOGRAM_STEPS 128
/* They reach to two minutes, and the last takes all that is longer. */
#define HISTOGRAM_BUCKETS (31 * HISTOGRAM_STEPS)

struct histogram {
    uint64_t count, longest;
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *, uint64_t ns);
/* The time in µs that `percent` of the samples did not exceed, or NaN if there are none. */
double histogram_percentile(const struct histogram *, double percent);
/* The number of samples in the buckets before that of `ns`. */
uint64_t histogram_below(const struct histogram *, uint64_t ns);
