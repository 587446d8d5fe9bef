/* Reads a status for what is wrong, and who is at fault. */
#pragma once

#include "client/ctl/watch/figures.h"

/* How long a loss counts as a problem, unless the user says otherwise. */
#define HEALTH_RECENT_SECONDS 300

/* Gives a list of sentences, which is empty if all is well. They are safe to show. */
int health_problems(const json_t *status, uint64_t recent_seconds, json_t **problems);

struct process_text {
    char text[96];
};
/* "verify, pid 12" for the process in a field, or "no process". Escape it before you show it. */
struct process_text process_text(const json_t *status, const json_t *object, const char *key);
#define PROCESS_TEXT(status, object, key) (process_text(status, object, key).text)

bool reader_holds_ring(const json_t *feed, const json_t *reader);

/* The share of the ring that so many pages take, from 0 to 1. */
static inline double ring_share(const json_t *feed, double pages) {
    return MIN(pages / MAX(number_of(feed, "ring_pages"), 1), 1);
}
