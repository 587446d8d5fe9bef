#include "client/lib/feed/producer.h"

#include <inttypes.h>
#include <string.h>

#include "client/lib/feed/tie.h"

struct gpustage_producer {
    struct tie tie;
    struct slots slots;
    uint64_t acquired; /* the position of the next span; under the order's lock */
};

static void retire_span(struct order *order, struct held *span) {
    gpustage_producer *producer = CONTAINER_OF(order, gpustage_producer, tie.order);
    slots_commit(&producer->slots, span->end);
}

int gpustage_producer_open(gpustage *connection, const char *feed, unsigned flags,
                           gpustage_producer **out) {
    *out = NULL;
    TRY(check_process());
    if (flags & ~(unsigned)(GPUSTAGE_CANNOT_WAIT | GPUSTAGE_REPLAY))
        return fail(-EINVAL, "%#x are not flags of a producer", flags);
    AUTO_FREE gpustage_producer *producer = calloc(1, sizeof *producer);
    if (!producer)
        return fail_memory();
    struct tie *tie = &producer->tie;

    tie_init(tie, connection, retire_span);
    int r = tie_open(tie,
                     json_pack("{s:s, s:s, s:b, s:b}", "op", "producer.open", "feed", feed,
                               "can_wait", !(flags & GPUSTAGE_CANNOT_WAIT), "replay",
                               (flags & GPUSTAGE_REPLAY) != 0),
                     true);
    if (r < 0) {
        tie_close(tie, "producer.close");
        return r;
    }
    struct producer_page *page = (struct producer_page *)tie->page->base;
    tie->sleeper.alarm = &page->alarm;
    producer->slots = (struct slots){tie->sleeper, page};
    producer->acquired = slots_committed(&producer->slots);
    *out = TAKE(producer);
    return 0;
}

/* The committed pages that wait behind a span which is not. The order must have settled. */
static uint64_t stranded_pages(const struct order *order) {
    uint64_t pages = 0;
    for (uint64_t ticket = order->oldest; ticket < order->next; ticket++)
        if (order_at(order, ticket)->given_up)
            pages += order_at(order, ticket)->end - order_at(order, ticket)->first;
    return pages;
}

int producer_detach(gpustage_producer *producer) {
    struct tie *tie = &producer->tie;

    TRY(check_process());
    if (!tie->attached)
        return 0;
    pthread_mutex_lock(&tie->order.lock);
    int r = order_settle(&tie->order);
    /* Work on a span that was never committed must not write over the next producer's pages. */
    if (tie->data->device && tie->order.oldest < tie->order.next)
        device_synchronize(tie->data->device);
    uint64_t stranded = stranded_pages(&tie->order);
    if (stranded)
        slots_lose(&producer->slots, stranded, COUNTER_PAGES_LOST_SOURCE);
    pthread_mutex_unlock(&tie->order.lock);

    if (r < 0 || stranded)
        tie_call(tie, json_pack("{s:s, s:b}", "op", "producer.stop", "aborted", true), 0);
    if (r == 0 && stranded)
        r = fail(-EINVAL, "%" PRIu64 " committed pages are lost behind a span that never was",
                 stranded);
    if (r == 0)
        r = slots_check(&producer->slots);
    TRY(tie_detach(tie, "producer.close"));
    return r;
}

int gpustage_producer_close(gpustage_producer *producer) {
    if (!producer)
        return 0;
    TRY(check_process());
    int r = producer_detach(producer);
    tie_close(&producer->tie, "producer.close");
    free(producer);
    return r;
}

void gpustage_producer_info(const gpustage_producer *producer, struct gpustage_feed_info *info) {
    tie_info(&producer->tie, info);
}

