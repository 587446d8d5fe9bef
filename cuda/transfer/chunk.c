#include "cuda/transfer/chunk.h"

#include "cuda/transfer/pack.h"
#include "cuda/transfer/windows.h"

#define CHUNK_LEAST (64 * KIB)
/* Chunks shrink below this only so that each thread gets one. */
#define CHUNK_USUAL (256 * KIB)
/* Tiny rows cost by their number, so a short list is shared out too, in chunks of at least this. */
#define CHUNK_ROWS_LEAST 1024
/* The copies that a chunk may queue where each piece needs its own. */
#define CHUNK_COPIES 256
/* On the belt each thread gets this many, if they fit its lots. */
#define LOTS_EACH 4

bool chunks_suit_belt(const struct packing *packing) {
    enum transfer_kind kind = packing->cursor.transfer->kind;
    return packing->plan->direction == DIRECTION_UP &&
           (kind == TRANSFER_COPY || kind == TRANSFER_GATHER);
}

/* All are alike, so that they can share a copy. */
static uint64_t size_for_lot(const struct packing *packing, uint64_t threads) {
    uint64_t size = packing->plan->bytes / (threads * LOTS_EACH);
    return round_up(MIN(MAX(size, CHUNK_LEAST), LOT_SIZE), 4 * KIB);
}

/*
 * Chunks start small and grow, so that the link has work early and gets it evenly. They shrink
 * again toward the end, so that the threads end together.
 */
static uint64_t size_for_tray(const struct packing *packing, uint64_t threads) {
    uint64_t least = MIN(MAX(divide_up(packing->plan->bytes, threads), CHUNK_LEAST), CHUNK_USUAL);
    uint64_t rising = MAX(least / 2, CHUNK_LEAST) + packing->chunks_taken * TRAY_SIZE / threads;
    uint64_t falling = MAX(excess(packing->plan->bytes, packing->bytes_taken) / threads, least);

    return round_up(MIN(MIN(rising, falling), TRAY_SIZE), 4 * KIB);
}

static void prepare_cut(struct tray *tray, const struct packing *packing, uint64_t size) {
    const struct transfer *transfer = packing->cursor.transfer;
    bool many_copies = has_rows(transfer) && table_of(transfer)->kind == REGION_GPU &&
                       !packing->by_kernel && !packing->cursor.order;

    tray->by_kernel = packing->by_kernel;
    tray->cut = (struct cut){tray->pieces, many_copies ? CHUNK_COPIES : TRAY_PIECES, size,
                             packing->by_kernel ? SEGMENT : size};
}

/* Gives the bytes of the entries that it has split off, or 0 if they are too long for that. */
static uint64_t split_unread(struct packing *packing, const struct cut *cut, unsigned threads,
                             struct transfer_range *room, struct cursor *part) {
    const struct transfer *transfer = packing->cursor.transfer;

    if (transfer->kind == TRANSFER_BATCH)
        return cursor_split_ranges(&packing->cursor, cut, room, part);
    if (!has_rows(transfer) || transfer->row_size > SEGMENT)
        return 0;
    uint64_t rows = MIN(cut->most_bytes / transfer->row_size, cut->most_pieces);
    uint64_t share = transfer->count / threads;
    rows = packing->cursor.order ? window_entries(&packing->cursor, rows)
                                 : MIN(rows, MAX(share, CHUNK_ROWS_LEAST));
    *part = cursor_split(&packing->cursor, rows);
    return rows * transfer->row_size;
}

void chunk_take(struct chunk *chunk, unsigned threads, struct transfer_range *room) {
    struct packing *packing = chunk->packing;
    struct cut *cut = &chunk->tray->cut;

    prepare_cut(chunk->tray, packing,
                chunk->lot              ? size_for_lot(packing, threads)
                : packing->cursor.order ? TRAY_SIZE
                                        : size_for_tray(packing, threads));
    uint64_t bytes = split_unread(packing, cut, threads, room, &chunk->cursor);
    chunk->unread = bytes > 0;
    if (!chunk->unread) {
        chunk->result = cursor_cut(&packing->cursor, cut);
        chunk->cursor = packing->cursor;
        bytes = cut->bytes;
    }
    packing->bytes_taken += bytes;
    packing->chunks_taken++;
}

static int load_lot(struct lot *lot, struct chunk *chunk) {
    const struct cut *cut = &chunk->tray->cut;

    lot->packing = chunk->packing;
    if (chunk->unread) {
        struct piece rows = cursor_rows_piece(&chunk->cursor, lot->staging);
        lot->to = rows.to;
        lot->size = rows.size;
        return pack_rows(lot->staging, &chunk->cursor);
    }
    lot->to = cut->pieces[0].to;
    lot->size = cut->bytes;
    pack_pieces(lot->staging, cut, false);
    return 0;
}

int chunk_load(struct chunk *chunk) {
    const struct plan *plan = chunk->packing->plan;
    struct tray *tray = chunk->tray;

    TRY(chunk->result);
    if (chunk->lot)
        return load_lot(chunk->lot, chunk);
    if (chunk->unread && tray_takes_rows(chunk->cursor.transfer, plan))
        return tray_load_rows(tray, &chunk->cursor);
    if (chunk->unread)
        TRY(cursor_cut(&chunk->cursor, &tray->cut));
    tray_load(tray, plan, chunk->cursor.order != NULL);
    return 0;
}
