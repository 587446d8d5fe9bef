/* Lines of text that several commands show alike. Escape them before you show them. */
#pragma once

#include "client/ctl/watch/figures.h"

struct row {
    char text[192];
};

#define CLIENT_HEADING "     PID    UID    HOST     GPU TRANSFERS   MOVED ERRORS CLIENT"
struct row client_row(const json_t *client);

#define TRANSFER_HEADING                                                                           \
    "WAY    ROUTE  DIRECTION TRANSFERS   MOVED ERRORS      P50    P99.9      MAX"
struct row transfer_row(const json_t *transfers);

/* A count in at most six columns: 123456, or 1.23M. */
struct short_text brief_count(double count);
#define BRIEF_COUNT(count) (brief_count(count).text)

/* How many bytes of `text` go on a line of `width`, breaking between words where it can. */
size_t wrap_length(const char *text, size_t width);
