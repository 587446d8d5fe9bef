/* A buffer as this process holds it. Its memory is mapped when it is first needed. */
#pragma once

#include "client/lib/connection.h"

/* The rows of a frozen table that the daemon keeps on the GPU. They never change once they are set.
 */
struct hot_rows {
    uint64_t row_size, count;
    struct memory *on_gpu, *on_host; /* laid out by cuda/transfer; the second is read-only */
};

struct gpustage_buffer {
    gpustage *connection;
    uint64_t handle;
    char name[64];                    /* for messages; empty if it has none */
    struct gpustage_buffer_info info; /* `frozen` and `hot_rows` are in `state` instead */
    size_t mapped_size;
    struct memory *state_memory;
    const struct buffer_state *state;

    pthread_mutex_t lock; /* of what follows */
    int fd;               /* until it is mapped */
    struct memory *memory;
    struct hot_rows hot;
};

/*
 * Maps the buffer. With `for_device`, a host buffer is pinned too, so that `on_device` is set and
 * the copy engine can reach it. The memory lasts until the buffer is closed.
 */
int buffer_memory(gpustage_buffer *, bool for_device, const struct memory **);
/* Whether any process has frozen it by now. It costs one load. */
bool buffer_frozen(const gpustage_buffer *);
/* Maps the hot rows, or gives NULL if there are none yet. */
int buffer_hot_rows(gpustage_buffer *, const struct hot_rows **);

/*
 * Copies a caller's transfer to `checked`, and checks what both ways in have in common: the
 * struct's size, known operation, route and flags, buffers of this connection, regions that lie
 * within their buffers, and a destination that is not frozen. In the copy each region has its real
 * `size` and `on_gpu`, and one in the caller's memory has its offset added to `data`.
 */
int transfer_accept(const gpustage *, const struct gpustage_transfer *,
                    struct gpustage_transfer *checked);
