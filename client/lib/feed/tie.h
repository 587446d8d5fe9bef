/* What producers and readers have in common: a feed's memory, mapped, and a way to wait on it. */
#pragma once

#include "client/lib/feed/order.h"
#include "proto/sleeper.h"

struct tie {
    gpustage *connection;
    uint64_t handle;
    bool attached;
    struct memory *state_memory, *table, *data, *page;
    const struct feed_state *state;
    struct feed_shape shape;
    struct sleeper sleeper; /* the owner sets its alarm */
    struct order order;
    pthread_mutex_t waiting; /* one thread at a time acquires; taken before the order's lock */
};

void tie_init(struct tie *, gpustage *, void (*retire)(struct order *, struct held *));
/* Sends an open request, taking it over, and maps what comes back. */
int tie_open(struct tie *, json_t *request, bool producer);
/* Waits for what is under way, and tells the daemon by `op`, once. The memory stays mapped. */
int tie_detach(struct tie *, const char *op);
/* Detaches, and frees all. */
int tie_close(struct tie *, const char *op);

/* Sends a request about this handle, taking it over. While the run table is full it asks again. */
int tie_call(struct tie *, json_t *request, uint64_t deadline);

/* Takes `waiting`, or times out. */
int tie_begin_wait(struct tie *, uint64_t deadline);

void tie_info(const struct tie *, struct gpustage_feed_info *);
