#include "client/ctl/feed/producing.h"

#include <string.h>

#define GPU_SPAN_SIZE (128 * MIB)
#define HOST_SPAN_SIZE MIB

int producing_open(struct invocation *invocation, unsigned flags, struct producing **out) {
    AUTO(producing_free) struct producing *producing = calloc(1, sizeof *producing);
    if (!producing)
        return fail_memory();
    const struct gpustage_feed_info *info = &producing->info;

    TRY(invocation_connect(invocation));
    TRY(gpustage_producer_open(invocation->connection, invocation->operands[0], flags,
                               &producing->producer));
    gpustage_producer_info(producing->producer, &producing->info);
    if (info->slots_on_gpu || !info->slots) {
        TRY(connection_device(invocation->connection, &producing->device));
        TRY(stream_create(producing->device, &producing->stream));
    }
    uint64_t pages = (producing->device ? GPU_SPAN_SIZE : HOST_SPAN_SIZE) / info->page_size;
    pages = MIN(pages, info->slots ? info->slots / 2 : info->ring_pages / 8);
    producing->span_pages = (uint32_t)MAX(pages, 1);
    producing->line.label = invocation->command->name;
    *out = TAKE(producing);
    return 0;
}

void producing_free(struct producing *producing) {
    char cause[ERROR_MAX];

    if (!producing)
        return;
    /* What made us give up matters more than what fails while we do. */
    snprintf(cause, sizeof cause, "%s", error_message());
    stream_free(producing->device, producing->stream);
    if (producing->producer && producing->started)
        gpustage_producer_stop_run(producing->producer, true, WAIT_SLICE_MS);
    gpustage_producer_close(producing->producer);
    free(producing);
    error_set("%s", cause);
}

int producing_check(struct producing *producing) {
    progress_show(&producing->line, producing->bytes);
    if (interrupted)
        return fail(-EINTR, "interrupted after %s bytes, so the run is aborted",
                    SIZE_TEXT(producing->bytes));
    return 0;
}

int producing_start(struct producing *producing, const json_t *header, uint64_t total) {
    AUTO_FREE struct gpustage_key *keys = calloc(json_object_size(header) + 1, sizeof *keys);
    const char *key;
    const json_t *value;
    size_t count = 0;

    if (!keys)
        return fail_memory();
    json_object_foreach((json_t *)header, key, value)
        keys[count++] = (struct gpustage_key){key, json_string_value(value)};
    TRY(gpustage_producer_start_run(producing->producer, keys, count, GPUSTAGE_FOREVER));
    producing->started = true;
    catch_interrupts();
    progress_begin(&producing->line, producing->line.label, total);
    return 0;
}

int producing_acquire(struct producing *producing, uint64_t size, struct gpustage_span *span) {
    uint64_t pages = MIN(divide_up(size, producing->info.page_size), producing->span_pages);
    int r;

    do {
        TRY(producing_check(producing));
        r = gpustage_producer_acquire(producing->producer, (uint32_t)pages, WAIT_SLICE_MS, span);
    } while (!is_wait_over(r));
    return r;
}

int producing_commit(struct producing *producing, const struct gpustage_span *span, uint64_t size) {
    if (producing->device)
        TRY(stream_wait(producing->device, producing->stream));
    TRY(gpustage_producer_commit(producing->producer, span, size, NULL, GPUSTAGE_NO_GPU_WORK));
    producing->bytes += size;
    return 0;
}

int producing_copy(struct producing *producing, const struct gpustage_span *span, const char *from,
                   size_t size) {
    size_t piece = span->stride == producing->info.page_size ? size : producing->info.page_size;
    char *to = span->data;

    for (size_t done = 0; done < size; done += piece, to += span->stride)
        if (producing->device)
            TRY(stream_copy(producing->device, producing->stream, to, from + done,
                            MIN(piece, size - done)));
        else
            memcpy(to, from + done, MIN(piece, size - done));
    return 0;
}

int producing_send(struct producing *producing, const char *bytes, size_t size) {
    for (size_t done = 0, part; done < size; done += part) {
        struct gpustage_span span;
        TRY(producing_acquire(producing, size - done, &span));
        part = MIN(size - done, span.pages * producing->info.page_size);
        TRY(producing_copy(producing, &span, bytes + done, part));
        TRY(producing_commit(producing, &span, part));
    }
    return 0;
}

int producing_finish(struct producing *producing) {
    progress_end();
    return gpustage_producer_close(TAKE(producing->producer));
}
