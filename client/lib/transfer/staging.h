/*
 * The caller's own memory, in transfers that go to the daemon. The daemon cannot reach it, so it
 * passes through private host buffers, which the daemon has pinned. None of this needs CUDA: the
 * CPU's share is done by an engine on the `host` device, with its threads and its checks.
 */
#pragma once

#include "client/lib/transfer/queue.h"

int staging_create(struct staging **);
void staging_free(struct staging *);

/* Submits a transfer between buffers, whose list may be in the caller's memory. */
int staging_submit(struct queue *, const struct gpustage_transfer *, uint64_t *ticket);
/* Runs a transfer from or to the caller's memory to its end. */
int staging_run(struct queue *, const struct gpustage_transfer *, uint64_t *ticket);
