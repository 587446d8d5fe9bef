/* A busy program: it keeps a stream's queue full of kernels of 160 µs that cover the whole GPU. */
#pragma once

#include "cuda/device.h"

struct load;

/* Sizes the kernel by timing it, so the GPU should be otherwise idle. */
int load_create(struct device *, struct stream *, struct load **);
/* Waits for the kernels that are queued. */
void load_free(struct load *);
DEFINE_AUTO(struct load, load_free)

/*
 * Waits for the oldest few kernels, and queues as many again. The queue stays full if the next call
 * comes within a millisecond, and calls return at the pace of the GPU.
 */
int load_step(struct load *);

/* The pace of load_step() over a span of time. Set `from` and `until`, and zero the rest. */
struct load_pace {
    uint64_t from, until;
    uint64_t first, last, steps;
};

/* Call it after each step. */
void load_pace_note(struct load_pace *);
/* Steps a second, or 0 if the span saw too few. */
double load_pace_speed(const struct load_pace *);

/* Warms up, runs for `duration` ns, waits for the stream and gives the steps a second. */
int load_time(struct load *, uint64_t duration, double *speed);