/* A run's edge falls after all that has been committed, so that must have reached the daemon. */
static int change_run(gpustage_producer *producer, json_t *given, int timeout_ms) {
    AUTO_JSON json_t *request = given;
    struct order *order = &producer->tie.order;
    {
        LOCKED(&order->lock);
        TRY(order_settle(order));
        if (stranded_pages(order))
            return fail(-EBUSY, "a committed span still waits for an earlier one: commit that "
                                "before the run changes");
    }
    return tie_call(&producer->tie, TAKE(request), deadline_after(timeout_ms));
}

static int add_key(json_t *header, const struct gpustage_key *entry) {
    if (!entry->key || !entry->value)
        return fail(-EINVAL, "a header key or value is NULL");
    if (json_object_get(header, entry->key))
        return fail(-EINVAL, "the header has the key \"%.64s\" twice", entry->key);
    if (json_object_set_new(header, entry->key, json_string(entry->value)) < 0)
        return fail(-EINVAL, "the header key \"%.64s\" or its value is not UTF-8", entry->key);
    return 0;
}

int gpustage_producer_start_run(gpustage_producer *producer, const struct gpustage_key *keys,
                                size_t count, int timeout_ms) {
    TRY(check_process());
    AUTO_JSON json_t *header = json_object();
    if (!header)
        return fail_memory();
    for (size_t i = 0; i < count; i++)
        TRY(add_key(header, &keys[i]));

    /* The token need only differ from that of this producer's last run. */
    json_int_t token = (json_int_t)connection_number(producer->tie.connection);
    return change_run(
        producer,
        json_pack("{s:s, s:O, s:I}", "op", "producer.start", "header", header, "token", token),
        timeout_ms);
}

int gpustage_producer_stop_run(gpustage_producer *producer, int aborted, int timeout_ms) {
    TRY(check_process());
    return change_run(producer, json_pack("{s:s, s:b}", "op", "producer.stop", "aborted", aborted),
                      timeout_ms);
}

/* Returns 1 with a span, or 0 with the position that must first become writable. */
static int take_span(gpustage_producer *producer, uint32_t pages, struct gpustage_span *span,
                     uint64_t *needed) {
    struct tie *tie = &producer->tie;
    const struct feed_shape *shape = &tie->shape;
    struct held *held;

    LOCKED(&tie->order.lock);
    TRY(order_check(&tie->order));
    uint64_t first = producer->acquired;
    uint64_t writable = feed_writable(tie->state);
    *needed = first + (shape->slots ? 1 : pages);
    if (writable < *needed)
        return 0;

    uint64_t slot = shape->slots ? first % shape->slots : 0;
    if (shape->slots)
        pages = (uint32_t)MIN(pages, MIN(writable - first, shape->slots - slot));
    TRY(order_add(&tie->order, first, first + pages, &held));
    producer->acquired = held->end;
    *span = (struct gpustage_span){
        .data = tie->data->base +
                (shape->slots ? slot_payload(shape, first) : ring_offset(shape, first)),
        .stride = shape->slot_stride,
        .pages = pages,
        .slot = (uint32_t)slot,
        .ticket = tie->order.next - 1,
    };
    return 1;
}

int gpustage_producer_acquire(gpustage_producer *producer, uint32_t pages, int timeout_ms,
                              struct gpustage_span *span) {
    struct tie *tie = &producer->tie;
    uint64_t needed;

    TRY(check_process());
    if (!pages || (!tie->shape.slots && pages > window_pages_max(&tie->shape)))
        return fail(-EINVAL, "a span of feed %s has 1 to %" PRIu64 " pages, not %u",
                    tie->state->name, window_pages_max(&tie->shape), pages);
    TRY(slots_check(&producer->slots));
    int r = take_span(producer, pages, span, &needed);
    if (r)
        return MIN(r, 0);

    uint64_t deadline = deadline_after(timeout_ms);
    TRY(tie_begin_wait(tie, deadline));
    while ((r = take_span(producer, pages, span, &needed)) == 0 &&
           (r = slots_wait(&producer->slots, needed, deadline)) == 0)
        continue;
    pthread_mutex_unlock(&tie->waiting);
    return MIN(r, 0);
}

