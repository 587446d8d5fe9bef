/* From a caller's transfer, once accepted, to the daemon's and the engine's terms. */
#pragma once

#include "client/lib/transfer/queue.h"
#include "cuda/transfer/transfer.h"

/* All but the regions and the hot rows. */
struct transfer transfer_outline(const struct gpustage_transfer *);
/*
 * Makes the engine's checks before any buffer is mapped, so that sizes and counts can be relied on.
 * The daemon checks again, and also finds overlaps within a buffer.
 */
int transfer_check_early(const struct gpustage_transfer *, struct transfer *outline);
/* The bytes of its list, once it is checked. */
uint64_t transfer_list_size(const struct gpustage_transfer *);

/* Every region must be in a buffer, or empty. */
int submit_buffers(struct queue *, const struct gpustage_transfer *, uint64_t *ticket);
