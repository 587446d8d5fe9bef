/* The route `kernel`: prepares launches, and collects the bad indices that they find. */
#pragma once

#include "cuda/transfer/engine.h"

struct launcher;
/* The memory that one slice's launches work in. */
struct scratch;

int launcher_create(struct engine *, struct launcher **);
void launcher_free(struct launcher *);

/* Gives NULL while all are in use. */
int scratch_take(struct launcher *, struct scratch **);
/* Its launches have ended. Adds what they found to `failure`. */
void scratch_give_back(struct launcher *, struct scratch *, struct failure *);
/* It comes back by itself once the stream has come this far. launcher_report() has what it found.
 */
int scratch_leave(struct launcher *, struct scratch *, struct stream *);
/*
 * Fails with the first bad index of the launches that were left on a stream and have ended, once
 * for each stream. This stream's comes before the others', which their own streams still get.
 */
int launcher_report(struct launcher *, const struct stream *, uint64_t *bad_entry);

/* Queues the cursor's next slice, and adds to `*bytes`. It may have queued some when it fails. */
int launch_slice(struct launcher *, struct scratch *, const struct plan *, struct cursor *,
                 uint64_t most_bytes, struct stream *, uint64_t *bytes);
/* Queues pieces of at most a SEGMENT, listed where kernels reach them. */
int launch_pieces(struct launcher *, const struct plan *, const struct piece *on_device,
                  const struct cut *, struct stream *);

static inline uint64_t hot_map_size(uint64_t rows) {
    return round_up(divide_up(rows, 32) * sizeof(struct hot_word), 256);
}
