#include "client/ctl/measure/histogram.h"

#include <math.h>

static size_t bucket_of(uint64_t ns) {
    size_t shift = 0;

    while (ns >> shift >= 2 * HISTOGRAM_STEPS)
        shift++;
    return MIN(shift * HISTOGRAM_STEPS + (ns >> shift), HISTOGRAM_BUCKETS - 1);
}

static uint64_t middle_of(size_t bucket) {
    size_t shift = excess(bucket / HISTOGRAM_STEPS, 1);
    return ((bucket - shift * HISTOGRAM_STEPS) << shift) + (UINT64_C(1) << shift) / 2;
}

void histogram_add(struct histogram *histogram, uint64_t ns) {
    histogram->buckets[bucket_of(ns)]++;
    histogram->count++;
    histogram->longest = MAX(histogram->longest, ns);
}

double histogram_percentile(const struct histogram *histogram, double percent) {
    /* The small term keeps 99.9% of 1000 at 999, whichever way the product rounds. */
    uint64_t rank = (uint64_t)fmax(ceil((double)histogram->count * percent / 100 - 1e-6), 1);
    size_t bucket = 0;

    if (!histogram->count)
        return NAN;
    if (rank >= histogram->count)
        return (double)histogram->longest / MICROSECOND;
    for (uint64_t seen = histogram->buckets[0]; seen < rank; seen += histogram->buckets[bucket])
        bucket++;
    return (double)MIN(middle_of(bucket), histogram->longest) / MICROSECOND;
}

uint64_t histogram_below(const struct histogram *histogram, uint64_t ns) {
    uint64_t count = 0;

    for (size_t bucket = bucket_of(ns); bucket-- > 0;)
        count += histogram->buckets[bucket];
    return count;
}
