/*
 * What verify, record and dump share: windows that are large on a fast feed and prompt on a slow
 * one, with a page table that stays true even if the ring is overwritten.
 */
#pragma once

#include "client/ctl/feed/commands.h"
#include "client/lib/connection.h"
#include "client/lib/feed/reader.h"

struct reading {
    gpustage_reader *reader;
    struct gpustage_feed_info info;
    struct device *device;
    struct stream *stream;
    uint32_t window_pages; /* the most in a window */
    bool wants_leftovers;  /* the end of a run counts even if none of its pages is left to read */
};

/* A window, and what we have copied of it. */
struct taken {
    struct gpustage_window window;
    uint64_t first_sequence; /* that the reader expected next: earlier than a gap before it */
    uint64_t end_sequence;   /* the one after it, and after the pages lost at its run's end */
    uint64_t missed_earlier; /* pages of earlier runs that were overwritten since the last window */
    uint32_t pages;          /* those that can be trusted: all, or none if it was overwritten */
    struct gpustage_page *table;
    char *data; /* on the host, for reading_fetch() */
};

/* The feed is the first operand, and the reader's name is --reader. */
int reading_open(struct invocation *, unsigned flags, uint64_t window_size, struct reading **);
void reading_free(struct reading *);
DEFINE_AUTO(struct reading, reading_free)

/*
 * Gets up to `most` pages and copies their entries to `taken->table`. Returns 1, or 0 if no window
 * came in a slice of time; without `wait`, at once.
 */
int reading_take(struct reading *, uint64_t most, bool wait, struct taken *);
/* Copies the pages to `taken->data`. */
int reading_fetch(struct reading *, struct taken *);
/* Returns 1, or 0 if the window had been overwritten. */
int reading_release(struct reading *, const struct gpustage_window *, uint32_t pages);
