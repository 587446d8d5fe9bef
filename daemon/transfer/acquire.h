/*
 * Creating, opening and closing buffers. A request for a buffer that another client still fills
 * waits on it, and is handled afresh when the buffer is published or gone. A repeated request
 * finds its handle there already, and gets the same answer.
 */
#pragma once

#include "daemon/transfer/queue.h"

int handle_buffer_create(struct request *);
int handle_buffer_open(struct request *);
int handle_buffer_close(struct request *);

/* Its filler is done: others may have it. */
void buffer_publish(struct buffer *);
/* Frees the name, and fails those who wait. */
void buffer_remove(struct buffer *);

/* Handles the waiting requests afresh. */
void waiters_retry(struct buffer *);
/* Fails the waiting requests for one of a client's handles, or with 0 for all. */
void waiters_forget(const struct queue *, uint64_t number);
/* The daemon stops. */
void waiters_dismiss(struct transfers *);
