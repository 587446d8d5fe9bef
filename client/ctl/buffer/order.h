/* Brings an array into the order that kernels expect: little-endian, and one row after another. */
#pragma once

#include "proto/buffer.h"

/* Makes the dtype little-endian. Returns the size of the words to swap for that, or 0. */
size_t order_make_native(struct buffer_spec *);
void order_swap(char *bytes, size_t size, size_t word_size);

/* Copies rows `first` up to `end` of an array in Fortran order to the start of `to`, in C order. */
void order_from_fortran(const struct buffer_spec *, const char *from, uint64_t first, uint64_t end,
                        char *to);
