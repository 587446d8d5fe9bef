/* Finds out whether another process keeps the GPU busy, by timing a few empty kernels. */
#pragma once

#include "cuda/device.h"

struct probe;

int probe_load(struct device *);
int probe_create(struct device *, struct probe **);
void probe_free(struct probe *);

enum probe_answer {
    PROBE_PENDING,
    PROBE_FREE,
    PROBE_BUSY,
};

/* Never waits. Call it until it returns an answer or an error; the next call asks anew. */
int probe_step(struct probe *, uint64_t now);
