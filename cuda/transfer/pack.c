#include "cuda/transfer/pack.h"

#include <string.h>

#include "cuda/transfer/launch.h"

/* A random row is a miss in every cache. So many lines are asked for before they are needed. */
#define LINES_AHEAD TUNE("T_AHEAD", 32)
/* Further into a piece than this, the CPU's own prefetcher has taken over. */
#define PREFETCH_MAX TUNE("T_PREMAX", 1024)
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
    for (uintptr_t line = (uintptr_t)start & -(uintptr_t)CACHE_LINE; line < (uintptr_t)start + size;
         line += CACHE_LINE)
        __builtin_prefetch((const void *)line, 0, 2);
}

/* Staging stands in for the side that is on the GPU. */
static inline void move_on_cpu(const struct tray *tray, enum direction direction) {
    const struct piece *end = tray->pieces + tray->cut.count;
    const struct piece *ahead = tray->pieces;
    char *staged = tray->staging;
    uint64_t most = PREFETCH_MAX;

    if (!tray->cut.count)
        return;
    ptrdiff_t distance = (ptrdiff_t)divide_up(
        LINES_AHEAD, divide_up(MIN(tray->cut.bytes / tray->cut.count, most), CACHE_LINE));
    for (const struct piece *piece = tray->pieces; piece < end; piece++) {
        for (; ahead < end && ahead - piece <= distance; ahead++)
            prefetch(direction == DIRECTION_DOWN ? ahead->to : ahead->from, MIN(ahead->size, most));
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
