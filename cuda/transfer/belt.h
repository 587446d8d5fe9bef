/*
 * Staging for uploads to one stretch of GPU memory. Threads fill small lots side by side, so the
 * link has work early and all end together. Lots that follow each other then cross in one copy, of
 * a row each, so the link loses no time between small copies.
 *
 * Lots are taken in a circle, and one that is still in use is passed over: a thread that loses its
 * CPU holds up no other.
 */
#pragma once

#include <stdalign.h>

#include "cuda/transfer/engine.h"

#define LOT_SIZE (256 * KIB)

struct packing;
struct belt;

struct lot {
    alignas(CACHE_LINE) word_t state;
    char *staging;
    /* Its taker sets these before belt_load(). */
    struct packing *packing;
    char *to;
    uint64_t size;
};

/* Chunks of one packing that have ended. An error has left its sentence in this thread. */
struct delivery {
    struct packing *packing;
    unsigned chunks;
    uint64_t bytes;
    int result;
};

int belt_create(struct device *, unsigned threads, struct belt **);
/* No lot may be in use. */
void belt_free(struct belt *);
DEFINE_AUTO(struct belt, belt_free)

/* For one thread at a time, in the order of the bytes. Gives NULL while the belt is full. */
struct lot *belt_take(struct belt *);
bool belt_is_full(const struct belt *);
/* One of these follows each take. */
void belt_load(struct lot *);
void belt_drop(struct belt *, struct lot *);

/* Starts a copy, or gives one that has ended and returns true. Any thread may; it never waits. */
bool belt_step(struct belt *, struct delivery *);
