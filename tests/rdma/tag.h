/* Pages that tell who they are: word i of the page with tag n is n * 2^32 + i. */
#pragma once

#include "proto/base.h"

static inline void tag_fill(uint64_t *words, size_t size, uint64_t tag) {
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = (tag << 32) + i;
}

/* How many bytes from the start fit one tag. It takes two words to tell tag 0 from zeros. */
static inline size_t tag_matching(const uint64_t *words, size_t size) {
    size_t count = 0;
    while (count < size / sizeof *words && words[count] == (words[0] >> 32 << 32) + count)
        count++;
    return count < 2 ? 0 : count * sizeof *words;
}
