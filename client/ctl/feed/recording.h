/*
 * The files that record and dump write: one for each run or split, and a log of gaps beside the
 * first. Pages that are known to be missing become zeros, so later bytes keep their offsets.
 */
#pragma once

#include "client/ctl/feed/reading.h"

struct recording_options {
    uint64_t split; /* payload bytes in a file, or 0 */
    uint64_t limit; /* payload bytes in all */
};

/* What there is to say at the end. */
struct recording_totals {
    uint64_t bytes, files;
    uint64_t runs; /* that have ended */
    uint64_t pages_missing, pages_flagged, runs_aborted;
};

struct recording;

/* Makes the first file, the second operand, at once. It is removed again if no run comes. */
int recording_create(const struct invocation *, const struct recording_options *,
                     struct recording **);
void recording_free(struct recording *);
DEFINE_AUTO(struct recording, recording_free)

/* Whether a further run could be told from the one before: not .dada in a pipe. */
bool recording_takes_runs(const struct recording *);
/* Ends the open run if this window is of a later one, which means that its end was overwritten. */
int recording_turn_to(struct recording *, const struct taken *);
/* Writes a window that was fetched. Returns how many of its pages are dealt with in full. */
int recording_write(struct recording *, const struct taken *, uint64_t page_size);
/* Waits until all that was written is on disk. Another thread may write meanwhile. */
int recording_sync(struct recording *);
/* Completes the open file, and gets it onto the disk. */
int recording_finish(struct recording *);

const struct recording_totals *recording_totals(const struct recording *);
/* Tells what was written and what is missing. */
void recording_report(const struct recording *, const char *verb, const char *amount);
