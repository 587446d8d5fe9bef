#include "client/lib/transfer/stream.h"

#include "client/lib/transfer/accept.h"
#include "client/lib/transfer/buffer.h"
#include "client/lib/transfer/queue.h"
#include "proto/text.h"

#define THREADS_VARIABLE "GPUSTAGE_PACK_THREADS"
#define THREADS_MAX 256

struct on_stream {
    struct device *device;
    struct engine *engine;
};

void on_stream_free(struct on_stream *on_stream) {
    if (on_stream)
        engine_free(on_stream->engine);
    free(on_stream);
}

static int on_stream_create(struct device *device, struct on_stream **out) {
    const char *wanted = getenv(THREADS_VARIABLE);
    uint64_t threads = 0;

    if (wanted && *wanted && parse_number(wanted, 1, THREADS_MAX, &threads) < 0)
        return fail_in(-EINVAL, THREADS_VARIABLE);
    AUTO_FREE struct on_stream *on_stream = calloc(1, sizeof *on_stream);
    if (!on_stream)
        return fail_memory();
    on_stream->device = device;
    TRY(engine_create(device, &(struct engine_options){true, (unsigned)threads},
                      &on_stream->engine));
    *out = TAKE(on_stream);
    return 0;
}

static int on_stream_of(gpustage *connection, const struct on_stream **out) {
    struct device *device;

    TRY(connection_device(connection, &device));
    LOCKED(&connection->transfer_lock);
    if (!connection->on_stream)
        TRY(on_stream_create(device, &connection->on_stream));
    *out = connection->on_stream;
    return 0;
}

static int find_region(struct device *device, const struct gpustage_region *given,
                       struct region *region) {
    const struct memory *memory;

    if (!given->buffer)
        return region_find(device, given->data, given->size, given->on_gpu, region);
    TRY(buffer_memory(given->buffer, true, &memory));
    *region = region_of(memory, given->offset, given->size);
    return 0;
}

/* Hot rows are numbered within the whole buffer. */
static int find_hot_rows(const struct gpustage_transfer *given, struct transfer *transfer) {
    const struct gpustage_region *table = &given->from;
    const struct hot_rows *hot;

    if (transfer->kind != TRANSFER_GATHER || !transfer->sms || !table->buffer ||
        table->size != table->buffer->info.size)
        return 0;
    TRY(buffer_hot_rows(table->buffer, &hot));
    if (hot && hot->row_size == transfer->row_size)
        transfer->hot = hot->on_gpu->base;
    return 0;
}

static int translate(struct device *device, const struct gpustage_transfer *given,
                     struct transfer *transfer) {
    *transfer = transfer_outline(given);
    TRY(find_region(device, &given->to, &transfer->to));
    TRY(find_region(device, &given->from, &transfer->from));
    if (transfer->kind != TRANSFER_COPY)
        TRY(find_region(device, &given->list, &transfer->list));
    return find_hot_rows(given, transfer);
}

static int check_stream(gpustage_stream stream) {
    if (stream == GPUSTAGE_NO_GPU_WORK)
        return fail(-EINVAL, "a transfer needs a stream, or NULL for CUDA's default stream");
    return 0;
}

int gpustage_transfer_enqueue(gpustage *connection, const struct gpustage_transfer *given,
                              gpustage_stream stream) {
    const struct on_stream *on_stream;
    struct gpustage_transfer checked;
    struct transfer transfer;
    struct outcome outcome;

    TRY(check_process());
    TRY(check_stream(stream));
    TRY(transfer_accept(connection, given, &checked));
    TRY(on_stream_of(connection, &on_stream));
    TRY(translate(on_stream->device, &checked, &transfer));
    int r = transfer_on_stream(on_stream->engine, &transfer, stream, &outcome);
    queue_count(connection, outcome.route, checked.to.on_gpu, checked.from.on_gpu, outcome.bytes,
                r < 0);
    return r;
}

int gpustage_transfer_check(gpustage *connection, gpustage_stream stream) {
    const struct on_stream *on_stream;
    uint64_t bad_entry;

    TRY(check_process());
    TRY(check_stream(stream));
    TRY(on_stream_of(connection, &on_stream));
    return transfer_stream_wait(on_stream->engine, stream, &bad_entry);
}
