/* For the feed tests: pages whose every byte follows from their sequence number. */
#pragma once

#include "client/lib/connection.h"
#include "tests/support/support.h"

/* A daemon's feed "f", with a producer on it. */
struct rig {
    gpustage *connection;
    gpustage_producer *producer;
    struct gpustage_feed_info info;
    uint64_t sequence; /* of the next page */
};

/* `settings` is the inside of a JSON object. */
void rig_open(struct rig *, void **state, const char *settings, unsigned producer_flags);
/* Closes the producer and removes the feed. */
void rig_close(struct rig *);

void page_fill(uint8_t *page, size_t size, uint64_t sequence);
/* Fills all of a span, beyond `size` too, and commits `size` bytes. */
void rig_commit(struct rig *, const struct gpustage_span *, size_t size);
/* Commits whole pages. */
void rig_produce(struct rig *, unsigned pages);
/* Waits until all that was committed is published. */
void rig_settle(const struct rig *);

/* Checks every byte of a window against its page table, and that short pages end in zeros. */
void window_check(const struct rig *, const struct gpustage_window *);
/* Acquires, checks and releases pages, which must start at `sequence`. Returns the flags. */
uint32_t rig_consume(const struct rig *, gpustage_reader *, unsigned pages, uint64_t sequence);

/* Queues work that keeps a stream busy for some tens of milliseconds at least. */
struct delay {
    struct device *device;
    struct stream *stream;
    struct memory *from, *to;
};
void delay_open(struct delay *, gpustage *);
void delay_queue(const struct delay *);
void delay_close(struct delay *);
