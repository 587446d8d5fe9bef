/*
 * Bulk: the one field of a message that may be megabytes long, such as inline bytes or indices.
 * jansson reads and writes a byte at a time and allocates each number, which takes many times as
 * long as the transfer does. So that field's value goes past it.
 */
#pragma once

#include "proto/message.h"

/* A value within the text of a request, which lasts only until its handler returns. */
struct bulk {
    const char *key; /* NULL if jansson has read all fields */
    const char *text;
    size_t size;
};

/* Like json_loadb(). In the result an empty string stands for the bulk. */
json_t *bulk_load(const char *text, size_t size, struct bulk *, json_error_t *);
/* Tells one value from another, however each is spaced. */
int bulk_hash(const struct bulk *, uint64_t *hash);

/* Reads a field of hex digits. Free `*bytes`, even after a failure. */
int bulk_bytes(const struct bulk *, const json_t *body, const char *key, void **bytes,
               uint64_t *size);
/* The same for a list of numbers, or with a `width` above 1 of lists of that many. */
int bulk_numbers(const struct bulk *, const json_t *body, const char *key, size_t width,
                 uint64_t **values, uint64_t *count);

/* The text of an answer that has other fields too, with these bytes as its "data". */
char *bulk_dump(const json_t *answer, const void *bytes, size_t size);
