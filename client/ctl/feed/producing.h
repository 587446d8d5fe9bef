/* What generate and replay share: a producer of one run, whose waits an interrupt ends. */
#pragma once

#include "client/ctl/feed/commands.h"
#include "client/ctl/progress.h"
#include "client/lib/connection.h"

struct producing {
    gpustage_producer *producer;
    struct gpustage_feed_info info;
    struct device *device; /* NULL if the slots are in host memory */
    struct stream *stream;
    uint32_t span_pages; /* the most to fill at once, so that the drain works meanwhile */
    uint64_t bytes;      /* offered so far */
    bool started;
    struct progress_line line;
};

/* The feed is the first operand. */
int producing_open(struct invocation *, unsigned flags, struct producing **);
/* Aborts a run that producing_finish() has not ended. */
void producing_free(struct producing *);
DEFINE_AUTO(struct producing, producing_free)

/* `header` is an object of strings, or NULL. `total` is the bytes to come, or 0 if unknown. */
int producing_start(struct producing *, const json_t *header, uint64_t total);
/* Waits for a span that takes some or all of `size` bytes. */
int producing_acquire(struct producing *, uint64_t size, struct gpustage_span *);
/* Copies host bytes into a span, on `stream` if it is on the GPU. */
int producing_copy(struct producing *, const struct gpustage_span *, const char *from, size_t size);
/* Waits for the work on `stream`, and commits. */
int producing_commit(struct producing *, const struct gpustage_span *, uint64_t size);
/* All of that for bytes in host memory: whole pages, then perhaps a short one. */
int producing_send(struct producing *, const char *bytes, size_t size);
int producing_finish(struct producing *);

/* Fails once the user has interrupted us. */
int producing_check(struct producing *);
