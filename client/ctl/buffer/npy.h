/* The header of NumPy's .npy files, in versions 1 to 3 of the format. */
#pragma once

#include "proto/buffer.h"

/* What it takes to tell the header's size. No header is shorter. */
#define NPY_START_SIZE 12
#define NPY_HEADER_MAX (64 * KIB)
/* Enough for any that npy_format() writes. */
#define NPY_FORMAT_MAX 320

struct npy_header {
    size_t size; /* the data starts here */
    struct buffer_spec spec;
    bool fortran_order;
};

bool npy_has_magic(const void *bytes, size_t size);
int npy_header_size(const void *bytes, size_t size, size_t *header_size);
/* `bytes` is the start of a file, and holds at least its header. */
int npy_parse(const void *bytes, size_t size, struct npy_header *);

/* Returns the header's size. A buffer without a dtype is an array of bytes. */
size_t npy_format(const struct buffer_spec *, char header[NPY_FORMAT_MAX]);
