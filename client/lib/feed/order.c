#include "client/lib/feed/order.h"

#include <stdio.h>

#include "proto/thread.h"

void order_init(struct order *order, void (*retire)(struct order *, struct held *)) {
    /* Tickets start at 1, so that a zeroed span or window is no ticket. */
    *order = (struct order){.retire = retire, .oldest = 1, .next = 1};
    pthread_mutex_init(&order->lock, NULL);
    pthread_cond_init(&order->changed, NULL);
}

void order_clear(struct order *order) {
    if (order->watching) {
        pthread_mutex_lock(&order->lock);
        order->closing = true;
        pthread_cond_broadcast(&order->changed);
        pthread_mutex_unlock(&order->lock);
        pthread_join(order->watcher, NULL);
    }
    for (uint64_t i = 0; i < order->capacity; i++)
        marker_free(order->device, order->entries[i].marker);
    free(order->entries);
    pthread_cond_destroy(&order->changed);
    pthread_mutex_destroy(&order->lock);
}

static int grow(struct order *order) {
    uint64_t capacity = MAX(2 * order->capacity, 16);
    struct held *entries = calloc(capacity, sizeof *entries);
    if (!entries)
        return fail_memory();

    for (uint64_t ticket = order->oldest; ticket < order->next; ticket++)
        entries[ticket % capacity] = *order_at(order, ticket);
    free(order->entries);
    order->entries = entries;
    order->capacity = capacity;
    return 0;
}

int order_add(struct order *order, uint64_t first, uint64_t end, struct held **out) {
    if (order->next - order->oldest == order->capacity)
        TRY(grow(order));
    struct held *held = *out = order_at(order, order->next++);
    *held = (struct held){.first = first, .end = end, .marker = held->marker};
    return 0;
}

int order_check(const struct order *order) {
    return order->failure ? fail(order->failure, "%s", order->failure_text) : 0;
}

int order_find(const struct order *order, uint64_t ticket, const char *what, struct held **held) {
    TRY(order_check(order));
    if (ticket < order->oldest || ticket >= order->next || order_at(order, ticket)->given_up)
        return fail(-EINVAL, "this %s is not held: it was given back already", what);
    *held = order_at(order, ticket);
    return 0;
}

/* The oldest entry, if it waits for nothing but the GPU. */
static struct held *awaited(const struct order *order) {
    struct held *held = order->oldest < order->next ? order_at(order, order->oldest) : NULL;
    return held && held->given_up && !order->failure ? held : NULL;
}

static void retire_ready(struct order *order) {
    for (struct held *held; (held = awaited(order)) && !held->marked; order->oldest++)
        order->retire(order, held);
    if (order->watching)
        pthread_cond_broadcast(&order->changed);
}

static void *watch(void *argument) {
    struct order *order = argument;

    LOCKED(&order->lock);
    while (!order->closing) {
        if (!awaited(order)) {
            pthread_cond_wait(&order->changed, &order->lock);
            continue;
        }
        struct marker *marker = awaited(order)->marker;
        pthread_mutex_unlock(&order->lock);
        int r = marker_wait(order->device, marker);
        pthread_mutex_lock(&order->lock);

        order_at(order, order->oldest)->marked = false;
        if (r < 0) {
            order->failure = r;
            snprintf(order->failure_text, sizeof order->failure_text, "%s", error_message());
        }
        retire_ready(order);
    }
    return NULL;
}

static int mark(struct order *order, struct held *held, struct device *device,
                struct stream *stream) {
    if (!order->watching) {
        order->device = device;
        TRY(thread_start(&order->watcher, "gpustage-order", watch, order));
        order->watching = true;
    }
    if (!held->marker)
        TRY(marker_create(device, &held->marker));
    TRY(marker_record(device, held->marker, stream));
    held->marked = true;
    return 0;
}

int order_give_up(struct order *order, struct held *held, struct device *device,
                  struct stream *stream) {
    if (device)
        TRY(mark(order, held, device, stream));
    held->given_up = true;
    retire_ready(order);
    return 0;
}

int order_settle(struct order *order) {
    while (awaited(order))
        pthread_cond_wait(&order->changed, &order->lock);
    return order_check(order);
}
