/*
 * nng sends a request again when its connection breaks or its answer is slow. For requests that
 * carry an "id" the daemon remembers the answer, and gives it again instead of running them twice.
 */
#pragma once

#include "daemon/control/control.h"

struct replies;
struct reply;

int replies_create(struct replies **);
void replies_free(struct replies *);

/*
 * If the user's id is new, gives a reply for the caller to complete. Otherwise gives NULL and takes
 * over the path, to answer as the first request was or will be answered.
 */
int replies_claim(struct replies *, uid_t, const json_t *request, uint64_t bulk_hash,
                  struct return_path *, struct reply **);
void reply_complete(struct replies *, struct reply *, const char *answer);
