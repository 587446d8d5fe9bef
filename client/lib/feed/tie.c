#include "client/lib/feed/tie.h"

#include <stdio.h>

void tie_init(struct tie *tie, gpustage *connection,
              void (*retire)(struct order *, struct held *)) {
    *tie = (struct tie){.connection = connection_keep(connection),
                        .handle = connection_number(connection),
                        .sleeper.bell = -1};
    order_init(&tie->order, retire);
    pthread_mutex_init(&tie->waiting, NULL);
}

static int import_host(struct descriptors *fds, enum feed_descriptor which, unsigned flags,
                       size_t size, struct memory **memory) {
    return memory_import(NULL, flags, take_fd(&fds->fds[which]), memory_round(NULL, 0, size),
                         memory);
}

static int map_data(struct tie *tie, struct descriptors *fds, bool producer) {
    const struct feed_shape *shape = &tie->shape;
    bool slots = producer && shape->slots;
    struct device *device;

    if (slots && !shape->slots_on_gpu)
        return import_host(fds, FEED_FD_DATA, 0, shape->slots_size, &tie->data);
    TRY(connection_device(tie->connection, &device));
    return memory_import(device, slots ? MEMORY_GPU : MEMORY_GPU | MEMORY_TWICE,
                         take_fd(&fds->fds[FEED_FD_DATA]),
                         slots ? shape->slots_size : shape->ring_size, &tie->data);
}

static int map(struct tie *tie, struct descriptors *fds, bool producer) {
    if (fds->count != FEED_FD_COUNT)
        return fail(-EMFILE, "this process has run out of descriptors");
    TRY(import_host(fds, FEED_FD_STATE, MEMORY_READ_ONLY, sizeof *tie->state, &tie->state_memory));
    tie->state = (struct feed_state *)tie->state_memory->base;
    tie->shape = tie->state->shape;
    tie->sleeper.state = tie->state;
    tie->sleeper.bell = take_fd(&fds->fds[FEED_FD_BELL]);

    TRY(import_host(fds, FEED_FD_PAGE, 0,
                    producer ? producer_page_size(&tie->shape) : sizeof(struct reader_page),
                    &tie->page));
    if (!producer)
        TRY(import_host(fds, FEED_FD_TABLE, MEMORY_READ_ONLY | MEMORY_TWICE,
                        tie->shape.table_pages * sizeof(struct page), &tie->table));
    return map_data(tie, fds, producer);
}

int tie_open(struct tie *tie, json_t *given, bool producer) {
    AUTO_JSON json_t *request = given;
    AUTO_JSON json_t *reply = NULL;
    struct descriptors fds;
    uint64_t layout = 0;

    if (!request)
        return fail(-EINVAL, "the name of a feed or reader is missing, or is not UTF-8");
    TRY(field_set_number(request, "handle", tie->handle));
    TRY(connection_call(tie->connection, TAKE(request), CALL_REPEATABLE, &reply, &fds));
    tie->attached = true;

    field_number(reply, "layout", OPTIONAL, &layout);
    int r = layout == FEED_LAYOUT
                ? map(tie, &fds, producer)
                : fail(-EPROTO, "gpustaged has feeds of layout %llu, and this libgpustage reads %d",
                       (unsigned long long)layout, FEED_LAYOUT);
    descriptors_close(&fds);
    return r;
}

int tie_call(struct tie *tie, json_t *given, uint64_t deadline) {
    AUTO_JSON json_t *request = given;

    TRY(field_set_number(request, "handle", tie->handle));
    for (uint64_t pause = 100 * MICROSECOND;; pause = MIN(2 * pause, 20 * MILLISECOND)) {
        int r = connection_call(tie->connection, json_incref(request), CALL_REPEATABLE, NULL, NULL);
        if (r != -EAGAIN)
            return r;
        if (now_ns() >= deadline)
            return -ETIMEDOUT;
        struct timespec span = to_timespec(pause);
        if (nanosleep(&span, NULL) < 0)
            return fail_errno("the wait ended early");
    }
}

int tie_detach(struct tie *tie, const char *op) {
    char error[ERROR_MAX];

    if (!tie->attached)
        return 0;
    tie->attached = false;
    pthread_mutex_lock(&tie->order.lock);
    int unsettled = order_settle(&tie->order);
    pthread_mutex_unlock(&tie->order.lock);
    snprintf(error, sizeof error, "%s", error_message());

    TRY(tie_call(tie, json_pack("{s:s}", "op", op), NEVER));
    return fail(unsettled, "%s", error);
}

int tie_close(struct tie *tie, const char *op) {
    int r = tie_detach(tie, op);

    order_clear(&tie->order);
    /* Work on pages that were never given back may still be running. */
    if (tie->data && tie->data->device && tie->order.oldest < tie->order.next)
        device_synchronize(tie->data->device);
    memory_free(tie->data);
    memory_free(tie->table);
    memory_free(tie->page);
    memory_free(tie->state_memory);
    close_fd(&tie->sleeper.bell);
    pthread_mutex_destroy(&tie->waiting);
    gpustage_disconnect(tie->connection);
    return r;
}

int tie_begin_wait(struct tie *tie, uint64_t deadline) {
    if (deadline == NEVER)
        return -pthread_mutex_lock(&tie->waiting);
    if (pthread_mutex_trylock(&tie->waiting) == 0)
        return 0;

    struct timespec until = to_timespec(clock_ns(CLOCK_REALTIME) + excess(deadline, now_ns()));
    if (pthread_mutex_timedlock(&tie->waiting, &until) != 0)
        return fail(-ETIMEDOUT, "the wait timed out");
    return 0;
}

void tie_info(const struct tie *tie, struct gpustage_feed_info *info) {
    *info = (struct gpustage_feed_info){
        .page_size = tie->shape.page_size,
        .ring_pages = tie->shape.ring_pages,
        .slots = tie->shape.slots,
        .slot_stride = tie->shape.slot_stride,
        .slot_offset = tie->shape.slot_offset,
        .slots_on_gpu = (uint32_t)tie->shape.slots_on_gpu,
        .overwrite = (uint32_t)word_load(&tie->state->overwrite),
    };
}
