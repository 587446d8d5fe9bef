/*
 * The routes `pack` and `relay`, for one chunk. Its pieces lie back to back in a tray of pinned
 * staging, small enough to stay in the CPU's cache. The CPU moves the pieces of a side that is on
 * the host, and the copy engine those of a side that is on the GPU.
 */
#pragma once

#include "cuda/transfer/engine.h"

#define TRAY_SIZE (TUNE("T_TRAY", 512) * KIB)
#define TRAY_PIECES 8192
/* The bytes, a list of pieces for a kernel, and the beacon. */
#define TRAY_MEMORY (TRAY_SIZE + TRAY_PIECES * sizeof(struct piece) + 4 * KIB)

struct tray {
    char *staging, *on_device;
    struct beacon beacon;
    struct cut cut;
    struct piece pieces[TRAY_PIECES];
};

void tray_init(struct tray *, const struct memory *pinned, size_t offset);

/* Whether a kernel should move the GPU's side, because that is in many small pieces. */
bool pack_uses_kernel(const struct transfer *, const struct plan *);

/* These three move the pieces in `cut`. Call them in this order, and stop at an error. */
void tray_fill(struct tray *, const struct plan *);
int tray_send(struct engine *, struct tray *, const struct plan *, bool by_kernel, struct stream *);
int tray_finish(struct engine *, struct tray *, const struct plan *);
