/* Coalesced copies by a team of threads, for any size and alignment. */
#pragma once

#include <stdint.h>

static __device__ inline uint64_t gpu_clock_ns() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/*
 * Each thread has DEPTH loads in flight before its first store, which hides the latency of memory
 * and of the link. The loads pass every cache that could hold an earlier filling of the source.
 * Each of `words` is always set, since the compiler would otherwise keep old ones on the stack.
 */
template <typename Word, unsigned DEPTH>
static __device__ void copy_words(Word *to, const Word *from, uint32_t count, unsigned thread,
                                  unsigned team) {
    for (uint32_t first = thread; first < count; first += DEPTH * team) {
        Word words[DEPTH];
#pragma unroll
        for (unsigned i = 0; i < DEPTH; i++)
            words[i] = first + i * team < count ? __ldcv(from + first + i * team) : Word{};
#pragma unroll
        for (unsigned i = 0; i < DEPTH; i++)
            if (first + i * team < count)
                to[first + i * team] = words[i];
    }
}

/* `to` and `from` must be equally far from a multiple of the word's size. */
template <typename Word, unsigned DEPTH>
static __device__ void copy_as(char *to, const char *from, uint32_t size, unsigned thread,
                               unsigned team) {
    uint32_t head = min(size, (uint32_t)(-(uintptr_t)to % sizeof(Word)));
    uint32_t count = (size - head) / sizeof(Word);
    uint32_t tail = head + count * sizeof(Word);

    copy_words<char, 1>(to, from, head, thread, team);
    copy_words<Word, DEPTH>((Word *)(to + head), (const Word *)(from + head), count, thread, team);
    copy_words<char, 1>(to + tail, from + tail, size - tail, thread, team);
}

template <unsigned DEPTH>
static __device__ void team_copy(char *to, const char *from, uint32_t size, unsigned thread,
                                 unsigned team) {
    uintptr_t skew = (uintptr_t)to ^ (uintptr_t)from;

    if (skew % 16 == 0)
        copy_as<uint4, DEPTH>(to, from, size, thread, team);
    else if (skew % 8 == 0)
        copy_as<uint2, DEPTH>(to, from, size, thread, team);
    else if (skew % 4 == 0)
        copy_as<unsigned, DEPTH>(to, from, size, thread, team);
    else
        copy_as<char, DEPTH>(to, from, size, thread, team);
}

static __device__ inline void team_zero(char *to, uint32_t size, unsigned thread, unsigned team) {
    uint32_t head = min(size, (uint32_t)(-(uintptr_t)to % 16));
    uint32_t count = (size - head) / 16;

    for (uint32_t i = thread; i < head; i += team)
        to[i] = 0;
    for (uint32_t i = thread; i < count; i += team)
        ((uint4 *)(to + head))[i] = uint4{};
    for (uint32_t i = head + count * 16 + thread; i < size; i += team)
        to[i] = 0;
}