static void describe_pages(const gpustage_producer *producer, uint64_t first, size_t size,
                           const struct gpustage_page_details *details) {
    uint64_t page_size = producer->tie.shape.page_size;

    for (uint64_t i = 0; i * page_size < size; i++) {
        struct commit *commit = slots_describe(&producer->slots, first + i,
                                               (uint32_t)MIN(page_size, size - i * page_size));
        if (!details)
            continue;
        commit->time_ns = details[i].time_ns;
        commit->flags = details[i].flags;
        memcpy(commit->user, details[i].user, sizeof commit->user);
        memcpy(commit->packets, details[i].packets, sizeof commit->packets);
    }
}

/* Deals with the GPU work on a span. Gives the device if the commit must still follow `stream`. */
static int finish_filling(gpustage_producer *producer, char *data, size_t size,
                          gpustage_stream stream, struct device **device) {
    struct tie *tie = &producer->tie;
    bool named = stream && stream != GPUSTAGE_NO_GPU_WORK;
    size_t tail = round_up(size, tie->shape.page_size) - size;

    *device = tie->data->device;
    if (named && !*device)
        TRY(connection_device(tie->connection, device));
    if (!stream && *device)
        TRY(device_synchronize(*device));
    /* With no slots there is no drain to clear the rest of a short page. */
    if (tail && *device && !tie->shape.slots) {
        TRY(stream_zero(*device, named ? stream : tie->connection->stream, data + size, tail));
        if (!named)
            TRY(stream_wait(*device, tie->connection->stream));
    }
    if (!named)
        *device = NULL;
    return 0;
}

int gpustage_producer_commit(gpustage_producer *producer, const struct gpustage_span *span,
                             size_t size, const struct gpustage_page_details *details,
                             gpustage_stream stream) {
    struct order *order = &producer->tie.order;
    uint64_t pages = divide_up(size, producer->tie.shape.page_size);
    struct device *device;
    struct held *held;

    TRY(check_process());
    TRY(slots_check(&producer->slots));
    LOCKED(&order->lock);
    TRY(order_find(order, span->ticket, "span", &held));
    if (pages > held->end - held->first)
        return fail(-EINVAL, "%zu bytes are more than the span's %" PRIu64 " pages hold", size,
                    held->end - held->first);
    if (pages < held->end - held->first && span->ticket != order->next - 1)
        return fail(-EINVAL, "only the newest span may leave pages unused");

    TRY(finish_filling(producer, span->data, size, stream, &device));
    describe_pages(producer, held->first, size, details);
    if (span->ticket == order->next - 1)
        producer->acquired = held->end = held->first + pages;
    return order_give_up(order, held, device, stream);
}

int gpustage_producer_lose(gpustage_producer *producer, uint64_t pages, enum gpustage_loss cause) {
    TRY(check_process());
    TRY(slots_check(&producer->slots));
    if (pages > UINT64_C(1) << 48)
        return fail(-EINVAL, "%" PRIu64 " lost pages cannot be right", pages);
    LOCKED(&producer->tie.order.lock);
    if (cause == GPUSTAGE_LOST_NO_SLOT)
        slots_overrun(&producer->slots, pages);
    else
        slots_lose(&producer->slots, pages, COUNTER_PAGES_LOST_SOURCE);
    return 0;
}

int gpustage_producer_slots(gpustage_producer *producer, void **base, size_t *size) {
    TRY(check_process());
    *base = producer->tie.data->base;
    *size = producer->tie.data->size;
    return 0;
}

int gpustage_producer_dma_buf(gpustage_producer *producer) {
    TRY(check_process());
    return memory_dma_buf(producer->tie.data);
}

int gpustage_producer_fd(const gpustage_producer *producer) {
    TRY(check_process());
    return producer->tie.sleeper.bell;
}

const struct slots *producer_slots(gpustage_producer *producer) {
    return &producer->slots;
}
