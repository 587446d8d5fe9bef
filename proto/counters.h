/* The counters that a feed's source keeps. This table names them in status, JSON and metrics. */
#pragma once

/* X(IDENTIFIER, name, meaning). Append only: the order is part of the feed's layout. */
#define SOURCE_COUNTERS(X)                                                                         \
    X(PAGES_LOST_OVERRUN, pages_lost_overrun, "Pages lost because no slot was free")               \
    X(PAGES_LOST_RING_FULL, pages_lost_ring_full, "Pages lost while a reader held the ring")       \
    X(PAGES_LOST_SOURCE, pages_lost_source, "Pages that the source lost before they had a slot")   \
    X(PAGES_INCOMPLETE, pages_incomplete, "Pages published with zeros for missing packets")        \
    X(PACKETS_RECEIVED, packets_received, "Datagrams that the feed took in")                       \
    X(PACKETS_PLACED, packets_placed, "Packets put in a page")                                     \
    X(PACKETS_MISSING, packets_missing, "Places in published pages that no packet came for")       \
    X(PACKETS_LATE, packets_late, "Packets that came after their page was published")              \
    X(PACKETS_DUPLICATE, packets_duplicate, "Packets that came more than once")                    \
    X(PACKETS_STRAY, packets_stray, "Packets whose number does not fit the stream")                \
    X(PACKETS_WRONG_SIZE, packets_wrong_size, "Datagrams of the wrong size")                       \
    X(PACKETS_NO_SLOT, packets_no_slot, "Packets of the pages that were lost for want of a slot")  \
    X(PACKETS_DROPPED_KERNEL, packets_dropped_kernel, "Datagrams that the kernel dropped")         \
    X(PACKETS_REFUSED, packets_refused, "Datagrams that came while the feed could take none")      \
    X(SEQUENCE_JUMPS, sequence_jumps, "Runs started because the packets' numbers jumped")          \
    X(SOURCE_ERRORS, source_errors, "Errors after which the source had to start again")            \
    X(PAGES_MISSING, pages_missing, "Pages that never arrived, published as flagged zeros")        \
    X(PAGES_DAMAGED, pages_damaged, "Pages flagged because a device may have lapped their slot")   \
    X(WRITES_STRAY, writes_stray, "RDMA writes that named no slot or were longer than a page")

enum source_counter {
#define X(identifier, name, meaning) COUNTER_##identifier,
    SOURCE_COUNTERS(X)
#undef X
    SOURCE_COUNTER_COUNT
};

/* Room in the layout, so that a new counter needs no new version of it. */
#define SOURCE_COUNTERS_MAX 32
