/* A reader's own copy of a run's header, shared by the windows of that run. */
#pragma once

#include "client/lib/gpustage.h"
#include "proto/feed.h"

struct run_copy {
    struct gpustage_run run;
    unsigned references;
    struct gpustage_key keys[]; /* the text follows them */
};

/* The entry may be reused meanwhile: the caller checks afterwards that the run is still there. */
int run_copy_create(const struct feed_state *, uint64_t number, struct run_copy **);
struct run_copy *run_copy_keep(struct run_copy *);
void run_copy_drop(struct run_copy *);
