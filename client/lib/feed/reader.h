/* What our own clients need of a reader beyond gpustage.h. */
#pragma once

#include "client/lib/gpustage.h"
#include "proto/base.h"

/* Whether a window that is still held has escaped overwriting so far. Ask after reading it. */
bool reader_window_intact(gpustage_reader *, const struct gpustage_window *);
/* The sequence number that follows the newest window, or the last seek. */
uint64_t reader_sequence(gpustage_reader *);
/* All of closing but the unmapping, for windows that are still referred to. Only close may follow.
 */
int reader_detach(gpustage_reader *);
