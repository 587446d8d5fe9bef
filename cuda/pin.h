/*
 * Pinning host memory. The driver takes some 24 ms a GiB, and meanwhile no other pin proceeds and
 * no resident kernel runs. So memory with MEMORY_IN_PIECES is pinned in pieces that end at
 * multiples of PIN_PIECE, which also lets it begin while later pages are being zeroed. Smaller
 * pieces would slow large copies. The driver refuses a copy that spans two.
 */
#pragma once

#include "cuda/memory.h"

/* Pins the pieces that start before `end`, for memory whose later pages are still being made. */
int pin_up_to(struct memory *, size_t end);
/* Pins all that is left, whole or in pieces, and sets `on_device`. A failure unpins all. */
int pin_rest(struct memory *);
void unpin(struct memory *);

/* Like stream_copy_rows(), but it cuts the copy wherever its host side enters a new piece. */
int stream_copy_in_pieces(struct device *, struct stream *, const struct copy *, bool from_host);
