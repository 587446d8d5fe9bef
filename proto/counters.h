/* The counters that a feed's source keeps. This table names them in status, JSON and metrics. */
#pragma once

/* X(IDENTIFIER, name, meaning). Append only: the order is part of the feed's layout. */
#define SOURCE_COUNTERS(X)                                                                         \
    X(PAGES_LOST_OVERRUN, pages_lost_overrun, "Pages lost because no slot was free")               \
    X(PAGES_LOST_RING_FULL, pages_lost_ring_full, "Pages lost while a reader held the ring")       \
    X(PAGES_LOST_SOURCE, pages_lost_source, "Pages that the source lost before they had a slot")

enum source_counter {
#define X(identifier, name, meaning) COUNTER_##identifier,
    SOURCE_COUNTERS(X)
#undef X
    SOURCE_COUNTER_COUNT
};

/* Room in the layout, so that a new counter needs no new version of it. */
#define SOURCE_COUNTERS_MAX 32
