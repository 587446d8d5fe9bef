/* Finding the UDP datagram, or a fragment of one, in a captured frame. */
#pragma once

#include "proto/base.h"

/* What the fragments of one datagram have in common. It has no padding, so memcmp() compares. */
struct fragment_key {
    uint8_t from[16], to[16]; /* an IPv4 address fills the first four */
    uint32_t id;
};

/* The part of an IP packet that follows its headers. */
struct piece {
    struct fragment_key key;
    const uint8_t *bytes;
    size_t size;     /* as it was sent */
    size_t captured; /* as much of that as `bytes` has */
    size_t offset;   /* within the whole, for a fragment */
    bool more;       /* further fragments follow */
};

struct udp_datagram {
    uint16_t port; /* that it was sent to */
    const uint8_t *payload;
    size_t size, captured;
};

enum frame_kind {
    FRAME_OTHER,
    FRAME_CUT, /* it ends before its headers say what it is */
    FRAME_UDP,
};

/* `link` is one of libpcap's DLT_ values. */
bool frame_link_known(int link);
enum frame_kind frame_parse(int link, const uint8_t *frame, size_t captured, struct piece *);
/* Reads the UDP header of a piece that is whole. */
enum frame_kind frame_datagram(const struct piece *, struct udp_datagram *);

static inline bool piece_is_whole(const struct piece *piece) {
    return !piece->offset && !piece->more;
}
