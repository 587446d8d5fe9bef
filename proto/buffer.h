/* What describes a buffer: in requests, and in a page that only the daemon can write. */
#pragma once

#include "proto/message.h"
#include "proto/text.h"
#include "proto/word.h"

/* Covers this file and queue.h. */
#define BUFFER_LAYOUT 1

#define DIMENSIONS_MAX 8
#define DTYPE_SIZE 16

/* Unused bytes are zero, so that two of them can be compared whole. */
struct buffer_spec {
    uint64_t size;
    uint32_t on_gpu;
    uint32_t dimensions;
    uint64_t shape[DIMENSIONS_MAX];
    char dtype[DTYPE_SIZE];
};

struct buffer_state {
    uint64_t layout;
    uint64_t id;
    char name[NAME_SIZE]; /* empty if it is private */
    struct buffer_spec spec;
    uint64_t memory_size; /* the size, rounded up to pages */
    uint64_t uid;
    uint64_t filler; /* the client that it dies with, until that one has filled it */
    uint64_t removed;
    word_t frozen;

    word_t hot_rows; /* stored after the four below, which then never change */
    uint64_t hot_row_size, hot_memory_size, hot_hash, hot_uid;
};

enum buffer_descriptor {
    BUFFER_FD_STATE,
    BUFFER_FD_MEMORY,
    BUFFER_FD_COUNT,
};

/* Reads NumPy's "<f4" or "float32", and gives the first form with the size of an item. */
int dtype_parse(const char *text, char dtype[DTYPE_SIZE], uint64_t *item_size);

/* Works out the size from the dtype and the shape, or a shape from the size, and checks all three.
 */
int buffer_spec_complete(struct buffer_spec *);
/* The fields size, memory, dtype and shape. Reading completes them. */
int buffer_spec_read(const json_t *message, struct buffer_spec *);
int buffer_spec_write(json_t *message, const struct buffer_spec *);

/* Checks that a region lies within a buffer. A `*size` of 0 becomes all the rest. */
int buffer_check_region(const struct buffer_state *, const char *role, uint64_t offset,
                        uint64_t *size);
int buffer_fail_frozen(const struct buffer_state *);

/* For messages, after the word "buffer". */
static inline const char *buffer_label(const struct buffer_state *state) {
    return *state->name ? state->name : "(private)";
}
