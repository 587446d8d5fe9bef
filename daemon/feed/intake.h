/* Taking in what the producer commits. The caller holds the feed's lock. */
#pragma once

#include "daemon/feed/feed.h"

/* Works out `feed->lost` from the state that the last daemon left. */
void intake_recover(struct feed *);

/* Sets when-full for a producer, unless the config has fixed it. */
void intake_set_mode(struct feed *, bool can_wait);

/* Makes an attachment the feed's producer, or fails with -EBUSY or -EAGAIN. */
int intake_admit(struct feed *, struct attachment *, bool can_wait);
/* Takes the last commits of the producer, if it is still there, and ends its run. */
void intake_dismiss(struct feed *, enum parting);

/* Checks new commits and enters them in the page table. Returns false if the run table is full. */
bool intake_accept(struct feed *);
/* Brings the feed's counters up to the producer's. */
void intake_refresh_counters(struct feed *);

/* The position up to which ring space is needed. */
uint64_t intake_demand(const struct feed *);
