#include "client/ctl/network/capture_sink.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/ctl/feed/producing.h"
#include "client/lib/feed/producer.h"
#include "proto/packets/assembler.h"

#define GATHER_SIZE (64 * KIB)
#define PROGRESS_DATAGRAMS 256

struct capture_sink {
    struct producing *producing;

    struct outlet outlet;
    struct assembler *assembler; /* NULL unless the feed is udp */
    uint64_t datagrams;
    uint64_t counters_before[SOURCE_COUNTER_COUNT];

    char *gathered; /* otherwise payloads wait here */
    size_t filled, room;
};

static int wait_for_slot(struct outlet *outlet, uint64_t end) {
    struct capture_sink *sink = CONTAINER_OF(outlet, struct capture_sink, outlet);
    int r;

    do {
        TRY(producing_check(sink->producing));
        r = slots_wait(outlet->slots, end, deadline_after(WAIT_SLICE_MS));
    } while (!is_wait_over(r));
    return r;
}

static int start_run(struct outlet *outlet) {
    struct capture_sink *sink = CONTAINER_OF(outlet, struct capture_sink, outlet);
    return gpustage_producer_start_run(sink->producing->producer, NULL, 0, GPUSTAGE_FOREVER);
}

static int prepare_assembler(struct capture_sink *sink, const struct packet_format *format) {
    gpustage_producer *producer = sink->producing->producer;
    void *memory;
    size_t size;

    TRY(gpustage_producer_slots(producer, &memory, &size));
    sink->outlet =
        (struct outlet){producer_slots(producer), memory, NULL, wait_for_slot, start_run};
    for (size_t i = 0; i < SOURCE_COUNTER_COUNT; i++)
        sink->counters_before[i] = word_load(&sink->outlet.slots->page->counters[i]);
    return assembler_create(format, &sink->outlet, &sink->assembler);
}

int capture_sink_open(struct invocation *invocation, const struct packet_format *format,
                      struct capture_sink **out) {
    AUTO(capture_sink_free) struct capture_sink *sink = calloc(1, sizeof *sink);
    if (!sink)
        return fail_memory();
    TRY(producing_open(invocation, GPUSTAGE_REPLAY, &sink->producing));

    if (format) {
        TRY(prepare_assembler(sink, format));
    } else {
        sink->room = round_up(GATHER_SIZE, sink->producing->info.page_size);
        sink->gathered = malloc(sink->room);
        if (!sink->gathered)
            return fail_memory();
    }
    TRY(producing_start(sink->producing, NULL, 0));
    *out = TAKE(sink);
    return 0;
}

void capture_sink_free(struct capture_sink *sink) {
    if (!sink)
        return;
    assembler_free(sink->assembler);
    producing_free(sink->producing);
    free(sink->gathered);
    free(sink);
}

static int send_gathered(struct capture_sink *sink) {
    size_t size = sink->filled;

    sink->filled = 0;
    return producing_send(sink->producing, sink->gathered, size);
}

int capture_sink_add(struct capture_sink *sink, const uint8_t *payload, size_t size) {
    if (sink->assembler) {
        sink->producing->bytes += size;
        if (++sink->datagrams % PROGRESS_DATAGRAMS == 0)
            TRY(producing_check(sink->producing));
        return assembler_add(sink->assembler, &(struct datagram){.bytes = payload, .size = size},
                             0);
    }
    for (size_t done = 0, part; done < size; done += part) {
        part = MIN(size - done, sink->room - sink->filled);
        memcpy(sink->gathered + sink->filled, payload + done, part);
        sink->filled += part;
        if (sink->filled == sink->room)
            TRY(send_gathered(sink));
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

int capture_sink_flush(struct capture_sink *sink) {
    if (!sink->assembler)
        return send_gathered(sink);
    TRY(assembler_finish(sink->assembler));
    tell_of_trouble(sink);
    return 0;
}

int capture_sink_finish(struct capture_sink *sink) {
    struct producing *producing = sink->producing;

    TRY(producing_finish(producing));
    printf("replayed %s\n", progress_rate(&producing->line, producing->bytes).text);
    return 0;
}
