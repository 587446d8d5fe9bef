/*
 * The carrier: the thread that runs the daemon's transfers. Work reaches it in lanes, one for each
 * client's queue and one for each plain request, and every lane gets a turn in each round. It spins
 * while there is work and for a moment after, and then sleeps until a bell rings.
 */
#pragma once

#include "daemon/server.h"

enum turn {
    TURN_IDLE,
    TURN_BUSY,
    TURN_OVER, /* the carrier is done with the lane */
};

struct lane {
    /* These two run on the carrier. `doze` shows a client whether it must ring, and may be NULL. */
    enum turn (*turn)(struct lane *, bool cancelled);
    void (*doze)(struct lane *, bool asleep);
    /* This runs on the loop, after the last turn. */
    void (*over)(struct lane *);
    int bell; /* or -1 */

    TAILQ_ENTRY(lane) link;
    struct carrier *carrier;
    struct event *ended;
    word_t cancelled;
};

int carrier_create(struct server *, struct carrier **);
/* Its lanes are all over by then. */
void carrier_free(struct carrier *);

int lane_open(struct carrier *, struct lane *);
/* The daemon does not exit before a cancelled lane is over. */
void lane_cancel(struct lane *);
