/* What a feed's settings say of its packets. The daemon and a replay read them alike. */
#pragma once

#include "proto/message.h"
#include "proto/packets/formula.h"

#define PACKET_KEYS "header-size", "payload-size", "sequence", "open-pages", "max-gap", "silence-ms"

/* The most that UDP carries, over IPv6. */
#define DATAGRAM_MAX 65527
/* The most packets that the open pages hold together. */
#define OPEN_PACKETS_MAX 32768

struct packet_format {
    uint64_t header_size, payload_size;
    uint64_t page_packets;
    struct formula sequence;
    uint64_t open_pages; /* 0: as the slots allow */
    uint64_t max_gap;    /* the most bytes to fill with zeros; UINT64_MAX: half the ring */
    uint64_t silence;    /* in ns */
};

/* `settings` is an object of strings. After a failure `*key` is the one to blame. */
int packet_format_read(const json_t *settings, struct packet_format *, const char **key);

static inline size_t datagram_size(const struct packet_format *format) {
    return format->header_size + format->payload_size;
}
