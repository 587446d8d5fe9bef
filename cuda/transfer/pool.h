/* The threads that pack. They take chunks from all tasks in turn, and sleep when there are none. */
#pragma once

#include "cuda/transfer/engine.h"

struct pool;

/* Zero it, and set the first two. The rest is the pool's until `ended` is set. */
struct task {
    const struct plan *plan;
    struct cursor cursor;

    TAILQ_ENTRY(task) link;
    bool listed, by_kernel;
    uint64_t chunks_taken, bytes_taken;
    unsigned chunks_out;
    word_t cancelled;
    word_t ended;
    uint64_t bytes;
    struct failure failure;
};

int pool_create(struct engine *, struct pool **);
/* No task may be under way. */
void pool_free(struct pool *);

/* A very small task runs in the calling thread, and has ended when this returns. */
int pool_submit(struct pool *, struct task *);
/* The task ends once its chunks that are under way have. */
void pool_cancel(struct pool *, struct task *);
