#include "client/ctl/network/capture_sink.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/ctl/command.h"
#include "client/lib/feed/producer.h"
#include "proto/packets/assembler.h"

/* A signal that comes between two waits is noticed after this long. */
#define WAIT_SLICE_MS 200

struct capture_sink {
    gpustage *connection;
    gpustage_producer *producer;
    struct gpustage_feed_info info;

    struct outlet outlet;
    struct assembler *assembler; /* NULL unless the feed is udp */
    uint64_t counters_before[SOURCE_COUNTER_COUNT];

    uint8_t *page; /* otherwise payloads are gathered here */
    size_t filled;
};

static int check_interrupt(int result) {
    return result == -ETIMEDOUT && interrupted ? fail(-EINTR, "interrupted") : result;
}

static int wait_for_slot(struct outlet *outlet, uint64_t end) {
    int r = -ETIMEDOUT;

    while (r == -ETIMEDOUT)
        r = check_interrupt(slots_wait(outlet->slots, end, deadline_after(WAIT_SLICE_MS)));
    return r;
}

static int start_run(struct outlet *outlet) {
    struct capture_sink *sink = CONTAINER_OF(outlet, struct capture_sink, outlet);
    return gpustage_producer_start_run(sink->producer, NULL, 0, GPUSTAGE_FOREVER);
}

static int prepare_assembler(struct capture_sink *sink, const struct packet_format *format) {
    void *memory;
    size_t size;

    TRY(gpustage_producer_slots(sink->producer, &memory, &size));
    sink->outlet =
        (struct outlet){producer_slots(sink->producer), memory, NULL, wait_for_slot, start_run};
    for (size_t i = 0; i < SOURCE_COUNTER_COUNT; i++)
        sink->counters_before[i] = word_load(&sink->outlet.slots->page->counters[i]);
    return assembler_create(format, &sink->outlet, &sink->assembler);
}

int capture_sink_open(gpustage *connection, const char *feed, const struct packet_format *format,
                      struct capture_sink **out) {
    struct capture_sink *sink = *out = calloc(1, sizeof *sink);
    if (!sink)
        return fail_memory();
    sink->connection = connection;
    TRY(gpustage_producer_open(connection, feed, GPUSTAGE_REPLAY, &sink->producer));
    gpustage_producer_info(sink->producer, &sink->info);

    if (format)
        TRY(prepare_assembler(sink, format));
    else if (!(sink->page = malloc(sink->info.page_size)))
        return fail_memory();
    return start_run(&sink->outlet);
}

static int commit_gathered(struct capture_sink *sink) {
    struct gpustage_span span;
    size_t size = sink->filled;
    int r = -ETIMEDOUT;

    while (r == -ETIMEDOUT)
        r = check_interrupt(gpustage_producer_acquire(sink->producer, 1, WAIT_SLICE_MS, &span));
    TRY(r);
    if (sink->info.slots && !sink->info.slots_on_gpu)
        memcpy(span.data, sink->page, size);
    else
        TRY(gpustage_memcpy(sink->connection, span.data, sink->page, size));
    sink->filled = 0;
    return gpustage_producer_commit(sink->producer, &span, size, NULL, GPUSTAGE_NO_GPU_WORK);
}

int capture_sink_add(struct capture_sink *sink, const uint8_t *payload, size_t size) {
    if (sink->assembler)
        return assembler_add(sink->assembler, &(struct datagram){.bytes = payload, .size = size},
                             0);

    for (size_t done = 0, part; done < size; done += part) {
        part = MIN(size - done, sink->info.page_size - sink->filled);
        memcpy(sink->page + sink->filled, payload + done, part);
        sink->filled += part;
        if (sink->filled == sink->info.page_size)
            TRY(commit_gathered(sink));
    }
    return 0;
}

static uint64_t counted(const struct capture_sink *sink, enum source_counter counter) {
    return word_load(&sink->outlet.slots->page->counters[counter]) - sink->counters_before[counter];
}

static void tell_of_trouble(const struct capture_sink *sink) {
    static const struct {
        enum source_counter counter;
        const char *name;
    } troubles[] = {
        {COUNTER_PACKETS_WRONG_SIZE, "of the wrong size"},
        {COUNTER_PACKETS_LATE, "late"},
        {COUNTER_PACKETS_DUPLICATE, "duplicate"},
        {COUNTER_PACKETS_STRAY, "stray"},
        {COUNTER_PACKETS_MISSING, "missing (filled with zeros)"},
        {COUNTER_SEQUENCE_JUMPS, "jumped and started a new run"},
    };
    char list[512] = "";

    for (size_t i = 0; i < COUNT_OF(troubles); i++) {
        size_t used = strlen(list);
        if (counted(sink, troubles[i].counter))
            snprintf(list + used, sizeof list - used, "; %" PRIu64 " %s",
                     counted(sink, troubles[i].counter), troubles[i].name);
    }
    if (*list)
        complain("%" PRIu64 " of %" PRIu64 " packets placed%s",
                 counted(sink, COUNTER_PACKETS_PLACED), counted(sink, COUNTER_PACKETS_RECEIVED),
                 list);
}

int capture_sink_finish(struct capture_sink *sink) {
    if (!sink->assembler)
        return sink->filled ? commit_gathered(sink) : 0;
    TRY(assembler_finish(sink->assembler));
    tell_of_trouble(sink);
    return 0;
}

int capture_sink_close(struct capture_sink *sink, int result) {
    AUTO_FREE struct capture_sink *closing = sink;
    char error[ERROR_MAX];

    if (!closing)
        return result;
    snprintf(error, sizeof error, "%s", error_message());
    assembler_free(closing->assembler);
    free(closing->page);
    if (result < 0 && closing->producer)
        gpustage_producer_stop_run(closing->producer, true, 0);
    int closed = gpustage_producer_close(closing->producer);
    return result < 0 ? fail(result, "%s", error) : closed;
}
