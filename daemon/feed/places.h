/* Readers' places, and how much of the ring they hold. The caller holds the feed's lock. */
#pragma once

#include "daemon/feed/feed.h"

#define PLACES_FOREACH(place, feed)                                                                \
    for (__typeof__(place) end_ = ((place) = (feed)->state->places) + (feed)->places_end;          \
         (place) < end_; (place)++)                                                                \
        if (word_load(&(place)->used))

/* Pages overwritten under a reader count at once, though it learns of them only when it reads. */
static inline uint64_t place_lost(const struct place *place, uint64_t oldest) {
    return word_load(&place->progress.lost) + excess(oldest, word_load(&place->progress.position));
}

void places_recover(struct feed *);

/* NULL if no reader has the name. */
struct place *places_find(const struct feed *, const char *name);
/* Under `wait` it starts at the oldest unread page. Under `overwrite`, or as a monitor, at the end.
 */
int places_add(struct feed *, const char *name, bool monitor, struct place **);
void places_remove(struct feed *, struct place *);

/* Takes in how far the readers have come, and works out `state->unread`: the slowest one's place.
 */
void places_refresh(struct feed *);

int places_seek(struct feed *, struct attachment *reader, enum seek_from, uint64_t value);
