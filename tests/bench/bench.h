/* For the C programs behind tests/bench/run: their arguments, and the rows that they print. */
#pragma once

#include <math.h>

#include "proto/base.h"

struct bench_options {
    const char *gpu;
    uint64_t duration; /* of one measurement, in ns */
    bool quick;        /* skip the baselines and the checking pass */
    char daemon[512];  /* the path of gpustaged */
    char **ids;        /* ends with NULL */
};

int bench_parse(int argc, char **argv, struct bench_options *);

/*
 * A bound applies to ours / baseline, or to `ours` in a row with no baseline. A zero leaves a
 * baseline or a bound out, and a baseline that was skipped is NaN.
 */
struct bench_row {
    const char *id, *unit;
    double ours, baseline;
    double at_least, at_most;
};

/* The format gives the row's case. */
void bench_print(struct bench_row, const char *format, ...) PRINTF_LIKE(2);
void bench_skip(const char *id, const char *what, const char *why);
