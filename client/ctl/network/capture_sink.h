/* Where a capture's datagrams go: through the assembler, or one after the other into pages. */
#pragma once

#include "client/lib/gpustage.h"
#include "proto/packets/format.h"

struct capture_sink;

/* Starts a run. `format` is NULL for a feed that is not udp, and must outlive the sink. */
int capture_sink_open(gpustage *, const char *feed, const struct packet_format *,
                      struct capture_sink **);
int capture_sink_add(struct capture_sink *, const uint8_t *payload, size_t size);
/* Commits the rest, and says what did not reach a page. */
int capture_sink_finish(struct capture_sink *);
/* Ends the run. Returns `result` with its sentence if that is an error, which aborts the run. */
int capture_sink_close(struct capture_sink *, int result);
