/* The mover: a feed's thread. It spins while pages flow, and sleeps when they do not. */
#pragma once

#include "daemon/feed/feed.h"

/* Sets `feed->mover`, choosing the route if the state has none yet. */
int mover_create(struct feed *);
int mover_start(struct feed *);
/* Stops it once the copies in flight have been published. */
void mover_free(struct mover *);

/* The mover wakes when this bell rings. It must be unwatched before it is closed. */
int mover_watch(struct mover *, int bell);
void mover_unwatch(struct mover *, int bell);
/* Call it after changing what the mover acts on. */
void mover_wake(struct mover *);

/* Whether it has had work for this long without getting any further. */
bool mover_stuck(const struct mover *, uint64_t patience);
