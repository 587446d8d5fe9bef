/*
 * Pages that flow from slots to a ring as fast as they can: through a feed, with the producer, the
 * daemon and each reader in a process of its own, or by the plain loop that a feed replaces.
 */
#pragma once

#include "client/ctl/measure/histogram.h"
#include "client/ctl/measure/rig.h"
#include "cuda/route.h"

#define FLOW_PAGE_SIZE (64 * KIB)

enum payload {
    PAYLOAD_NONE,    /* the producer only commits */
    PAYLOAD_COPIED,  /* a copy engine writes GPU slots first */
    PAYLOAD_CHECKED, /* the producer writes a pattern, and each reader checks every byte */
};

struct flow_plan {
    unsigned slots;
    bool slots_on_gpu;
    uint64_t ring_size;
    uint64_t duration; /* ns, after a warm-up */
    bool busy;         /* the first reader keeps the GPU's queue full of kernels */

    /* Of a feed. */
    enum route route;
    unsigned readers;
    enum payload payload;
};

struct flow_result {
    double rate;           /* bytes a second */
    double kept;           /* the busy reader's share of the speed that it has alone, or NaN */
    struct histogram held; /* from commit until the slot is free; with PAYLOAD_NONE */
    uint64_t bytes_checked;
    enum route route; /* that the daemon chose */
    bool mps;
};

/* Both fail with -EILSEQ if a page is missing or a byte arrives wrong. */
int flow_through_feed(struct rig *, const struct flow_plan *, struct flow_result *);
/* A memcpy and a wait for each `batch` pages, which must divide the slots. */
int flow_by_memcpy(struct rig *, const struct flow_plan *, unsigned batch, struct flow_result *);

DEFINE_AUTO(gpustage_producer, gpustage_producer_close)
DEFINE_AUTO(gpustage_reader, gpustage_reader_close)
