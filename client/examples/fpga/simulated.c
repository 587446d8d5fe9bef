/*
 * A board played by a thread. Word i of its page n is the 64-bit number n * 2^32 + i.
 *
 * On `host` it writes through a mapping of the dma-buf, as a driver would attach to it. A real
 * GPU's dma-buf cannot be mapped, so there a copy engine writes to the slot's address.
 */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

#define SECOND 1000000000

struct entry {
    void *address;
    char *mapping; /* or NULL */
    size_t offset;
    struct board_page page;
};

struct board {
    gpustage *connection;
    size_t page_size;
    uint64_t pages, period_ns;
    uint64_t *words;
    int interrupt;
    struct entry table[BOARD_ENTRIES];
    unsigned entries;

    pthread_t thread;
    bool running;
    atomic_bool stopping;
    _Atomic uint64_t given, filled;
    uint64_t collected, dropped;
    atomic_int outcome; /* 0 while it runs */
};

int board_open(gpustage *connection, size_t page_size, uint64_t pages, uint64_t period_ns,
               struct board **out) {
    struct board *board = *out = malloc(sizeof *board);
    if (!board)
        return -ENOMEM;
    *board = (struct board){connection, page_size, pages, period_ns, malloc(page_size + 8)};
    board->interrupt = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (board->interrupt < 0)
        return -errno;
    return board->words ? 0 : -ENOMEM;
}

void board_close(struct board *board) {
    if (!board)
        return;
    for (struct entry *entry = board->table; entry < board->table + board->entries; entry++)
        if (entry->mapping)
            munmap(entry->mapping, entry->offset + board->page_size);
    if (board->interrupt >= 0)
        close(board->interrupt);
    free(board->words);
    free(board);
}

int board_map(struct board *board, const struct board_entry *given) {
    char *mapping = NULL;

    if (board->entries == BOARD_ENTRIES)
        return -ENOSPC;
    if (given->dma_buf >= 0 && strcmp(gpustage_gpu_id(board->connection), "host") == 0)
        mapping = mmap(NULL, given->offset + board->page_size, PROT_READ | PROT_WRITE, MAP_SHARED,
                       given->dma_buf, 0);
    if (mapping == MAP_FAILED)
        return -errno;
    board->table[board->entries++] = (struct entry){given->address, mapping, given->offset};
    return 0;
}

static int write_page(struct board *board, uint64_t number) {
    struct entry *entry = &board->table[board->filled % board->entries];

    for (size_t i = 0; i * 8 < board->page_size; i++)
        board->words[i] = (number << 32) + i;
    if (entry->mapping)
        memcpy(entry->mapping + entry->offset, board->words, board->page_size);
    else if (gpustage_memcpy(board->connection, entry->address, board->words, board->page_size))
        return -EIO;
    entry->page = (struct board_page){board->page_size, board->dropped};
    board->dropped = 0;
    board->filled++;
    return eventfd_write(board->interrupt, 1);
}

static void *run(void *argument) {
    struct board *board = argument;
    struct timespec period = {(time_t)(board->period_ns / SECOND), board->period_ns % SECOND};
    int r = 0;

    for (uint64_t number = 0; number < board->pages && r == 0 && !board->stopping; number++) {
        if (board->period_ns)
            nanosleep(&period, NULL);
        if (board->filled < board->given)
            r = write_page(board, number);
        else
            board->dropped++;
    }
    board->outcome = r < 0 ? -EIO : -ENODATA;
    eventfd_write(board->interrupt, 1);
    return NULL;
}

int board_start(struct board *board) {
    int r = pthread_create(&board->thread, NULL, run, board);
    board->running = r == 0;
    return -r;
}

void board_stop(struct board *board) {
    board->stopping = true;
    if (board->running)
        pthread_join(board->thread, NULL);
    board->running = false;
}

void board_give(struct board *board) {
    board->given++;
}

int board_collect(struct board *board, struct board_page *page) {
    eventfd_t count;

    eventfd_read(board->interrupt, &count);
    /* Read first: once it is set, `filled` is final. */
    int outcome = board->outcome;
    if (board->collected == board->filled)
        return outcome;
    *page = board->table[board->collected++ % board->entries].page;
    return 1;
}

uint64_t board_dropped_at_end(struct board *board) {
    return board->dropped;
}

int board_fd(const struct board *board) {
    return board->interrupt;
}
