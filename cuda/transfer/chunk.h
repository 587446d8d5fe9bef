/* How a packing is shared out: the size of each thread's next chunk, and what is in it. */
#pragma once

#include "cuda/transfer/belt.h"
#include "cuda/transfer/pool.h"
#include "cuda/transfer/tray.h"

/* Short entries are left unread, so that threads read them side by side. */
struct chunk {
    struct packing *packing;
    struct tray *tray; /* holds its pieces, and its bytes unless it has a lot */
    struct lot *lot;
    struct cursor cursor;
    bool unread;
    int result;
};

/* Whether its chunks go up to one stretch of the GPU, so that the belt can take them. */
bool chunks_suit_belt(const struct packing *);

/*
 * Takes the packing's next entries, for a chunk whose first three fields are set. `room` is for
 * TRAY_PIECES ranges, and must last until the load.
 */
void chunk_take(struct chunk *, unsigned threads, struct transfer_range *room);
/* Does the CPU's part before the link, in the lot or else in the tray. */
int chunk_load(struct chunk *);
