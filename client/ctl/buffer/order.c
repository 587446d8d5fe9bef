#include "client/ctl/buffer/order.h"

#include <string.h>

/* So many rows are filled side by side, so that both reads and writes use whole cache lines. */
#define TILE_ROWS 64

static uint64_t item_size(const struct buffer_spec *spec) {
    char dtype[DTYPE_SIZE];
    uint64_t size = 1;

    dtype_parse(spec->dtype, dtype, &size);
    return size;
}

size_t order_make_native(struct buffer_spec *spec) {
    if (spec->dtype[0] != '>')
        return 0;
    spec->dtype[0] = '<';
    if (spec->dtype[1] == 'U')
        return 4;
    return item_size(spec) / (spec->dtype[1] == 'c' ? 2 : 1);
}

static inline void swap_words(char *bytes, size_t size, size_t word_size) {
    for (char *word = bytes; word < bytes + size; word += word_size)
        for (size_t i = 0; i < word_size / 2; i++) {
            char byte = word[i];
            word[i] = word[word_size - 1 - i];
            word[word_size - 1 - i] = byte;
        }
}

/* With a constant size the compiler makes each word one instruction, here and below. */
void order_swap(char *bytes, size_t size, size_t word_size) {
    if (word_size == 4)
        swap_words(bytes, size, 4);
    else if (word_size == 8)
        swap_words(bytes, size, 8);
    else if (word_size)
        swap_words(bytes, size, word_size);
}

static inline void spread(char *to, size_t row_size, const char *from, size_t rows, size_t size) {
    for (size_t row = 0; row < rows; row++)
        memcpy(to + row * row_size, from + row * size, size);
}

/* Steps through a row's items in C order, and keeps `column` at their place in Fortran order. */
static void next_column(const struct buffer_spec *spec, const uint64_t *strides, uint64_t *index,
                        uint64_t *column) {
    for (uint32_t axis = spec->dimensions - 1; axis > 0; axis--) {
        *column += strides[axis];
        if (++index[axis] < spec->shape[axis])
            return;
        *column -= strides[axis] * index[axis];
        index[axis] = 0;
    }
}

void order_from_fortran(const struct buffer_spec *spec, const char *from, uint64_t first,
                        uint64_t end, char *to) {
    uint64_t row_size = spec->size / spec->shape[0];
    uint64_t strides[DIMENSIONS_MAX] = {item_size(spec)};
    uint64_t size = strides[0];

    for (uint32_t axis = 1; axis < spec->dimensions; axis++)
        strides[axis] = strides[axis - 1] * spec->shape[axis - 1];
    for (uint64_t row = first; row < end; row += TILE_ROWS) {
        uint64_t index[DIMENSIONS_MAX] = {0};
        uint64_t column = row * size;
        uint64_t rows = MIN(TILE_ROWS, end - row);
        for (uint64_t at = 0; at < row_size; at += size) {
            char *item = to + (row - first) * row_size + at;
            if (size == 4)
                spread(item, row_size, from + column, rows, 4);
            else if (size == 8)
                spread(item, row_size, from + column, rows, 8);
            else
                spread(item, row_size, from + column, rows, size);
            next_column(spec, strides, index, &column);
        }
    }
}
