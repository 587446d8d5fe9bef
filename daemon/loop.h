/* The libevent loop's helpers: listening sockets, and jobs that are too slow to run on it. */
#pragma once

#include <event2/event.h>
#include <sys/socket.h>

#include "proto/base.h"

struct server;
struct listener;

/* Takes over `fd`, which does not block. */
typedef void accept_fn(struct server *, int fd, const struct ucred *peer);

/* Listens on a socket in the runtime directory, open to the daemon's user and group. */
int listener_create(struct server *, const char *name, int type, accept_fn *, struct listener **);
void listener_free(struct listener *);

/*
 * Runs `work` on a thread of its own, then `done` on the loop with its result and its error
 * sentence. `done` may be NULL. The daemon finishes its jobs before it stops.
 */
int job_start(struct server *, int (*work)(void *context), void (*done)(void *context, int result),
              void *context);
