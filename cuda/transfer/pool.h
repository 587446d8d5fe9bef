/* The threads that pack. They take a chunk of each transfer in turn, and sleep when none is left.
 */
#pragma once

#include "cuda/transfer/engine.h"

struct pool;

/* A transfer's part in it. Zero it, and set the first two. The rest is the pool's until `ended` is
 * set. */
struct packing {
    const struct plan *plan;
    struct cursor cursor;

    TAILQ_ENTRY(packing) link;
    bool listed, by_kernel;
    uint64_t chunks_taken, bytes_taken;
    unsigned chunks_out;
    uint64_t bytes;
    struct failure failure;
    word_t cancelled, ended; /* last, so that polling them disturbs none of the above */
};

int pool_create(struct engine *, struct pool **);
/* No packing may be under way. */
void pool_free(struct pool *);

/* Whether it is so small that pool_submit() does the work, in the calling thread. */
bool pool_runs_direct(const struct transfer *, const struct plan *);
int pool_submit(struct pool *, struct packing *);
/*
 * Sends what the threads have loaded. Call it until the packing has ended: a caller who waits
 * anyway has the driver in its cache and its lock to itself, and does in 4 µs what takes them
 * over 20.
 */
void pool_help(struct pool *);
/* The packing ends once its chunks that are under way have. */
void pool_cancel(struct pool *, struct packing *);
