/* For tests of the public API: memory of every kind that a transfer can name, and both ways in. */
#pragma once

#include "client/lib/connection.h"
#include "tests/support/support.h"

enum place_kind {
    PLACE_HOST,    /* a host buffer */
    PLACE_GPU,     /* a GPU buffer */
    PLACE_MALLOC,  /* the caller's own */
    PLACE_POINTER, /* a bare device pointer, which only a stream takes */
    PLACE_KINDS,
};

struct place {
    gpustage *connection;
    enum place_kind kind;
    gpustage_buffer *buffer;
    char *data;
    size_t size;
};

static inline gpustage *connection_of(void **state) {
    return ((struct test_daemon *)*state)->connection;
}

static inline struct place place_create(gpustage *connection, enum place_kind kind, size_t size) {
    struct gpustage_buffer_info info = {size, kind == PLACE_GPU || kind == PLACE_POINTER};
    struct place place = {.connection = connection, .kind = kind, .size = size};

    if (kind == PLACE_MALLOC) {
        place.data = calloc(size, 1);
    } else {
        ok(gpustage_buffer_create(connection, NULL, &info, &place.buffer));
        ok(gpustage_buffer_data(place.buffer, (void **)&place.data));
    }
    assert_non_null(place.data);
    return place;
}

static inline void auto_place_free(struct place *place) {
    if (place->buffer)
        ok(gpustage_buffer_close(place->buffer));
    else
        free(place->data);
}
#define AUTO_PLACE AUTO(place_free) struct place

static inline struct gpustage_region place_region(const struct place *place, uint64_t offset,
                                                  uint64_t size) {
    if (place->kind == PLACE_HOST || place->kind == PLACE_GPU)
        return (struct gpustage_region){place->buffer, offset, size};
    return (struct gpustage_region){NULL, offset, size, place->data, place->kind == PLACE_POINTER};
}

static inline struct gpustage_region whole(const struct place *place) {
    return place_region(place, 0, place->size);
}

static inline void place_move(const struct place *place, void *to, const void *from, size_t size) {
    if (place->kind == PLACE_HOST || place->kind == PLACE_MALLOC)
        memcpy(to, from, size);
    else if (size)
        ok(gpustage_memcpy(place->connection, to, from, size));
}

static inline void place_write(const struct place *place, size_t at, const void *from,
                               size_t size) {
    place_move(place, place->data + at, from, size);
}

static inline void assert_holds(const struct place *place, const void *expected, size_t size) {
    AUTO_FREE char *found = malloc(size + 1);

    place_move(place, found, place->data, size);
    if (memcmp(found, expected, size) == 0)
        return;
    size_t at = 0;
    while (found[at] == ((const char *)expected)[at])
        at++;
    fail_msg("byte %zu of %zu is wrong", at, size);
}

/* The caller frees it. */
static inline char *random_bytes(uint64_t *seed, size_t size) {
    uint64_t *words = malloc(size + sizeof *words);

    assert_non_null(words);
    for (size_t i = 0; i * sizeof *words < size; i++)
        words[i] = random_next(seed);
    return (char *)words;
}

enum way {
    WAY_TICKET,
    WAY_STREAM,
    WAYS,
};

static inline int submit(gpustage *connection, struct gpustage_transfer transfer,
                         uint64_t *ticket) {
    transfer.struct_size = sizeof transfer;
    return gpustage_transfer_submit(connection, &transfer, ticket);
}

/* Runs a transfer to its end. */
static inline int run_by(enum way way, gpustage *connection, struct gpustage_transfer transfer) {
    uint64_t ticket;

    transfer.struct_size = sizeof transfer;
    if (way == WAY_STREAM) {
        TRY(gpustage_transfer_enqueue(connection, &transfer, NULL));
        return gpustage_transfer_check(connection, NULL);
    }
    TRY(submit(connection, transfer, &ticket));
    return gpustage_transfer_wait(connection, ticket, PATIENCE_MS);
}

static inline struct gpustage_transfer copy_of(struct gpustage_region to,
                                               struct gpustage_region from, uint64_t size) {
    return (struct gpustage_transfer){.to = to, .from = from, .count = size};
}

/* The length of a list in the status. */
static inline size_t status_count(gpustage *connection, const char *key) {
    AUTO_JSON json_t *status = ask(connection, "{\"op\": \"status\"}");
    return json_array_size(json_object_get(status, key));
}

/* Adds up a figure over the rows of "transfers" that have `value` under `key`. */
static inline uint64_t transfers_sum(const json_t *owner, const char *key, const char *value,
                                     const char *figure) {
    const json_t *row;
    uint64_t sum = 0;
    size_t i;

    json_array_foreach(json_object_get(owner, "transfers"), i, row)
        if (strcmp(json_string_value(json_object_get(row, key)), value) == 0)
            sum += (uint64_t)json_integer_value(json_object_get(row, figure));
    return sum;
}
