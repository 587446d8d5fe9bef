/* The daemon's log: to the journal under systemd, else to standard error. */
#pragma once

#include <syslog.h>

#include "proto/base.h"

/* One line, escaped. `feed` names the feed that it is about, or is NULL. */
void log_line(int priority, const char *feed, const char *format, ...) PRINTF_LIKE(3);
