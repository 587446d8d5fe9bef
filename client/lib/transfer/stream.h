/* Transfers that run in the caller's process, on its stream. */
#pragma once

struct on_stream;

/* Waits for what is still queued. */
void on_stream_free(struct on_stream *);
