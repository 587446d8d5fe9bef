/*
 * The C side of P1. measure.py loads it, so that both sides have the same process, GPU memory and
 * stream. It has a connection of its own, through libgpustage.so.
 */
#include <gpustage.h>
#include <stdbool.h>

int baseline_connect(const char *runtime_dir);
int baseline_open_table(const char *name);
int baseline_gather(void *to, char *lists, int on_gpu, uint64_t rows, uint64_t list_count,
                    uint64_t calls, gpustage_stream stream);
int baseline_produce(const char *feed, uint64_t pages);
int baseline_read(const char *feed, uint32_t pages, void (*work)(void), gpustage_stream stream);

static gpustage *connection;
static gpustage_buffer *table;

int baseline_connect(const char *runtime_dir) {
    return gpustage_connect(runtime_dir, &connection);
}

int baseline_open_table(const char *name) {
    return gpustage_buffer_open(connection, name, GPUSTAGE_FOREVER, &table);
}

/* Takes the lists of int64 indices in turn. */
int baseline_gather(void *to, char *lists, int on_gpu, uint64_t rows, uint64_t list_count,
                    uint64_t calls, gpustage_stream stream) {
    struct gpustage_buffer_info info;

    gpustage_buffer_get_info(table, &info);
    uint64_t row_size = info.size / info.shape[0];
    struct gpustage_transfer transfer = {
        .struct_size = sizeof transfer,
        .operation = GPUSTAGE_GATHER,
        .to = {.data = to, .size = rows * row_size, .on_gpu = true},
        .from = {.buffer = table},
        .list = {.size = rows * sizeof(int64_t), .on_gpu = (uint32_t)on_gpu},
        .count = rows,
        .row_size = row_size,
        .index_size = sizeof(int64_t),
    };
    for (uint64_t call = 0; call < calls; call++) {
        transfer.list.data = lists + call % list_count * transfer.list.size;
        int r = gpustage_transfer_enqueue(connection, &transfer, stream);
        if (r < 0)
            return r;
    }
    return gpustage_transfer_check(connection, stream);
}

/* One run, for which it only commits. */
int baseline_produce(const char *feed, uint64_t pages) {
    gpustage_producer *producer;
    struct gpustage_span span;

    int r = gpustage_producer_open(connection, feed, 0, &producer);
    while (r == 0 && pages) {
        r = gpustage_producer_acquire(producer, (uint32_t)pages, GPUSTAGE_FOREVER, &span);
        if (r < 0)
            break;
        r = gpustage_producer_commit(producer, &span, span.pages * span.stride, NULL, NULL);
        pages -= span.pages;
    }
    int closed = gpustage_producer_close(producer);
    return r < 0 ? r : closed;
}

/* Calls work() for each window of one run. */
int baseline_read(const char *feed, uint32_t pages, void (*work)(void), gpustage_stream stream) {
    struct gpustage_window window = {0};
    gpustage_reader *reader;

    int r = gpustage_reader_open(connection, feed, NULL, 0, &reader);
    while (r == 0 && !(window.flags & GPUSTAGE_WINDOW_LAST)) {
        r = gpustage_reader_acquire(reader, pages, GPUSTAGE_FOREVER, &window);
        if (r < 0)
            break;
        if (window.pages)
            work();
        r = gpustage_reader_release(reader, &window, window.pages, stream);
    }
    int closed = gpustage_reader_close(reader);
    return r < 0 ? r : closed;
}
