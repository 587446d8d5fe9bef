/*
 * Keeps the books for a device that goes round the slots and never waits.
 *
 * A page's position decides its slot, so the feed has to keep in step with the device: a page that
 * did not arrive is committed empty and flagged, and only whole laps can be left out.
 *
 * The device says when it has written a page, never when it starts one. So the verdict on a page
 * comes after the drain has copied it, from the next page to arrive: the device writes in order,
 * and had then started no later one. If none arrives, a spell of silence has to do.
 */
#pragma once

#include "daemon/sources/rdma/config.h"
#include "proto/slots.h"

struct arrival {
    uint64_t time_ns; /* 0: it has not arrived */
    uint32_t length;
};

struct laps {
    const struct slots *slots;
    struct page *table;
    struct numbering numbering;
    struct arrival *arrivals; /* by slot, of the pages that are not committed yet */

    bool in_step; /* `sequence` is that of the page before `end` */
    uint32_t sequence;
    uint32_t next_flags;
    uint64_t end;     /* the position after the newest page to arrive */
    uint64_t lapped;  /* the device may have overwritten the pages before this */
    uint64_t vouched; /* the pages before this have their verdict */

    /* The pages from `vouched` to `trial_end` had been copied by `trial_time`. */
    uint64_t trial_end, trial_time;
    bool witnessed;
};

int laps_init(struct laps *, const struct slots *, struct page *table, struct numbering);
void laps_clear(struct laps *);

/* Takes a completed write. Returns true if the device has started afresh: that is a new run. */
bool laps_arrive(struct laps *, uint32_t immediate, uint32_t length, uint64_t time_ns);
/* The device may have written anywhere since the last arrival. */
void laps_doubt(struct laps *);
/* Its numbers no longer follow the earlier ones. What is not committed is lost. */
void laps_lose_step(struct laps *);

/* Commits the pages whose slots the drain has given back. */
void laps_commit(struct laps *);
/*
 * Advances `vouched`, and flags what may have been lapped. Both arguments must be from before the
 * last look for arrivals. Returns when to call it again at the latest.
 */
uint64_t laps_judge(struct laps *, uint64_t copied, uint64_t now);
/* Flags all the pages that have no verdict, as none will come. It needs the feed's lock. */
void laps_abandon(struct laps *, uint64_t accepted);
