#include "cuda/transfer/pack.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "cuda/transfer/launch.h"

/* A random row misses every cache, so the start of each is asked for this many rows ahead. */
#define AHEAD 16
/* Asking for more of it slows the copying, and the CPU's own prefetcher follows from there. */
#define PREFETCH_MAX 128
/* Below this size, a piece costs the copy engine more in calls than in moving. */
#define KERNEL_PIECE (64 * KIB)

void tray_init(struct tray *tray, const struct memory *pinned, size_t offset) {
    tray->staging = pinned->base + offset;
    tray->on_device = pinned->on_device + offset;
    tray->beacon = beacon_at(pinned, offset + TRAY_MEMORY - CACHE_LINE);
}

bool pack_uses_kernel(const struct transfer *transfer, const struct plan *plan) {
    bool scattered = has_rows(transfer) ? table_of(transfer)->kind == REGION_GPU
                                        : transfer->kind == TRANSFER_BATCH;
    return plan->sms && scattered && plan->direction != DIRECTION_WITHIN_HOST &&
           plan->piece_size < KERNEL_PIECE;
}

static inline void prefetch(const char *start, uint64_t size) {
    uintptr_t end = (uintptr_t)start + MIN(size, PREFETCH_MAX);

    for (uintptr_t line = (uintptr_t)start & -(uintptr_t)CACHE_LINE; line < end; line += CACHE_LINE)
        __builtin_prefetch((const void *)line, 0, 2);
}

/* Staging stands in for the side that is on the GPU. */
static inline void move_on_cpu(const struct tray *tray, enum direction direction) {
    const struct piece *end = tray->pieces + tray->cut.count;
    const struct piece *ahead = tray->pieces;
    char *staged = tray->staging;

    for (const struct piece *piece = tray->pieces; piece < end; piece++) {
        for (; ahead < end && ahead - piece <= AHEAD; ahead++)
            prefetch(direction == DIRECTION_DOWN ? ahead->to : ahead->from, ahead->size);
        memcpy(direction == DIRECTION_UP ? staged : piece->to,
               direction == DIRECTION_DOWN ? staged : piece->from, piece->size);
        staged += piece->size;
    }
}

void tray_fill(struct tray *tray, const struct plan *plan) {
    if (plan->direction == DIRECTION_UP)
        move_on_cpu(tray, DIRECTION_UP);
    else if (plan->direction == DIRECTION_WITHIN_HOST)
        move_on_cpu(tray, DIRECTION_WITHIN_HOST);
}

bool pack_gathers(const struct transfer *transfer, const struct plan *plan) {
    return transfer->kind == TRANSFER_GATHER && plan->direction == DIRECTION_UP;
}

/* For a row of one line, fetching the line of staging first would double the misses. */
static inline void stage_row(char *staged, const char *row, uint64_t size) {
#ifdef __SSE2__
    if (size == CACHE_LINE) {
        for (size_t i = 0; i < CACHE_LINE / sizeof(__m128i); i++)
            _mm_stream_si128((__m128i *)staged + i, _mm_loadu_si128((const __m128i_u *)row + i));
        return;
    }
#endif
    memcpy(staged, row, size);
}

/* Streaming stores are not ordered by anything else. */
static inline void end_staging(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

/* Reads, checks, prefetches and copies in one loop, so that all but the misses is hidden. */
static int gather_rows(char *staged, struct cursor *cursor) {
    const struct transfer transfer = *cursor->transfer;
    const char *list = cursor->list + (cursor->next - cursor->list_start) * transfer.index_size;
    uint64_t size = transfer.row_size;
    uint64_t rows = table_rows(&transfer);
    uint64_t count = cursor->end - cursor->next;
    uint64_t offsets[2 * AHEAD] = {0};
    uint64_t distance = size <= CACHE_LINE ? 2 * AHEAD : AHEAD;

    for (uint64_t i = 0; i < count + distance; i++) {
        if (i >= distance)
            stage_row(staged + (i - distance) * size,
                      transfer.from.base + offsets[(i - distance) % COUNT_OF(offsets)], size);
        if (i >= count)
            continue;
        int64_t index = index_at(list, transfer.index_size, i);
        if ((uint64_t)index >= rows) {
            cursor->bad_entry = cursor->next + i;
            return fail_index(cursor->bad_entry, index, rows);
        }
        offsets[i % COUNT_OF(offsets)] = (uint64_t)index * size;
        prefetch(transfer.from.base + (uint64_t)index * size, size);
    }
    return 0;
}

int tray_gather(struct tray *tray, struct cursor *cursor) {
    uint64_t size = cursor->transfer->row_size;

    tray->cut.count = 1;
    tray->cut.bytes = (cursor->end - cursor->next) * size;
    tray->pieces[0] =
        (struct piece){cursor->transfer->to.base + cursor->next * size, NULL, tray->cut.bytes};
    int r = gather_rows(tray->staging, cursor);
    end_staging();
    return r;
}

/* One copy for each stretch that is contiguous on the GPU. */
static int queue_copies(struct device *device, const struct tray *tray, bool up,
                        struct stream *stream) {
    const struct piece *end = tray->pieces + tray->cut.count;
    char *staged = tray->staging;

    for (const struct piece *piece = tray->pieces; piece < end;) {
        char *on_gpu = up ? piece->to : (char *)piece->from;
        uint64_t size = 0;
        for (; piece < end && (up ? piece->to : piece->from) == on_gpu + size; piece++)
            size += piece->size;
        TRY(link_copy(device, stream, up ? on_gpu : staged, up ? staged : on_gpu, size, staged));
        staged += size;
    }
    return 0;
}

static int queue_kernel(struct engine *engine, const struct tray *tray, const struct plan *plan,
                        struct stream *stream) {
    struct piece *listed = (struct piece *)(tray->staging + TRAY_SIZE);
    char *staged = tray->on_device;

    for (uint64_t i = 0; i < tray->cut.count; staged += tray->pieces[i++].size) {
        listed[i] = tray->pieces[i];
        if (plan->direction == DIRECTION_UP)
            listed[i].from = staged;
        else
            listed[i].to = staged;
    }
    return launch_pieces(engine->launcher, plan, (struct piece *)(tray->on_device + TRAY_SIZE),
                         &tray->cut, stream);
}

static int queue_moves(struct engine *engine, const struct tray *tray, const struct plan *plan,
                       bool by_kernel, struct stream *stream) {
    if (by_kernel)
        return queue_kernel(engine, tray, plan, stream);
    if (plan->direction != DIRECTION_UP)
        TRY(queue_copies(engine->device, tray, false, stream));
    return plan->direction == DIRECTION_DOWN ? 0 : queue_copies(engine->device, tray, true, stream);
}

int tray_send(struct engine *engine, struct tray *tray, const struct plan *plan, bool by_kernel,
              struct stream *stream) {
    if (plan->direction == DIRECTION_WITHIN_HOST)
        return 0;
    int r = queue_moves(engine, tray, plan, by_kernel, stream);
    if (r < 0) {
        stream_wait(engine->device, stream);
        return r;
    }
    return beacon_send(engine->device, &tray->beacon, stream);
}

int tray_finish(struct engine *engine, struct tray *tray, const struct plan *plan) {
    TRY(beacon_wait(engine->device, &tray->beacon));
    if (plan->direction == DIRECTION_DOWN)
        move_on_cpu(tray, DIRECTION_DOWN);
    return 0;
}
