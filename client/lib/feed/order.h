/*
 * Spans and windows retire in the order of their acquisition, each once its holder has given it up
 * and the GPU work that they named has ended. Work on a stream is watched by a thread of ours, so
 * the holder need not wait, and a stream never waits for another.
 *
 * The owner calls all of this with `lock` held, and `retire` is called with it held.
 */
#pragma once

#include "client/lib/connection.h"

/* A span or a window that has not retired. */
struct held {
    uint64_t first, end; /* positions */
    bool given_up;
    struct marker *marker; /* kept for the next use of this entry */
    bool marked;           /* it retires only once the marker is reached */

    /* For windows. */
    uint64_t missed;
    uint64_t run, next_sequence; /* where the reader is after this window */
    bool last, judged;
    struct run_copy *run_copy;
};

struct order {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    void (*retire)(struct order *, struct held *);
    struct device *device; /* set by the first order_give_up() that names a stream */
    struct held *entries;
    uint64_t capacity;
    uint64_t oldest, next; /* tickets */
    bool watching, closing;
    pthread_t watcher;
    int failure; /* of GPU work: nothing retires after it */
    char failure_text[ERROR_MAX];
};

void order_init(struct order *, void (*retire)(struct order *, struct held *));
/* Called without the lock. */
void order_clear(struct order *);

static inline struct held *order_at(const struct order *order, uint64_t ticket) {
    return &order->entries[ticket % order->capacity];
}

/* Adds an entry, whose ticket is `next` less one. Entries may move when another is added. */
int order_add(struct order *, uint64_t first, uint64_t end, struct held **);
/* Fails unless the ticket is held and not yet given up. `what` is "span" or "window". */
int order_find(const struct order *, uint64_t ticket, const char *what, struct held **);

/* Retires the entry in its turn: after the work now on the stream, if `device` is not NULL. */
int order_give_up(struct order *, struct held *, struct device *, struct stream *);

/* Waits until no entry can retire unless another is given up. */
int order_settle(struct order *);
int order_check(const struct order *);
