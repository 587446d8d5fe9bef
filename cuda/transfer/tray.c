#include "cuda/transfer/tray.h"

#include "cuda/transfer/launch.h"
#include "cuda/transfer/pack.h"

/* A transfer up to this size finds its staging still in the cache from the last. */
#define CACHED_BYTES MIB
/* Below this size, a piece costs the copy engine more in calls than in moving. */
#define KERNEL_PIECE (64 * KIB)

void tray_init(struct tray *tray, const struct memory *pinned, size_t offset) {
    tray->staging = pinned->base + offset;
    tray->on_device = pinned->on_device + offset;
    tray->beacon = beacon_at(pinned, offset + TRAY_MEMORY - CACHE_LINE);
}

bool tray_uses_kernel(const struct transfer *transfer, const struct plan *plan) {
    bool scattered = has_rows(transfer) ? table_of(transfer)->kind == REGION_GPU
                                        : transfer->kind == TRANSFER_BATCH;
    return plan->sms && scattered && plan->direction != DIRECTION_WITHIN_HOST &&
           plan->piece_size < KERNEL_PIECE;
}

static bool is_cached(const struct plan *plan) {
    return plan->bytes <= CACHED_BYTES;
}

bool tray_takes_rows(const struct transfer *transfer, const struct plan *plan) {
    return transfer->kind == TRANSFER_GATHER && plan->direction == DIRECTION_UP && !is_cached(plan);
}

int tray_load_rows(struct tray *tray, struct cursor *cursor) {
    tray->crossing = cursor_rows_piece(cursor, tray->staging);
    tray->cut.bytes = tray->crossing.size;
    return pack_rows(tray->staging, cursor);
}

/* The copy for the pieces from `*piece` on that are contiguous on the GPU. */
static struct piece next_stretch(const struct tray *tray, const struct piece **piece, char *staged,
                                 bool up) {
    const struct piece *end = tray->pieces + tray->cut.count;
    const struct piece *at = *piece;
    char *on_gpu = up ? at->to : (char *)at->from;
    uint64_t size = 0;

    for (; at < end && (up ? at->to : at->from) == on_gpu + size; at++)
        size += at->size;
    *piece = at;
    return (struct piece){up ? on_gpu : staged, up ? staged : on_gpu, size};
}

static struct piece window_copy(const struct tray *tray) {
    const char *start = tray->pieces[0].from;
    const char *end = start;

    for (const struct piece *at = tray->pieces; at < tray->pieces + tray->cut.count; at++) {
        start = MIN(start, at->from);
        end = MAX(end, at->from + at->size);
    }
    return (struct piece){tray->staging, start, (uint64_t)(end - start)};
}

static struct piece find_crossing(const struct tray *tray, enum direction direction) {
    const struct piece *piece = tray->pieces;

    if (!tray->cut.count || (direction != DIRECTION_UP && direction != DIRECTION_DOWN))
        return (struct piece){0};
    struct piece first = next_stretch(tray, &piece, tray->staging, direction == DIRECTION_UP);
    return first.size == tray->cut.bytes ? first : (struct piece){0};
}

void tray_load(struct tray *tray, const struct plan *plan, bool one_window) {
    tray->crossing = one_window ? window_copy(tray) : find_crossing(tray, plan->direction);
    tray->window = one_window ? tray->crossing.from : NULL;
    if (plan->direction == DIRECTION_UP)
        pack_pieces(tray->staging, &tray->cut, is_cached(plan));
    else if (plan->direction == DIRECTION_WITHIN_HOST)
        copy_pieces(&tray->cut);
}

static int queue_stretches(struct device *device, const struct tray *tray, enum direction direction,
                           struct stream *stream) {
    char *staged = tray->staging;

    for (const struct piece *piece = tray->pieces; piece < tray->pieces + tray->cut.count;) {
        struct piece copy = next_stretch(tray, &piece, staged, direction == DIRECTION_UP);
        TRY(dma_queue_piece(device, copy, direction, stream));
        staged += copy.size;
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
    return launch_pieces(engine, plan, (struct piece *)(tray->on_device + TRAY_SIZE), &tray->cut,
                         stream);
}

static int queue_moves(struct engine *engine, const struct tray *tray, const struct plan *plan,
                       struct stream *stream) {
    if (tray->crossing.size)
        return dma_queue_piece(engine->device, tray->crossing, plan->direction, stream);
    if (tray->by_kernel)
        return queue_kernel(engine, tray, plan, stream);
    if (plan->direction != DIRECTION_UP)
        TRY(queue_stretches(engine->device, tray, DIRECTION_DOWN, stream));
    if (plan->direction != DIRECTION_DOWN)
        TRY(queue_stretches(engine->device, tray, DIRECTION_UP, stream));
    return 0;
}

int tray_send(struct engine *engine, struct tray *tray, const struct plan *plan,
              struct stream *stream) {
    if (plan->direction == DIRECTION_WITHIN_HOST)
        return 0;
    int r = queue_moves(engine, tray, plan, stream);
    if (r < 0) {
        stream_wait(engine->device, stream);
        return r;
    }
    return beacon_send(engine->device, &tray->beacon, stream);
}

int tray_finish(struct engine *engine, struct tray *tray, const struct plan *plan) {
    TRY(beacon_wait(engine->device, &tray->beacon));
    if (plan->direction == DIRECTION_DOWN)
        unpack_pieces(tray->staging, &tray->cut, tray->window, is_cached(plan));
    return 0;
}
