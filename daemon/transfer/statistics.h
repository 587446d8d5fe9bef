/* Counts and latencies of transfers, by route and direction. One thread writes, the loop reads. */
#pragma once

#include "cuda/transfer/transfer.h"
#include "proto/queue.h"

struct statistics {
    struct cell *_Atomic cells[ROUTE_COUNT][DIRECTION_COUNT]; /* allocated on first use */
};

struct sample {
    enum route route;
    enum direction direction;
    uint64_t bytes, latency;
    bool failed;
};

void statistics_count(struct statistics *, const struct sample *);
void statistics_clear(struct statistics *);

void tallies_add(struct tally sum[TALLY_ROUTES][TALLY_DIRECTIONS],
                 const struct tally more[TALLY_ROUTES][TALLY_DIRECTIONS]);

/* Sets the field "transfers". */
int statistics_describe(const struct statistics *,
                        const struct tally on_stream[TALLY_ROUTES][TALLY_DIRECTIONS],
                        json_t *status);
