/* Frames of any content give datagrams that lie within what was captured, or none. */
#include <pcap/dlt.h>
#include <string.h>

#include "client/ctl/network/fragments.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void take_frame(struct fragments *fragments, int link, const uint8_t *data, size_t size) {
    static volatile uint8_t touched;
    /* A copy of its own, so that the sanitizer sees a read past its end. */
    AUTO_FREE uint8_t *frame = memcpy(malloc(size), data, size);
    struct udp_datagram datagram;
    struct piece piece;

    if (frame_parse(link, frame, size, &piece) != FRAME_UDP ||
        (!piece_is_whole(&piece) && fragments_add(fragments, &piece) <= 0) ||
        frame_datagram(&piece, &datagram) != FRAME_UDP)
        return;
    if (datagram.captured > datagram.size)
        abort();
    if (datagram.captured)
        touched ^= datagram.payload[datagram.captured - 1];
}

/* The input is a link type, and then frames that each start with their size. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const int links[] = {DLT_RAW, DLT_EN10MB, DLT_LINUX_SLL, DLT_LINUX_SLL2, DLT_NULL};
    AUTO(fragments_free) struct fragments *fragments = NULL;

    if (fragments_create(&fragments) < 0)
        return 0;
    for (size_t at = 2; at < size; at += 1 + data[at - 1])
        take_frame(fragments, links[data[0] % COUNT_OF(links)], data + at,
                   MIN(data[at - 1], size - at));
    return 0;
}
