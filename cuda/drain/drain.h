/*
 * The drain moves pages from slots to a ring. Its owner says how far it may go, and calls
 * drain_step() in a loop, from one thread at a time.
 */
#pragma once

#include "cuda/memory.h"
#include "cuda/route.h"
#include "proto/feed.h"

struct drain_plan {
    struct device *device;
    const struct feed_shape *shape;
    const struct memory *slots, *ring;
    const struct memory *relay; /* only for GPU slots; NULL rules the relay route out */
    const struct page *table;   /* gives the lengths; NULL if all pages are full */
    enum route route;           /* dma, relay or kernel */
    unsigned sms;               /* the most that the kernel route may use */
    bool any_route;             /* steps may also ask for the others that `relay` and `sms` allow */
};

/* Pages before `freed` have left their slots, and those before `landed` are in the ring. */
struct drain_progress {
    uint64_t freed, landed;
};

/* Loads them ahead of any drain's need: see device_prepare_drains(). */
int drain_load_kernels(struct device *);

struct drain;

/* Goes on from `start`. Pages between its two cursors are in the relay buffer. */
int drain_create(const struct drain_plan *, struct drain_progress start, struct drain **);
/* Waits for the copies in flight. */
void drain_free(struct drain *);
DEFINE_AUTO(struct drain, drain_free)

/*
 * Starts to move the pages before `end`, and reports how far the copies have come. It returns the
 * route that runs: the last one finishes first, and a copy engine stands in for the kernel during
 * the device's quiet spells.
 */
int drain_step(struct drain *, enum route, uint64_t end, struct drain_progress *);

/* Ends the resident kernel, once every page has landed. The next step starts it again. */
int drain_rest(struct drain *);

/* The bytes of a page that the producer filled. */
static inline uint64_t drain_page_length(const struct drain_plan *plan, uint64_t position) {
    return plan->table ? plan->table[position % plan->shape->table_pages].length
                       : plan->shape->page_size;
}
