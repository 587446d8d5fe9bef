/*
 * How `auto` learns. Which route is fastest depends on the CPUs, the link and the size of the
 * table, so transfers of one shape hold a contest: each route that could win carries a few of them
 * against the clock. The winner carries the following ones, until the contest is held again.
 */
#pragma once

#include "cuda/transfer/plan.h"

/* The usual timed transfers of a route. Its first may have to start threads, or load kernels. */
#define CONTEST_TRIES 3

/* All of an engine's contests. They are thread-safe, and take a fixed amount of memory. */
struct contests;

int contests_create(struct contests **);
void contests_free(struct contests *);

/* May change the plan's route to one of its rivals, and may set `timed`. */
void contest_choose(struct contests *, struct plan *);
/* For a timed plan whose transfer succeeded. A try that is not reported is asked for again. */
void contest_report(struct contests *, const struct plan *, uint64_t ns);
