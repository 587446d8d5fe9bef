/* Reads a transfer's list on the CPU, each entry once, and cuts it into checked pieces. */
#pragma once

#include "cuda/transfer/kernels.h"
#include "cuda/transfer/transfer.h"

struct cursor {
    const struct transfer *transfer;
    const char *list;           /* holds the entries from `list_start` on */
    uint64_t list_start;        /* not 0 for our own copy of a part of the list */
    uint64_t next, end;         /* entries; a copy is one */
    struct transfer_range rest; /* of the last entry read */
    uint64_t bad_entry;
    const uint64_t *order; /* if set, stands for `list`: row << ENTRY_BITS | entry - list_start */
};

/* Room for pieces, and after cursor_cut() what is in it. */
struct cut {
    struct piece *pieces;
    uint64_t most_pieces, most_bytes, longest;
    bool on_device; /* give the addresses that kernels use */
    uint64_t count, bytes, largest;
    uint64_t alignment; /* the bits of all addresses and sizes */
};

static inline bool has_rows(const struct transfer *transfer) {
    return transfer->kind == TRANSFER_GATHER || transfer->kind == TRANSFER_SCATTER;
}

static inline const struct region *table_of(const struct transfer *transfer) {
    return transfer->kind == TRANSFER_GATHER ? &transfer->from : &transfer->to;
}

static inline const struct region *dense_of(const struct transfer *transfer) {
    return transfer->kind == TRANSFER_GATHER ? &transfer->to : &transfer->from;
}

static inline uint64_t table_rows(const struct transfer *transfer) {
    return table_of(transfer)->size / transfer->row_size;
}

/* Covers the whole transfer, which must outlive it. */
struct cursor cursor_start(const struct transfer *);

static inline bool cursor_ended(const struct cursor *cursor) {
    return cursor->next == cursor->end && !cursor->rest.size;
}

/* The copy that brings a gather's remaining rows from `staging` to their place. */
static inline struct piece cursor_rows_piece(const struct cursor *cursor, const char *staging) {
    const struct transfer *gather = cursor->transfer;
    return (struct piece){gather->to.base + cursor->next * gather->row_size, staging,
                          (cursor->end - cursor->next) * gather->row_size};
}

/* Takes the next pieces, joining neighbours. There may be none, if entries were empty. */
int cursor_cut(struct cursor *, struct cut *);
/* Hands the next entries of a gather or a scatter to a new cursor, unread. */
struct cursor cursor_split(struct cursor *, uint64_t entries);

/*
 * The same for a batch: copies its next ranges to `room`, as many as fit the limits of `cut`, for
 * the new cursor to read there. Gives their bytes, or 0 and does nothing if one is over a SEGMENT.
 */
uint64_t cursor_split_ranges(struct cursor *, const struct cut *, struct transfer_range *room,
                             struct cursor *part);

/* These leave the sentence for a bad entry. */
int fail_index(uint64_t entry, int64_t index, uint64_t rows);
int check_range(const struct transfer *, uint64_t entry, const struct transfer_range *);

/* The CPU's one reading of an index. `rows` is table_rows(), which takes a division. */
static inline int cursor_read_row(struct cursor *cursor, uint64_t entry, uint64_t rows,
                                  uint64_t *row) {
    int64_t index =
        index_at(cursor->list, cursor->transfer->index_size, entry - cursor->list_start);

    *row = (uint64_t)index;
    if (*row < rows)
        return 0;
    cursor->bad_entry = entry;
    return fail_index(entry, index, rows);
}
