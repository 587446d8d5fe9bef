/*
 * The datagrams of one recvmmsg(). While packets come in order, each payload is aimed at its place
 * in a slot, so that the kernel's copy is the only one.
 */
#pragma once

#include <sys/socket.h>

#include "proto/packets/address.h"
#include "proto/packets/assembler.h"

#define BATCH_MAX 64

struct batch {
    const struct packet_format *format;
    uint8_t *bytes;   /* room for each datagram whole */
    size_t limit;     /* of one call */
    size_t used;      /* the messages that the last call may have changed */
    size_t count;     /* those received */
    size_t aimed;     /* those before this one have their payloads in `places` */
    unsigned holdoff; /* batches to go before aiming is tried again */
    char *places[BATCH_MAX];
    struct mmsghdr messages[BATCH_MAX];
    struct iovec pieces[BATCH_MAX][2];
    union address senders[BATCH_MAX];
    alignas(struct cmsghdr) char controls[BATCH_MAX][CMSG_SPACE(sizeof(uint32_t))];
};

int batch_init(struct batch *, const struct packet_format *, size_t sockets);
void batch_clear(struct batch *);

/* Receives what waits at a socket, and returns `count`. The assembler may be NULL. */
size_t batch_receive(struct batch *, int fd, const struct assembler *);
/* Sets the socket's count of drops to what it was when a datagram came, if it was not 0. */
void batch_drops(struct batch *, size_t index, uint32_t *drops);
/* Moves the payloads from `index` on out of the slots. */
void batch_recall(struct batch *, size_t index);
/* The next datagram for the assembler, without its sender. */
struct datagram batch_datagram(struct batch *, size_t index, const struct assembler *);
