/* Replaying the UDP payloads of a pcap or pcapng file. */
#pragma once

#include "client/ctl/command.h"

#define CAPTURE_MAGIC_SIZE 4

struct capture_file {
    const char *name;
    int fd;
    const void *head; /* the bytes that were already read from `fd` */
    size_t head_size;
    unsigned port; /* 0: the feed's own ports, or the capture's only one */
};

/* Whether a file that starts with these bytes is a capture. */
bool capture_recognize(const void *head, size_t size);

/*
 * Replays into the feed that the first operand names, and prints what it did. A udp feed gets the
 * datagrams as if from its sockets, and any other gets their payloads one after the other.
 */
int capture_replay(struct invocation *, const struct capture_file *);
