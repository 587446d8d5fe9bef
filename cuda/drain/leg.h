/* A leg moves pages from one buffer to the next by copy engine, two copies at a time. */
#pragma once

#include "cuda/drain/drain.h"

enum leg_kind {
    LEG_SLOTS_TO_RING,
    LEG_SLOTS_TO_RELAY,
    LEG_RELAY_TO_RING,
};

struct leg;

int leg_create(const struct drain_plan *, enum leg_kind, struct leg **);
void leg_free(struct leg *);

/* Advances `*done` past the copies that have ended, or starts one for the next pages before `end`.
 */
int leg_step(struct leg *, uint64_t end, uint64_t *done);
bool leg_idle(const struct leg *);
