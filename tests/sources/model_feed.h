/* The assembler on a feed in plain memory, whose pages go to a function. It needs only proto/. */
#pragma once

#include <string.h>

#include "proto/error.h"
#include "proto/packets/assembler.h"

#define MODEL_RING_PAGES 4096

struct model_feed {
    struct packet_format format;
    struct feed_state *state;
    struct slots slots;
    struct outlet outlet;
    struct sender_counters senders[SENDERS_MAX];
    struct assembler *assembler;
    uint64_t run;
    bool stalled; /* the drain frees no slot */
    void (*on_page)(struct model_feed *, const struct commit *, const uint8_t *data);
};

/* A slot that is given back is scribbled on, so that stale bytes never pass for zeros. */
static inline void model_drain(struct model_feed *feed) {
    const struct feed_shape *shape = &feed->state->shape;
    uint64_t position = word_load(&feed->state->published);

    for (; position < slots_committed(&feed->slots); position++) {
        char *data = feed->outlet.slot_memory + slot_payload(shape, position);
        feed->on_page(feed, &feed->slots.page->commits[position % shape->slots], (uint8_t *)data);
        memset(data, 0xee, shape->page_size);
    }
    word_store(&feed->state->published, position);
}

static inline int model_wait(struct outlet *outlet, uint64_t end) {
    struct model_feed *feed = CONTAINER_OF(outlet, struct model_feed, outlet);

    if (feed->stalled)
        return -ETIMEDOUT;
    model_drain(feed);
    /* Otherwise the assembler holds every slot itself, and a real wait would never end. */
    if (feed_writable(feed->state) < end)
        abort();
    return 0;
}

static inline int model_start_run(struct outlet *outlet) {
    struct model_feed *feed = CONTAINER_OF(outlet, struct model_feed, outlet);

    model_drain(feed);
    feed->run++;
    return 0;
}

/* Takes over `given`, an object of settings. Set `on_page` first. */
static inline int model_open(struct model_feed *feed, json_t *given, uint64_t slots) {
    AUTO_JSON json_t *settings = given;
    const char *key;

    TRY(packet_format_read(settings, &feed->format, &key));
    uint64_t page_size = feed->format.page_packets * feed->format.payload_size;
    struct feed_shape shape = {.page_size = page_size,
                               .ring_pages = MODEL_RING_PAGES,
                               .slots = slots,
                               .slot_stride = page_size + 3,
                               .slot_offset = 3};
    /* Far less than the whole is touched, so one zeroed state serves every model in turn. */
    static struct feed_state state;
    state.shape = shape;
    word_store(&state.published, 0);
    feed->state = &state;

    feed->slots = (struct slots){{.state = &state},
                                 aligned_alloc(2 * (size_t)CACHE_LINE, producer_page_size(&shape))};
    feed->outlet = (struct outlet){&feed->slots, malloc(slots * shape.slot_stride), feed->senders,
                                   model_wait, model_start_run};
    if (!feed->slots.page || !feed->outlet.slot_memory)
        abort();
    memset(feed->slots.page, 0, producer_page_size(&shape));
    memset(feed->outlet.slot_memory, 0xee, slots * shape.slot_stride);
    return assembler_create(&feed->format, &feed->outlet, &feed->assembler);
}

static inline void model_close(struct model_feed *feed) {
    assembler_free(feed->assembler);
    free(feed->outlet.slot_memory);
    free(feed->slots.page);
}

static inline uint64_t model_count(const struct model_feed *feed, enum source_counter counter) {
    return word_load(&feed->slots.page->counters[counter]);
}

/* Whether every datagram has been counted under exactly one outcome. */
static inline bool model_adds_up(const struct model_feed *feed) {
    return model_count(feed, COUNTER_PACKETS_RECEIVED) ==
           model_count(feed, COUNTER_PACKETS_PLACED) + model_count(feed, COUNTER_PACKETS_LATE) +
               model_count(feed, COUNTER_PACKETS_DUPLICATE) +
               model_count(feed, COUNTER_PACKETS_STRAY) +
               model_count(feed, COUNTER_PACKETS_WRONG_SIZE) +
               model_count(feed, COUNTER_PACKETS_NO_SLOT);
}
