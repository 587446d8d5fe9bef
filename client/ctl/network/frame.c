#include "client/ctl/network/frame.h"

#include <net/ethernet.h>
#include <netinet/in.h>
#include <pcap/dlt.h>
#include <string.h>

#define VLAN_TAG_SIZE 4
#define IPV4_HEADER_SIZE 20
#define IPV6_HEADER_SIZE 40
#define IPV6_OPTION_UNIT 8
#define UDP_HEADER_SIZE 8
#define NO_ETHERTYPE SIZE_MAX

static const struct link {
    int type;
    size_t header_size, ethertype_at;
} links[] = {
    {DLT_EN10MB, 14, 12},        {DLT_LINUX_SLL, 16, 14},     {DLT_LINUX_SLL2, 20, 0},
    {DLT_NULL, 4, NO_ETHERTYPE}, {DLT_LOOP, 4, NO_ETHERTYPE}, {DLT_RAW, 0, NO_ETHERTYPE},
    {DLT_IPV4, 0, NO_ETHERTYPE}, {DLT_IPV6, 0, NO_ETHERTYPE},
};

static const struct link *find_link(int type) {
    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (links[i].type == type)
            return &links[i];
    return NULL;
}

bool frame_link_known(int link) {
    return find_link(link);
}

static uint16_t read16(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

/* The packet's own length counts, since Ethernet pads short frames and may add a checksum. */
static enum frame_kind take_rest(const uint8_t *packet, size_t captured, size_t headers,
                                 size_t total, struct piece *piece) {
    if (total < headers)
        return FRAME_OTHER;
    if (captured < headers)
        return FRAME_CUT;
    piece->bytes = packet + headers;
    piece->size = total - headers;
    piece->captured = MIN(total, captured) - headers;
    return FRAME_UDP;
}

static enum frame_kind parse_ipv4(const uint8_t *packet, size_t captured, struct piece *piece) {
    size_t headers = 4 * (size_t)(packet[0] & 0xf);

    if (captured < IPV4_HEADER_SIZE)
        return FRAME_CUT;
    if (packet[9] != IPPROTO_UDP || headers < IPV4_HEADER_SIZE)
        return FRAME_OTHER;
    memcpy(piece->key.from, packet + 12, 4);
    memcpy(piece->key.to, packet + 16, 4);
    piece->key.id = read16(packet + 4);
    piece->offset = 8 * (size_t)(read16(packet + 6) & 0x1fff);
    piece->more = packet[6] & 0x20;
    return take_rest(packet, captured, headers, read16(packet + 2), piece);
}

static enum frame_kind parse_ipv6(const uint8_t *packet, size_t captured, struct piece *piece) {
    size_t headers = IPV6_HEADER_SIZE;

    if (captured < headers)
        return FRAME_CUT;
    memcpy(piece->key.from, packet + 8, 16);
    memcpy(piece->key.to, packet + 24, 16);
    for (uint8_t next = packet[6]; next != IPPROTO_UDP;) {
        if (next != IPPROTO_FRAGMENT && next != IPPROTO_HOPOPTS && next != IPPROTO_ROUTING &&
            next != IPPROTO_DSTOPTS)
            return FRAME_OTHER;
        if (captured < headers + IPV6_OPTION_UNIT)
            return FRAME_CUT;
        const uint8_t *option = packet + headers;
        if (next == IPPROTO_FRAGMENT) {
            if (option[0] != IPPROTO_UDP)
                return FRAME_OTHER;
            piece->offset = read16(option + 2) & ~7U;
            piece->more = option[3] & 1;
            memcpy(&piece->key.id, option + 4, sizeof piece->key.id);
        }
        headers += IPV6_OPTION_UNIT * (next == IPPROTO_FRAGMENT ? 1 : 1 + (size_t)option[1]);
        next = option[0];
    }
    return take_rest(packet, captured, headers, IPV6_HEADER_SIZE + (size_t)read16(packet + 4),
                     piece);
}

/* 802.1Q, 802.1ad, and the number that stacked tags had before that. */
static bool is_vlan(uint16_t ethertype) {
    return ethertype == ETHERTYPE_VLAN || ethertype == ETH_P_8021AD || ethertype == ETH_P_QINQ1;
}

enum frame_kind frame_parse(int link_type, const uint8_t *frame, size_t captured,
                            struct piece *piece) {
    const struct link *link = find_link(link_type);

    *piece = (struct piece){0};
    if (!link)
        return FRAME_OTHER;
    size_t at = link->header_size;
    if (captured <= at)
        return FRAME_CUT;
    if (link->ethertype_at != NO_ETHERTYPE) {
        uint16_t ethertype = read16(frame + link->ethertype_at);
        for (; is_vlan(ethertype); at += VLAN_TAG_SIZE) {
            if (captured <= at + VLAN_TAG_SIZE)
                return FRAME_CUT;
            ethertype = read16(frame + at + 2);
        }
        if (ethertype != ETHERTYPE_IP && ethertype != ETHERTYPE_IPV6)
            return FRAME_OTHER;
    }
    if (frame[at] >> 4 == 4)
        return parse_ipv4(frame + at, captured - at, piece);
    return frame[at] >> 4 == 6 ? parse_ipv6(frame + at, captured - at, piece) : FRAME_OTHER;
}

/* The checksum is not checked: a capture made at the sender has none yet, if the NIC adds it. */
enum frame_kind frame_datagram(const struct piece *piece, struct udp_datagram *datagram) {
    if (piece->captured < UDP_HEADER_SIZE)
        return piece->size < UDP_HEADER_SIZE ? FRAME_OTHER : FRAME_CUT;

    size_t length = read16(piece->bytes + 4);
    if (length < UDP_HEADER_SIZE || length > piece->size)
        return FRAME_OTHER;
    *datagram = (struct udp_datagram){
        .port = read16(piece->bytes + 2),
        .payload = piece->bytes + UDP_HEADER_SIZE,
        .size = length - UDP_HEADER_SIZE,
        .captured = MIN(length, piece->captured) - UDP_HEADER_SIZE,
    };
    return FRAME_UDP;
}
