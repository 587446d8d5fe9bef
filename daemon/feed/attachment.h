/* How producers and readers come to a feed and leave it. These take the feed's lock themselves. */
#pragma once

#include "daemon/feed/feed.h"

/*
 * Makes an attachment for a client, and gives the client's end of the bell. The attachment is the
 * client's from then on, and becomes a producer or a reader by one of the next two calls.
 */
int attachment_create(struct feed *, struct client *, uint64_t handle, bool producer,
                      struct attachment **, int *their_bell);
int attachment_produce(struct attachment *, bool can_wait);
/* `name` is NULL for an unnamed reader. */
int attachment_read(struct attachment *, const char *name, bool monitor);
void attachment_end(struct attachment *, enum parting);

/* NULL if the client has no such handle. */
struct attachment *attachment_find(const struct client *, uint64_t handle);
/* NULL if no process reads at this place. */
struct attachment *attachment_at(const struct feed *, const struct place *);

/* Takes back the attachments that the state names, and ends those that are gone. */
int attachments_adopt(struct feed *);
/* Ends the attachments of all clients. */
void attachments_end(struct feed *, enum parting);
