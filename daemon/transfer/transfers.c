#include "daemon/transfer/transfers.h"

#include "daemon/transfer/acquire.h"
#include "daemon/transfer/manage.h"
#include "daemon/transfer/plain.h"
#include "daemon/transfer/queue.h"
#include "daemon/transfer/waiters.h"

static int start(struct server *server) {
    struct engine_options options = {.auto_kernels = server->device->mps};
    struct transfers *transfers = server->transfers = calloc(1, sizeof *transfers);
    if (!transfers)
        return fail_memory();

    transfers->server = server;
    TAILQ_INIT(&transfers->running);
    TAILQ_INIT(&transfers->waiting);
    TRY(engine_create(server->device, &options, &transfers->engine));
    TRY(carrier_create(server, &transfers->carrier));
    TRY(buffers_adopt(transfers));
    TRY(queues_adopt(transfers));
    buffers_end_adoption(transfers);
    return 0;
}

static void wind_down(struct server *server) {
    if (!server->transfers)
        return;
    plains_cancel(server->transfers);
    waiters_dismiss(server->transfers);
}

static void stop(struct server *server) {
    AUTO_FREE struct transfers *transfers = TAKE(server->transfers);
    if (!transfers)
        return;
    carrier_free(transfers->carrier);
    engine_free(transfers->engine);
    buffers_free(transfers);
    statistics_clear(&transfers->statistics);
}

static int describe(struct server *server, json_t *status) {
    const struct transfers *transfers = server->transfers;
    struct tally on_stream[TALLY_ROUTES][TALLY_DIRECTIONS] = {0};
    const struct queue *queue;

    tallies_add(on_stream, transfers->departed);
    LIST_FOREACH(queue, &transfers->queues, link)
        tallies_add(on_stream, queue->page->on_stream);
    TRY(statistics_describe(&transfers->statistics, on_stream, status));
    return buffers_describe(transfers, false, status);
}

static int describe_client(struct server *server, struct client *client, json_t *status) {
    const struct queue *queue = queue_of(client);
    uint64_t bytes[2] = {0};
    uint64_t count = 0;

    for (size_t i = 0; queue && i < queue->state->entries_used; i++) {
        const struct buffer *buffer = queue->buffers[i];
        if (buffer) {
            count++;
            bytes[buffer->state->spec.on_gpu] += buffer->state->memory_size;
        }
    }
    TRY(field_set_number(status, "buffers", count));
    TRY(field_set_number(status, "host_memory_bytes", bytes[0]));
    TRY(field_set_number(status, "gpu_memory_bytes", bytes[1]));
    return queue ? statistics_describe(&queue->statistics, queue->page->on_stream, status)
                 : field_set(status, "transfers", json_array());
}

#define ENDS "to from to_offset from_offset route sms "
#define LISTED "list list_offset count "

static const struct operation operations[] = {
    {"buffer.create", "name size memory dtype shape handle once timeout_ms", handle_buffer_create},
    {"buffer.open", "name handle timeout_ms", handle_buffer_open},
    {"buffer.close", "handle", handle_buffer_close},
    {"buffer.freeze", "name handle", handle_buffer_freeze},
    {"buffer.publish", "name", handle_buffer_publish},
    {"buffer.remove", "name", handle_buffer_remove},
    {"buffer.list", "", handle_buffer_list},
    {"buffer.keep_hot", "name handle row_size rows rows_handle", handle_buffer_keep_hot},
    {"buffer.map_hot", "handle", handle_buffer_map_hot},
    {"buffer.write", "name offset data", handle_buffer_write},
    {"buffer.read", "name offset size", handle_buffer_read},
    {"queue.open", "", handle_queue_open},
    {"copy", ENDS "size", handle_copy},
    {"batch", ENDS LISTED "ranges", handle_batch},
    {"gather", ENDS LISTED "indices index_size row_size", handle_gather},
    {"scatter", ENDS LISTED "indices index_size row_size", handle_scatter},
    {0},
};

const struct part transfers_part = {
    .operations = operations,
    .start = start,
    .wind_down = wind_down,
    .stop = stop,
    .describe = describe,
    .describe_client = describe_client,
};
