/* The run table. The caller holds the feed's lock. */
#pragma once

#include "daemon/feed/feed.h"

/* One entry is kept back, for the last pages of a producer that has died. */
#define RUNS_USABLE (RUNS_MAX - 1)

/* A run's header as the table holds it. */
struct header {
    size_t size;
    char text[HEADER_MAX];
};

/* Takes a JSON object of strings, or NULL. It needs no lock. */
int header_pack(const json_t *object, struct header *);

/* NULL if none is open. */
struct run *runs_open(const struct feed *);
/* Retires old runs until fewer than `limit` are left. Returns false if they are still needed. */
bool runs_make_room(struct feed *, uint64_t limit);
/* Starts a run after the pages accepted so far. There must be room, and no open run. */
void runs_begin(struct feed *, const struct header *, uint64_t token);
void runs_end(struct feed *, bool aborted);
/* Adds the keys that an open run, which no reader has seen yet, does not have. */
int runs_extend_header(struct run *, const struct header *);

/* The first run in the table that has pages at or after `position`, or may get some. */
uint64_t runs_at(const struct feed *, uint64_t position);
/* The first page that the ring still has and whose run is still in the table. */
uint64_t runs_oldest_page(const struct feed *);
