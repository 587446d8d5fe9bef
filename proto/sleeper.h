/* How a producer or a reader waits for its feed's mover, and wakes it. */
#pragma once

#include "proto/feed.h"

struct sleeper {
    const struct feed_state *state;
    struct alarm *alarm;
    int bell;
};

/* What a waiter needs, and how to tell the mover. */
struct need {
    /* Returns 1 once it is met, or an error; else 0, having filled in `position` and `run`. */
    int (*check)(struct need *);
    uint64_t position;
    uint64_t run;
    unsigned *long_waits; /* if set, it keeps a count there, and spins only while that pays */
    bool crowded; /* so many others may wait that their spinning would take the mover's CPU */
};

/*
 * Spins for a moment and then sleeps, until the need is met. After -ETIMEDOUT the bell is left set,
 * so that its descriptor can be polled. One thread at a time may wait.
 */
int sleeper_wait(const struct sleeper *, struct need *, uint64_t deadline);

/* Wakes the mover if it sleeps. Call it after storing what the mover should see. */
void sleeper_wake_mover(const struct sleeper *);
