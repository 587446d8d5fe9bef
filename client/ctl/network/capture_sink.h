/* Where a capture's datagrams go: through the assembler, or one after the other into pages. */
#pragma once

#include "client/ctl/command.h"
#include "proto/packets/format.h"

struct capture_sink;

/* Starts a run. `format` is NULL for a feed that is not udp, and must outlive the sink. */
int capture_sink_open(struct invocation *, const struct packet_format *, struct capture_sink **);
/* Aborts a run that capture_sink_finish() has not ended. */
void capture_sink_free(struct capture_sink *);
DEFINE_AUTO(struct capture_sink, capture_sink_free)

int capture_sink_add(struct capture_sink *, const uint8_t *payload, size_t size);
/* Commits the rest, and says what did not reach a page. */
int capture_sink_flush(struct capture_sink *);
int capture_sink_finish(struct capture_sink *);
