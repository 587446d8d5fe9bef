/* A source's thread: pinned like its feed's mover, and able to sleep until it is stopped. */
#pragma once

#include <poll.h>

#include "daemon/feed/feed.h"

struct worker {
    pthread_t thread;
    bool started;
    int stop_fd;
    word_t stopping;
};

int worker_start(struct worker *, struct feed *, void *(*run)(void *), void *argument);
/* Asks the thread to end, and worker_join() waits for that. Both take one that never started. */
void worker_stop(struct worker *);
void worker_join(struct worker *);

static inline bool worker_stopping(const struct worker *worker) {
    return word_load(&worker->stopping);
}

/*
 * Sleeps until one of `count` descriptors is ready, the deadline, a signal or the stop. `watches`
 * has room for one more. Returns whether one of them is ready.
 */
bool worker_poll(const struct worker *, struct pollfd *watches, size_t count, uint64_t deadline);
void worker_nap(const struct worker *, uint64_t span);

/* Whether an attached source has committed nothing since the last run ended. */
bool source_is_between_runs(struct feed *, const struct slots *);

/* For the `configure` of a source that the kernel writes for: it cannot reach GPU memory. */
int require_host_slots(const struct feed_config *);
