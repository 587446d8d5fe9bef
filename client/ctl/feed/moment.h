/* Points in time as people type them. */
#pragma once

#include "proto/base.h"

/*
 * Reads "2031-05-17T09:30:00.25Z" (local time if it has no Z or offset), "@SECONDS" since 1970, or
 * a time before `now` such as "500ms", "10s", "5m" or "2h". Times are nanoseconds since 1970.
 */
int parse_moment(const char *text, uint64_t now, uint64_t *moment);
