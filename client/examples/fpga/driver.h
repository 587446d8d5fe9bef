/*
 * What fpga.c needs of a board. With real hardware each call is an ioctl or a register access;
 * simulated.c has a thread play the board. Calls that can fail return a negative errno.
 */
#pragma once

#include <gpustage.h>
#include <stdbool.h>

/* The board's page table. It goes round the entries in use, and drops a page if the next is full.
 */
#define BOARD_ENTRIES 10

struct board;

/* Where a page goes, in the two forms that drivers ask for. */
struct board_entry {
    void *address; /* a device pointer, or with host slots a host address */
    int dma_buf;   /* -1 if there is none. The driver keeps its own reference. */
    size_t offset; /* into the dma-buf */
};

struct board_page {
    size_t length;
    uint64_t dropped_before; /* the pages since the last one that found no free entry */
};

/* It will make `pages` pages, one every `period_ns`. Only the simulation needs the connection. */
int board_open(gpustage *, size_t page_size, uint64_t pages, uint64_t period_ns, struct board **);
/* It must be stopped, or never have started. */
void board_close(struct board *);

/* Appends to the page table, and pins that memory. */
int board_map(struct board *, const struct board_entry *);
int board_start(struct board *);
/* Returns once no DMA is under way. The pages that are complete can still be collected. */
void board_stop(struct board *);

/* Lets the board fill its next entry. */
void board_give(struct board *);
/* Returns 1 with the oldest full page, 0 if there is none yet, or -ENODATA if no more will come. */
int board_collect(struct board *, struct board_page *);
/* After -ENODATA: the pages that were dropped after the last one. */
uint64_t board_dropped_at_end(struct board *);
/* The board's interrupt: readable when board_collect() is worth calling again. */
int board_fd(const struct board *);
