/*
 * Connects an FPGA that writes by GPUDirect to a feed. docs/devices.md walks through it.
 *
 *     fpga FEED PAGES [MICROSECONDS_PER_PAGE]
 *
 * No payload passes through this program. It tells the board where the slots are, and then turns
 * "the slot is free" into the board's signal, and the board's "the page is full" into a commit.
 */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

struct adapter {
    gpustage *connection;
    gpustage_producer *producer;
    struct gpustage_feed_info feed;
    struct board *board;
    struct gpustage_span spans[BOARD_ENTRIES]; /* the slots that the board has */
    uint64_t given, committed, dropped;
};

static volatile sig_atomic_t interrupted;

static void on_interrupt(int number) {
    interrupted = 1;
}

/* Both pass a result on, having said why if it is a failure. */
static int from_library(int result) {
    if (result < 0)
        fprintf(stderr, "fpga: %s\n", gpustage_error());
    return result;
}

static int from_board(int result) {
    if (result < 0)
        fprintf(stderr, "fpga: the board failed: %s\n", strerror(-result));
    return result;
}

/* Hands the board every slot that is free, waiting up to `timeout_ms` for each. */
static int give_slots(struct adapter *adapter, int timeout_ms) {
    while (adapter->given - adapter->committed < adapter->feed.slots) {
        struct gpustage_span *span = &adapter->spans[adapter->given % BOARD_ENTRIES];
        int r = gpustage_producer_acquire(adapter->producer, 1, timeout_ms, span);
        if (r == -ETIMEDOUT || r == -EINTR)
            return 0;
        if (r < 0)
            return from_library(r);
        adapter->given++;
        board_give(adapter->board);
    }
    return 0;
}

/* The board starts at its first entry, and a feed that was used before at any of its slots. */
static int fill_page_table(struct adapter *adapter, uint32_t first_slot) {
    const struct gpustage_feed_info *feed = &adapter->feed;
    void *base;
    size_t size;

    int r = from_library(gpustage_producer_slots(adapter->producer, &base, &size));
    /* Host slots have no dma-buf, nor do all GPUs and kernels. The address then has to do. */
    int dma_buf = gpustage_producer_dma_buf(adapter->producer);
    for (uint64_t i = 0; i < feed->slots && r == 0; i++) {
        size_t offset = (first_slot + i) % feed->slots * feed->slot_stride + feed->slot_offset;
        struct board_entry entry = {(char *)base + offset, dma_buf < 0 ? -1 : dma_buf, offset};
        r = from_board(board_map(adapter->board, &entry));
    }
    if (dma_buf >= 0)
        close(dma_buf);
    return r;
}

static int lose(struct adapter *adapter, uint64_t pages) {
    adapter->dropped += pages;
    return from_library(gpustage_producer_lose(adapter->producer, pages, GPUSTAGE_LOST_NO_SLOT));
}

/* Commits the pages that are full. Returns 1 once the board has made its last. */
static int commit_pages(struct adapter *adapter) {
    struct board_page page;
    int r;

    while ((r = board_collect(adapter->board, &page)) > 0) {
        const struct gpustage_span *span = &adapter->spans[adapter->committed++ % BOARD_ENTRIES];
        if (page.dropped_before && lose(adapter, page.dropped_before) < 0)
            return -1;
        /* The board wrote the page, so there is no GPU work to wait for. */
        r = gpustage_producer_commit(adapter->producer, span, page.length, NULL,
                                     GPUSTAGE_NO_GPU_WORK);
        if (r < 0)
            return from_library(r);
    }
    if (r != -ENODATA)
        return from_board(r);
    return lose(adapter, board_dropped_at_end(adapter->board)) < 0 ? -1 : 1;
}

static int relay_signals(struct adapter *adapter) {
    for (;;) {
        int r = commit_pages(adapter);
        if (r == 0)
            r = give_slots(adapter, 0);
        if (r != 0)
            return r;

        bool wants_slot = adapter->given - adapter->committed < adapter->feed.slots;
        struct pollfd events[] = {
            {.fd = board_fd(adapter->board), .events = POLLIN},
            {.fd = wants_slot ? gpustage_producer_fd(adapter->producer) : -1, .events = POLLIN},
        };
        if (interrupted)
            board_stop(adapter->board);
        else
            poll(events, 2, 100);
    }
}

static int acquire(struct adapter *adapter, const char *feed, uint64_t pages, uint64_t period_ns) {
    const struct gpustage_key header[] = {{"INSTRUMENT", "simulated FPGA"}};

    if (from_library(gpustage_connect(NULL, &adapter->connection)) < 0 ||
        from_library(gpustage_producer_open(adapter->connection, feed, GPUSTAGE_CANNOT_WAIT,
                                            &adapter->producer)) < 0)
        return -1;
    gpustage_producer_info(adapter->producer, &adapter->feed);
    if (adapter->feed.slots < 1 || adapter->feed.slots > BOARD_ENTRIES) {
        fprintf(stderr, "fpga: feed %s has %" PRIu64 " slots, and the board takes 1 to %d\n", feed,
                adapter->feed.slots, BOARD_ENTRIES);
        return -1;
    }
    if (from_board(board_open(adapter->connection, adapter->feed.page_size, pages, period_ns,
                              &adapter->board)) < 0 ||
        give_slots(adapter, GPUSTAGE_FOREVER) < 0 || interrupted ||
        fill_page_table(adapter, adapter->spans[0].slot) < 0 ||
        from_library(gpustage_producer_start_run(adapter->producer, header, 1, 1000)) < 0 ||
        from_board(board_start(adapter->board)) < 0)
        return -1;

    int r = relay_signals(adapter);
    /* On every path the board stops first: once the producer is closed, its slots may be freed. */
    board_stop(adapter->board);
    if (r < 0)
        gpustage_producer_stop_run(adapter->producer, 1, 0);
    return r;
}

static bool read_number(const char *text, uint64_t *number) {
    *number = strtoull(text, NULL, 10);
    return *text && !text[strspn(text, "0123456789")];
}

int main(int argc, char **argv) {
    struct sigaction action = {.sa_handler = on_interrupt};
    struct adapter adapter = {0};
    uint64_t pages;
    uint64_t period_us = 100;

    if (argc < 3 || argc > 4 || !read_number(argv[2], &pages) ||
        (argc == 4 && !read_number(argv[3], &period_us))) {
        fputs("Usage: fpga FEED PAGES [MICROSECONDS_PER_PAGE]\n", stderr);
        return 2;
    }
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);

    bool failed = acquire(&adapter, argv[1], pages, period_us * 1000) < 0;
    board_close(adapter.board);
    failed |= from_library(gpustage_producer_close(adapter.producer)) < 0;
    gpustage_disconnect(adapter.connection);
    if (!failed)
        printf("%" PRIu64 " pages committed, %" PRIu64 " dropped\n", adapter.committed,
               adapter.dropped);
    return failed;
}
