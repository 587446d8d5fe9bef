/*
 * The routes `pack` and `relay`, for one chunk. Its pieces lie back to back in a tray of pinned
 * staging, which is used again and again. The CPU moves the pieces of a side that is on
 * the host, and the copy engine those of a side that is on the GPU.
 */
#pragma once

#include "cuda/transfer/engine.h"

/* Smaller trays lose the link to the pauses between them, and larger ones leave the cache. */
#define TRAY_SIZE MIB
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

/* Whether tray_gather() can do the work of cursor_cut() and tray_fill(). */
bool pack_gathers(const struct transfer *, const struct plan *);
/* Takes all of the cursor's rows, which must fit, however many they are. */
int tray_gather(struct tray *, struct cursor *);

/* These three move the pieces in `cut`. Call them in this order, and stop at an error. */
void tray_fill(struct tray *, const struct plan *);
int tray_send(struct engine *, struct tray *, const struct plan *, bool by_kernel, struct stream *);
int tray_finish(struct engine *, struct tray *, const struct plan *);
