#include "cuda/transfer/pack.h"

#include <stdalign.h>
#include <string.h>

#include "proto/error.h"
#include "proto/uncached.h"

/* Pieces are asked for this many bytes ahead. More only queue up behind the core's misses. */
#define AHEAD_BYTES 2560
#define AHEAD_MOST 63
/* Streaming stores go fastest in bursts. */
#define BURST 4096
/* From this size on the CPU's own prefetcher keeps up, and the hopper gains nothing. */
#define LONG_PIECE 4096
/* Between these sizes most lines of a piece are whole, and memcpy() would still read them first. */
#define UNCACHED_LEAST 768
#define UNCACHED_MOST (128 * KIB)

#define ALWAYS_INLINE static inline __attribute__((always_inline))

static uint64_t pieces_ahead(uint64_t size) {
    return MIN(MAX(AHEAD_BYTES / MAX(size, 1), 2), AHEAD_MOST);
}

ALWAYS_INLINE void prefetch(const char *start, uint64_t size) {
    uintptr_t end = (uintptr_t)start + (size <= LONG_PIECE ? size : 2 * CACHE_LINE);

    for (uintptr_t line = (uintptr_t)start & -(uintptr_t)CACHE_LINE; line < end; line += CACHE_LINE)
        __builtin_prefetch((const void *)line, 0, 3);
}

/* Collects short pieces in the nearest cache, and writes them to staging in whole lines. */
struct hopper {
    char *out;
    size_t held;
    char *bytes; /* HOPPER_SIZE of them, on a cache line */
};

#define HOPPER_SIZE (BURST + SEGMENT + CACHE_LINE)

ALWAYS_INLINE void hopper_pour(struct hopper *hopper) {
    size_t size = hopper->held / CACHE_LINE * CACHE_LINE;

    for (size_t at = 0; at < size; at += CACHE_LINE)
        uncached_line(hopper->out + at, hopper->bytes + at);
    memcpy(hopper->bytes, hopper->bytes + size, CACHE_LINE);
    hopper->out += size;
    hopper->held -= size;
}

/*
 * For at most a SEGMENT. The compiler must not see that bound, or GCC puts `rep movs` in the place
 * of the call, which halves the speed of short pieces.
 */
ALWAYS_INLINE void hopper_add(struct hopper *hopper, const char *from, uint64_t size) {
    memcpy(hopper->bytes + hopper->held, from, size);
    hopper->held += size;
    if (hopper->held >= BURST)
        hopper_pour(hopper);
}

ALWAYS_INLINE void hopper_end(const struct hopper *hopper) {
    memcpy(hopper->out, hopper->bytes, hopper->held);
    uncached_fence();
}

/* ---- Pieces ---- */

/* Goes through a cut's pieces, and asks for the sides that are on the host ahead of time. */
struct walk {
    const struct piece *next, *asked, *end;
    ptrdiff_t ahead;
};

ALWAYS_INLINE struct walk walk_start(const struct cut *cut) {
    return (struct walk){cut->pieces, cut->pieces, cut->pieces + cut->count,
                         (ptrdiff_t)pieces_ahead(cut->bytes / MAX(cut->count, 1))};
}

ALWAYS_INLINE const struct piece *walk_next(struct walk *walk, bool sources, bool destinations) {
    for (; walk->asked < walk->end && walk->asked - walk->next <= walk->ahead; walk->asked++) {
        if (sources)
            prefetch(walk->asked->from, walk->asked->size);
        if (destinations)
            prefetch(walk->asked->to, walk->asked->size);
    }
    return walk->next < walk->end ? walk->next++ : NULL;
}

void pack_pieces(char *staging, const struct cut *cut, bool cached) {
    alignas(CACHE_LINE) char bytes[HOPPER_SIZE];
    struct hopper hopper = {staging, 0, bytes};
    struct walk walk = walk_start(cut);
    bool long_pieces = cut->bytes >= cut->count * LONG_PIECE || cut->largest > SEGMENT;

    for (const struct piece *piece; (piece = walk_next(&walk, true, false)); staging += piece->size)
        if (cached)
            memcpy(staging, piece->from, piece->size);
        else if (long_pieces)
            uncached_copy(staging, piece->from, piece->size, 1, 0);
        else
            hopper_add(&hopper, piece->from, piece->size);
    hopper_end(&hopper);
}

static bool suits_uncached(const struct cut *cut) {
    uint64_t size = cut->bytes / MAX(cut->count, 1);
    return size <= UNCACHED_MOST && (size >= UNCACHED_LEAST || cut->alignment % CACHE_LINE == 0);
}

void unpack_pieces(const char *staging, const struct cut *cut, const char *window, bool cached) {
    struct walk walk = walk_start(cut);
    bool uncached = !cached && suits_uncached(cut);
    uint64_t at = 0;

    for (const struct piece *piece; (piece = walk_next(&walk, false, !uncached));
         at += piece->size) {
        const char *staged = staging + (window ? (uint64_t)(piece->from - window) : at);
        if (uncached)
            uncached_copy(piece->to, staged, piece->size, 1, 0);
        else
            memcpy(piece->to, staged, piece->size);
    }
    uncached_fence();
}

void copy_pieces(const struct cut *cut) {
    struct walk walk = walk_start(cut);

    for (const struct piece *piece; (piece = walk_next(&walk, true, true));)
        memcpy(piece->to, piece->from, piece->size);
}

/* ---- Rows ---- */

/* Reads, checks, prefetches and copies in one loop, so that all but the misses is hidden. */
ALWAYS_INLINE int pack_rows_of(uint64_t size, char *staging, struct cursor *cursor) {
    alignas(CACHE_LINE) char bytes[HOPPER_SIZE];
    struct hopper hopper = {staging, 0, bytes};
    const char *asked[AHEAD_MOST + 1] = {0};
    const char *table = cursor->transfer->from.base;
    uint64_t rows = table_rows(cursor->transfer);
    uint64_t first = cursor->next;
    uint64_t count = cursor->end - first;
    uint64_t ahead = pieces_ahead(size);
    int r = 0;

    for (uint64_t i = 0; r == 0 && i < count + ahead; i++) {
        uint64_t row;
        if (i < count && (r = cursor_read_row(cursor, first + i, rows, &row)) == 0) {
            asked[i % COUNT_OF(asked)] = table + row * size;
            prefetch(table + row * size, size);
        }
        if (i >= ahead)
            hopper_add(&hopper, asked[(i - ahead) % COUNT_OF(asked)], size);
    }
    hopper_end(&hopper);
    return r;
}

/* Where the compiler knows the size, a row takes a few instructions and no call. */
int pack_rows(char *staging, struct cursor *cursor) {
    switch (cursor->transfer->row_size) {
    case 4:
        return pack_rows_of(4, staging, cursor);
    case 8:
        return pack_rows_of(8, staging, cursor);
    case 16:
        return pack_rows_of(16, staging, cursor);
    case 32:
        return pack_rows_of(32, staging, cursor);
    case 64:
        return pack_rows_of(64, staging, cursor);
    default:
        return pack_rows_of(cursor->transfer->row_size, staging, cursor);
    }
}
