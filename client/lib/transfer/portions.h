/*
 * Cuts a transfer between the caller's memory and a GPU buffer into portions that fit a stage. Each
 * portion is two transfers, which meet in the stage, where its bytes lie one after another.
 */
#pragma once

#include "client/lib/gpustage.h"
#include "cuda/transfer/transfer.h"

struct portion {
    uint64_t size; /* 0 after the last */
    /* Between the stage and the caller's memory, and the GPU. The stage's region is left to set. */
    struct gpustage_transfer own, gpu;
    struct gpustage_range *ranges; /* the lists of a batch's two halves */
};

struct portions {
    const struct gpustage_transfer *whole;
    struct transfer outline; /* for the engine's checks */
    const char *list;
    uint64_t next;   /* entry, or for a copy byte */
    uint64_t within; /* bytes of that range already taken */
};

/* `list` is where the CPU reads the list. */
int portions_begin(struct portions *, const struct gpustage_transfer *whole, const void *list);
/* Checks each entry, so that an error names its place in the whole list. */
int portions_next(struct portions *, struct portion *);
void portion_clear(struct portion *);
