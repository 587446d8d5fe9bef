/*
 * A thread that releases record's windows once they are on disk. One sync covers all the windows
 * that were written during the sync before, so writing never stands still for the disk.
 */
#pragma once

#include "client/ctl/feed/recording.h"

struct releaser;

int releaser_create(struct reading *, struct recording *, struct releaser **);
void releaser_free(struct releaser *);
DEFINE_AUTO(struct releaser, releaser_free)

/* Hands over a window that has been written, to release its first `pages`. */
int releaser_add(struct releaser *, const struct gpustage_window *, uint32_t pages);
/* Fails if a sync or a release has. */
int releaser_check(struct releaser *);
/* Waits until every window is released. */
int releaser_settle(struct releaser *);
