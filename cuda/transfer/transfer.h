/*
 * Transfers: the one implementation that moves the bytes, for the daemon and for the library.
 *
 * Fill in a `struct transfer`, and run it as a job, which the daemon steps in turn with its other
 * jobs, or on a caller's stream. Everything in it is checked here, and lists may change while they
 * are in use: each entry is read once, then checked. A bad one fails the transfer with -ERANGE and
 * a sentence that names the first; the entries before it and after it may or may not have moved.
 * Where two entries have the same destination, each of its bytes comes from either.
 *
 * An engine is thread-safe. A job belongs to one thread at a time.
 */
#pragma once

#include "cuda/memory.h"
#include "cuda/route.h"

/* As an SM cap: as many as the route needs. */
#define SMS_AUTO UINT32_MAX
/* The most entries in a list; and in a batch within one buffer, which is sorted to find overlaps.
 */
#define TRANSFER_ENTRIES_MAX (UINT64_C(1) << 32)
#define TRANSFER_SORTED_MAX (UINT64_C(1) << 20)

enum region_kind {
    REGION_PAGEABLE,
    REGION_PINNED,
    REGION_GPU,
};

/* Memory that a transfer may touch. It must stay mapped until the transfer has ended. */
struct region {
    char *base;      /* a host address, or a device pointer for REGION_GPU */
    char *on_device; /* where kernels reach it; NULL for REGION_PAGEABLE */
    uint64_t size;
    enum region_kind kind;
};

/* Takes `size` bytes at `offset`, which the caller has checked against the buffer's size. */
static inline struct region region_of(const struct memory *memory, uint64_t offset, uint64_t size) {
    enum region_kind on_host = memory->on_device ? REGION_PINNED : REGION_PAGEABLE;
    return (struct region){memory->base + offset,
                           memory->on_device ? memory->on_device + offset : NULL, size,
                           memory->flags & MEMORY_GPU ? REGION_GPU : on_host};
}

static inline struct region region_pageable(const void *base, uint64_t size) {
    return (struct region){.base = (char *)base, .size = size, .kind = REGION_PAGEABLE};
}

/* Checks a caller's pointer with the device, and finds out whether a host address is pinned. */
int region_find(struct device *, const void *pointer, uint64_t size, bool on_gpu, struct region *);

enum transfer_kind {
    TRANSFER_COPY,    /* `count` bytes, from the start of `from` to the start of `to` */
    TRANSFER_BATCH,   /* `list` has `count` of struct transfer_range, on the host */
    TRANSFER_GATHER,  /* row n of `to` becomes row list[n] of `from` */
    TRANSFER_SCATTER, /* row list[n] of `to` becomes row n of `from` */
};

/* Offsets in the transfer's regions. */
struct transfer_range {
    uint64_t to, from, size;
};

enum direction {
    DIRECTION_UP,
    DIRECTION_DOWN,
    DIRECTION_WITHIN_GPU,
    DIRECTION_WITHIN_HOST,
    DIRECTION_COUNT,
};

static const char *const direction_names[DIRECTION_COUNT + 1] = {"up", "down", "gpu", "host"};

struct transfer {
    enum transfer_kind kind;
    struct region to, from; /* a table has as many rows as fit its region */
    struct region list;     /* aligned to its indices' size, or to 8 for ranges */
    uint64_t count;
    uint64_t row_size;
    unsigned index_size; /* 4 or 8. Indices are signed, and a negative one is bad. */
    const void *hot;     /* for a gather: what hot_rows_fill() made of this very table, or NULL */
    enum route route;
    uint32_t sms; /* the cap: 0 launches no kernel at all. Usually SMS_AUTO. */
};

static inline enum direction transfer_direction(const struct transfer *transfer) {
    if (transfer->to.kind == REGION_GPU)
        return transfer->from.kind == REGION_GPU ? DIRECTION_WITHIN_GPU : DIRECTION_UP;
    return transfer->from.kind == REGION_GPU ? DIRECTION_DOWN : DIRECTION_WITHIN_HOST;
}

#define NO_ENTRY UINT64_MAX

/* What became of a transfer, whether it failed or not. */
struct outcome {
    enum route route; /* that ran; ROUTE_AUTO if it was refused before one was chosen */
    uint64_t bytes;
    uint64_t bad_entry; /* the first, or NO_ENTRY */
};

struct engine_options {
    bool auto_kernels; /* `auto` may use SMs: device->mps in the daemon, else true */
    unsigned threads;  /* that pack; 0 for the default */
};

/* Picks by the CPUs that this thread may use. */
unsigned engine_default_threads(void);

/* Loads them ahead of any engine's first need: see device_prepare_drains(). */
int transfer_load_kernels(struct device *);

struct engine;

/* Cheap: threads, staging and kernels come when a transfer first needs them. */
int engine_create(struct device *, const struct engine_options *, struct engine **);
/* Free its jobs first. It waits for what it has queued on callers' streams. */
void engine_free(struct engine *);
DEFINE_AUTO(struct engine, engine_free)

/* ---- Jobs ---- */

struct transfer_job;

/* Checks all but the list's entries, and chooses the route. The struct is copied. */
int transfer_start(struct engine *, const struct transfer *, struct transfer_job **);
/*
 * Queues at most one slice, and never waits for a large one. Returns 0 if the job needs further
 * steps, 1 once every byte has arrived, or the error; after either, nothing touches its memory.
 * Step every started job in turn, with spin_turn() between rounds: they share the link fairly,
 * small ones go straight through, and a job that is not stepped holds up the others.
 */
int transfer_step(struct transfer_job *);
/* Makes the job end with -ECANCELED, once the slices under way have. Keep stepping it. */
void transfer_cancel(struct transfer_job *);
struct outcome transfer_outcome(const struct transfer_job *);
/* Cancels a job that has not ended, and waits for that. */
void transfer_free(struct transfer_job *);
DEFINE_AUTO(struct transfer_job, transfer_free)

/* Starts a job and steps it to its end. `outcome` may be NULL. */
int transfer_run(struct engine *, const struct transfer *, struct outcome *);

/* ---- On a caller's stream ---- */

/*
 * Moves the bytes after the stream's earlier work and before its later work. `dma` and `kernel`
 * only queue. Where the CPU has a part, as in `pack`, the call waits for the stream and returns
 * when the transfer has ended. So does a call that `auto` times, which it does only on an idle
 * stream. Pageable memory is not used after the call. `outcome` may be NULL.
 *
 * A kernel finds a bad index in GPU or pinned memory after the call. Its row reads as zeros in a
 * gather, and is left out of a scatter. The error comes once: from transfer_stream_wait(), or from
 * a later transfer_on_stream(), which then moves nothing.
 */
int transfer_on_stream(struct engine *, const struct transfer *, struct stream *, struct outcome *);
int transfer_stream_wait(struct engine *, struct stream *, uint64_t *bad_entry);

/* ---- Hot rows ---- */

/* The GPU memory that keeps `count` rows of a table. */
uint64_t hot_rows_size(uint64_t table_size, uint64_t row_size, uint64_t count);
/*
 * Takes a gather whose `to` is GPU memory of hot_rows_size(), and keeps the rows of its list there;
 * repeats are fine. `to.base`, as any process maps it, is then the `hot` of gathers from the same
 * table with the same row size. Only `kernel` reads it. This waits, so call it off the loop.
 */
int hot_rows_fill(struct engine *, const struct transfer *);
