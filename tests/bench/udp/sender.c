/* The sender hands the kernel many datagrams a call, or it would be slower than the receivers. */
#include <endian.h>
#include <netinet/udp.h>
#include <string.h>

#include "proto/error.h"
#include "proto/feed.h"
#include "tests/bench/udp/trial.h"

#define BURST_SIZE 65000
#define BURST_DATAGRAMS 64

static int send_burst(const struct trial *trial, int fd, char *burst, uint64_t first,
                      size_t count) {
    size_t size = HEADER_SIZE + trial->payload_size;

    for (size_t i = 0; i < count; i++) {
        uint64_t number = htole64(first + i);
        memcpy(burst + i * size, &number, sizeof number);
        if (trial->checked)
            pattern_fill_host(&(struct pattern_range){burst + i * size + HEADER_SIZE,
                                                      trial->payload_size,
                                                      (first + i) * trial->payload_size, SEED});
    }
    if (sendto(fd, burst, count * size, 0, &trial->address.any, address_size(&trial->address)) < 0)
        return fail_errno("cannot send");
    return 0;
}

int send_job(struct worker *worker, void *shared) {
    struct trial *trial = shared;
    int size = (int)(HEADER_SIZE + trial->payload_size);
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    AUTO_FREE char *burst = calloc(1, BURST_SIZE);
    uint64_t end = UINT64_MAX;
    uint64_t sent = 0;

    if (!burst)
        return fail_memory();
    if (fd < 0 || setsockopt(fd, SOL_UDP, UDP_SEGMENT, &size, sizeof size) < 0)
        return fail_errno("cannot make a socket that segments");
    worker_meet(&trial->arrivals, 2);

    trial->began_at = now_ns();
    while (sent < end) {
        uint64_t elapsed = now_ns() - trial->began_at;
        if (trial->rate > 0 && (double)sent * SECOND > trial->rate * (double)elapsed) {
            spin_turn(0);
            continue;
        }
        size_t count = MIN(MIN(BURST_SIZE / (uint64_t)size, BURST_DATAGRAMS), end - sent);
        TRY(send_burst(trial, fd, burst, sent, count));
        sent += count;
        /* The last page must be whole, or it would wait for a silence. */
        if (elapsed >= trial->duration)
            end = round_up(sent, PAGE_PACKETS_MAX);
    }
    trial->sent_at = now_ns();
    word_store(&trial->sent, sent);
    return 0;
}
