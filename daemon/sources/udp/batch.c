#include "daemon/sources/udp/batch.h"

#include <string.h>

#include "proto/error.h"

/* A miss costs a copy more than not aiming, and interleaved senders miss all the time. */
#define HOLDOFF_BATCHES 32
/* Sockets take turns, which reorders a stream. A round must fit well within the open pages. */
#define ROUND_MAX 256

static uint8_t *bytes_of(const struct batch *batch, size_t index) {
    return batch->bytes + index * round_up(datagram_size(batch->format), CACHE_LINE);
}

int batch_init(struct batch *batch, const struct packet_format *format, size_t sockets) {
    batch->format = format;
    batch->limit = MIN(ROUND_MAX / sockets, BATCH_MAX);
    batch->used = BATCH_MAX;
    batch->bytes =
        aligned_alloc(CACHE_LINE, BATCH_MAX * round_up(datagram_size(format), CACHE_LINE));
    return batch->bytes ? 0 : fail_memory();
}

void batch_clear(struct batch *batch) {
    free(TAKE(batch->bytes));
}

static void prepare(struct batch *batch, const struct assembler *assembler) {
    const struct packet_format *format = batch->format;

    for (size_t i = 0; i < batch->used; i++)
        batch->messages[i].msg_hdr = (struct msghdr){
            .msg_name = &batch->senders[i],
            .msg_namelen = sizeof batch->senders[i],
            .msg_iov = batch->pieces[i],
            .msg_iovlen = 2,
            .msg_control = batch->controls[i],
            .msg_controllen = sizeof batch->controls[i],
        };
    batch->aimed =
        assembler && !batch->holdoff ? assembler_aim(assembler, batch->places, batch->limit) : 0;
    for (size_t i = 0; i < batch->limit; i++) {
        char *bytes = (char *)bytes_of(batch, i);
        batch->pieces[i][0] = (struct iovec){bytes, format->header_size};
        batch->pieces[i][1] =
            (struct iovec){i < batch->aimed ? batch->places[i] : bytes + format->header_size,
                           format->payload_size};
    }
}

size_t batch_receive(struct batch *batch, int fd, const struct assembler *assembler) {
    prepare(batch, assembler);
    /* With MSG_TRUNC a datagram that is too long shows its true size. */
    int count =
        recvmmsg(fd, batch->messages, (unsigned)batch->limit, MSG_DONTWAIT | MSG_TRUNC, NULL);
    batch->used = batch->count = count > 0 ? (size_t)count : 0;
    batch->aimed = MIN(batch->aimed, batch->count);
    if (batch->holdoff && batch->count)
        batch->holdoff--;
    return batch->count;
}

void batch_drops(struct batch *batch, size_t index, uint32_t *drops) {
    const struct cmsghdr *control = CMSG_FIRSTHDR(&batch->messages[index].msg_hdr);

    if (control && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SO_RXQ_OVFL)
        memcpy(drops, CMSG_DATA(control), sizeof *drops);
}

void batch_recall(struct batch *batch, size_t index) {
    const struct packet_format *format = batch->format;

    if (index >= batch->aimed)
        return;
    for (size_t i = index; i < batch->aimed; i++)
        memcpy(bytes_of(batch, i) + format->header_size, batch->places[i], format->payload_size);
    batch->aimed = index;
    batch->holdoff = HOLDOFF_BATCHES;
}

struct datagram batch_datagram(struct batch *batch, size_t index,
                               const struct assembler *assembler) {
    const struct packet_format *format = batch->format;
    uint8_t *bytes = bytes_of(batch, index);
    struct datagram datagram = {.bytes = bytes, .size = batch->messages[index].msg_len};

    if (index >= batch->aimed)
        return datagram;
    /* The formula may read beyond the header. */
    memcpy(bytes + format->header_size, batch->places[index],
           excess(format->sequence.extent, format->header_size));
    if (assembler_expects(assembler, &datagram))
        datagram.aimed = (const uint8_t *)batch->places[index];
    else
        batch_recall(batch, index);
    return datagram;
}
