/* One trial of N1: a process that sends numbered datagrams at a rate, and one that takes them. */
#pragma once

#include "client/ctl/measure/crew.h"
#include "proto/packets/address.h"

#define HEADER_SIZE 8
#define SEED 11

struct trial {
    size_t payload_size;
    double rate; /* datagrams a second; 0: as fast as the sender can */
    uint64_t duration;
    bool checked;
    bool coalesced; /* the receiver lets the kernel hand it several datagrams as one message */

    word_t arrivals;
    union address address; /* the receiver's, once the two have met */
    uint64_t began_at, sent_at;
    word_t sent; /* stored when the sender is done */
    uint64_t received, received_at;
};

int send_job(struct worker *, void *trial);

/* A udp feed with default settings but for `coalesced`, and its reader. */
int feed_job(struct worker *, void *trial);
/* recv(), and a copy from pinned memory to the GPU, for each datagram. */
int copy_each_job(struct worker *, void *trial);
/* recvmmsg() into the same buffers over and over. */
int discard_job(struct worker *, void *trial);
