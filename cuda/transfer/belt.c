#include "cuda/transfer/belt.h"

#include <string.h>

#include "proto/spinlock.h"

#define LOTS_PER_THREAD 8
/* A copy has at most this part of the belt, so that half is left to the threads. */
#define COPY_PART 4
/* One fills the pauses of the other. */
#define LANES 2

enum lot_state {
    LOT_FREE,
    LOT_TAKEN,
    LOT_LOADED,
    LOT_SENT,
};

/* A stream with at most one copy in flight. */
struct lane {
    struct stream *stream;
    struct beacon beacon;
    struct lot *first; /* NULL if it is idle */
    unsigned count;
};

struct belt {
    struct device *device;
    struct memory *staging;
    unsigned size;

    alignas(CACHE_LINE) word_t in_use;
    word_t next; /* to be taken, and so the oldest if it is in use */

    struct spinlock lanes_lock;
    struct lane lanes[LANES];
    struct lot lots[];
};

int belt_create(struct device *device, unsigned threads, struct belt **out) {
    unsigned size = threads * LOTS_PER_THREAD;
    size_t bytes = sizeof(struct belt) + size * sizeof(struct lot);
    AUTO(belt_free) struct belt *belt = aligned_alloc(CACHE_LINE, bytes);
    if (!belt)
        return fail_memory();
    memset(belt, 0, bytes);
    belt->device = device;
    belt->size = size;

    TRY(memory_create(device, MEMORY_PINNED, size * LOT_SIZE + LANES * CACHE_LINE, &belt->staging));
    for (unsigned i = 0; i < size; i++)
        belt->lots[i].staging = belt->staging->base + i * LOT_SIZE;
    for (unsigned i = 0; i < LANES; i++) {
        belt->lanes[i].beacon = beacon_at(belt->staging, size * LOT_SIZE + i * CACHE_LINE);
        TRY(stream_create(device, &belt->lanes[i].stream));
    }
    *out = TAKE(belt);
    return 0;
}

void belt_free(struct belt *belt) {
    if (!belt)
        return;
    for (unsigned i = 0; i < LANES; i++)
        stream_free(belt->device, belt->lanes[i].stream);
    memory_free(belt->staging);
    free(belt);
}

/* The first lot in this state, going round from `next`. */
static struct lot *find(struct belt *belt, enum lot_state state) {
    uint64_t next = word_load(&belt->next);

    for (unsigned i = 0; i < belt->size; i++) {
        struct lot *lot = &belt->lots[(next + i) % belt->size];
        if (word_load(&lot->state) == state)
            return lot;
    }
    return NULL;
}

bool belt_is_full(const struct belt *belt) {
    return word_load(&belt->in_use) >= belt->size;
}

struct lot *belt_take(struct belt *belt) {
    struct lot *lot = belt_is_full(belt) ? NULL : find(belt, LOT_FREE);

    if (lot) {
        word_store(&lot->state, LOT_TAKEN);
        word_store(&belt->next, (uint64_t)(lot - belt->lots) + 1);
        word_add(&belt->in_use, 1);
    }
    return lot;
}

void belt_load(struct lot *lot) {
    word_store(&lot->state, LOT_LOADED);
}

static void free_lots(struct belt *belt, struct lot *first, unsigned count) {
    for (unsigned i = 0; i < count; i++)
        word_store(&first[i].state, LOT_FREE);
    word_add(&belt->in_use, -(int64_t)count);
}

void belt_drop(struct belt *belt, struct lot *lot) {
    free_lots(belt, lot, 1);
}

static bool follows(const struct lot *lot, const struct lot *last) {
    return word_load(&lot->state) == LOT_LOADED && lot->packing == last->packing &&
           lot->size == last->size && lot->to == last->to + last->size;
}

/* If it fails, nothing is in flight. */
static int start_copy(struct belt *belt, struct lane *lane, struct lot *first) {
    unsigned most = MIN(belt->size / COPY_PART, (unsigned)(belt->lots + belt->size - first));
    unsigned count = 1;

    while (count < most && follows(&first[count], &first[count - 1]))
        count++;
    for (unsigned i = 0; i < count; i++)
        word_store(&first[i].state, LOT_SENT);
    lane->first = first;
    lane->count = count;

    struct copy rows = {first->to, first->staging, first->size, count, first->size, LOT_SIZE};
    int r = count > 1 ? stream_copy_rows(belt->device, lane->stream, &rows)
                      : stream_upload(belt->device, lane->stream, rows.to, rows.from, rows.width);
    if (r < 0) {
        stream_wait(belt->device, lane->stream);
        return r;
    }
    return beacon_send(belt->device, &lane->beacon, lane->stream);
}

/* Returns 1 or an error if the lane's copy has ended. */
static int step_lane(struct belt *belt, struct lane *lane) {
    if (lane->first)
        return beacon_arrived(belt->device, &lane->beacon, lane->beacon.sent);
    struct lot *oldest = find(belt, LOT_LOADED);
    return oldest ? start_copy(belt, lane, oldest) : 0;
}

static bool step_lanes(struct belt *belt, struct delivery *delivery) {
    for (struct lane *lane = belt->lanes; lane < belt->lanes + LANES; lane++) {
        int r = step_lane(belt, lane);
        if (!r)
            continue;
        struct lot *first = TAKE(lane->first);
        *delivery =
            (struct delivery){first->packing, lane->count, lane->count * first->size, MIN(r, 0)};
        free_lots(belt, first, lane->count);
        return true;
    }
    return false;
}

bool belt_step(struct belt *belt, struct delivery *delivery) {
    if (!word_load(&belt->in_use) || !spinlock_try(&belt->lanes_lock))
        return false;
    bool delivered = step_lanes(belt, delivery);
    spinlock_give(&belt->lanes_lock);
    return delivered;
}
