/*
 * Transfers in the order of a caller's stream.
 *
 * What the CPU must do in between waits for the stream in the calling thread. The other way, a
 * stream that waits for our threads, could hang: their copies may share a hardware queue with it.
 */
#include "cuda/transfer/check.h"
#include "cuda/transfer/launch.h"

/* Keeps a launch's count of segments within 32 bits. */
#define LAUNCH_BYTES (64 * GIB)

static int queue_kernels(struct engine *engine, const struct plan *plan, struct cursor *cursor,
                         struct stream *stream, uint64_t *bytes) {
    struct scratch *scratch = NULL;

    for (uint64_t start = now_ns(); !scratch; spin_turn(now_ns() - start))
        TRY(scratch_take(engine->launcher, &scratch));
    int r = launch_slice(engine->launcher, scratch, plan, cursor, LAUNCH_BYTES, stream, bytes);
    TRY(scratch_leave(engine->launcher, scratch, stream));
    return r;
}

static int yield_link(struct engine *engine, const struct transfer *transfer,
                      const struct plan *plan, struct stream *stream) {
    static struct memory *host, *gpu;
    static struct stream *other;
    static struct marker *a, *b;
    struct device *device = engine->device;
    if (!host) {
        TRY(memory_create(device, MEMORY_PINNED, 1 << 20, &host));
        TRY(memory_create(device, MEMORY_GPU, 1 << 20, &gpu));
        TRY(stream_create(device, &other));
        TRY(marker_create(device, &a));
        TRY(marker_create(device, &b));
    }
    switch (TUNE("T_YIELD", 0)) {
    case 2:
        return stream_store(device, stream, (word_t *)host->on_device, 1);
    case 3:
        TRY(marker_record(device, a, stream));
        TRY(stream_follow(device, other, a));
        TRY(stream_store(device, other, (word_t *)host->on_device, 1));
        TRY(marker_record(device, b, other));
        return stream_follow(device, stream, b);
    case 4:
        return plan->direction == DIRECTION_UP
                   ? stream_copy(device, stream, host->base, gpu->base, 64)
                   : stream_copy(device, stream, gpu->base, host->base, 64);
    }
    return 0;
}

/* Whether the CPU has a part in it: to pack, to fetch or sort the list, or to pace the slices. */
static bool needs_job(struct engine *engine, const struct transfer *transfer,
                      const struct plan *plan) {
    if (plan->route == ROUTE_DMA && plan->bytes > NARROW_SLICE &&
        gate_is_narrow(gate_of(engine, plan)) && !TUNE("T_YIELD", 0))
        return true;
    return plan->route == ROUTE_PACK || plan->route == ROUTE_RELAY || needs_fetch(transfer, plan) ||
           batch_may_overlap(transfer);
}

static int queue_all(struct engine *engine, const struct transfer *transfer,
                     const struct plan *plan, struct stream *stream, struct outcome *outcome) {
    struct cursor cursor = cursor_start(transfer);
    int r = 0;

    while (r == 0 && !cursor_ended(&cursor))
        if (plan->route == ROUTE_DMA && gate_is_narrow(gate_of(engine, plan))) {
            r = dma_queue(engine, &cursor, NARROW_SLICE, stream, &outcome->bytes);
            TRY(yield_link(engine, transfer, plan, stream));
        } else
            r = plan->route == ROUTE_KERNEL
                    ? queue_kernels(engine, plan, &cursor, stream, &outcome->bytes)
                    : dma_queue(engine, &cursor, UINT64_MAX, stream, &outcome->bytes);
    outcome->bad_entry = cursor.bad_entry;
    return r;
}

int transfer_on_stream(struct engine *engine, const struct transfer *transfer,
                       struct stream *stream, struct outcome *outcome) {
    struct outcome unwanted;
    struct plan plan;

    outcome = outcome ? outcome : &unwanted;
    *outcome = (struct outcome){.bad_entry = NO_ENTRY};
    TRY(stream_check_live(engine->device, stream));
    int r = launcher_report(engine->launcher, &outcome->bad_entry);
    if (r < 0)
        return fail_in(r, "an earlier transfer failed");
    TRY(plan_transfer(engine, transfer, &plan));
    outcome->route = plan.route;
    if (!transfer->count)
        return 0;

    if (needs_job(engine, transfer, &plan)) {
        TRY(stream_wait(engine->device, stream));
        return transfer_run(engine, transfer, outcome);
    }
    /* The stream may still be writing a list in pinned memory, which the CPU is about to read. */
    if (transfer->kind != TRANSFER_COPY && transfer->list.kind == REGION_PINNED &&
        !(has_rows(transfer) && plan.route == ROUTE_KERNEL))
        TRY(stream_wait(engine->device, stream));
    return queue_all(engine, transfer, &plan, stream, outcome);
}

int transfer_stream_wait(struct engine *engine, struct stream *stream, uint64_t *bad_entry) {
    *bad_entry = NO_ENTRY;
    TRY(stream_wait(engine->device, stream));
    return launcher_report(engine->launcher, bad_entry);
}
