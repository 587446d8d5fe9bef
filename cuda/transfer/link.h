/* Queueing copies on the link: learning that they have ended, and taking turns. */
#pragma once

#include "cuda/memory.h"

/* A word in pinned memory that a stream counts up, so that polling takes no lock of the driver's.
 */
struct beacon {
    word_t *word, *on_device;
    struct stream *stream; /* that sent last */
    uint64_t sent;
    unsigned polls;
};

static inline struct beacon beacon_at(const struct memory *pinned, size_t offset) {
    return (struct beacon){(word_t *)(pinned->base + offset),
                           (word_t *)(pinned->on_device + offset)};
}

/* Queues the number `sent + 1`. If it cannot, it waits for the stream before it fails. */
int beacon_send(struct device *, struct beacon *, struct stream *);
/* Returns 1 once that number has arrived, 0 until then, or the error that ended the stream. */
int beacon_arrived(struct device *, struct beacon *, uint64_t number);
int beacon_wait(struct device *, struct beacon *);

/*
 * A copy engine stays with one stream for as long as that has work queued. So slices pass a gate,
 * in the order of asking. A gate lets two through, which keeps the link full. While others need the
 * link it is narrow: it lets one short slice through, and they get in after each.
 */
struct gate {
    word_t asked, left;
    word_t narrow_until;
    word_t streamed; /* bytes queued on callers' streams, which take no turns, while feeds flowed */
    const struct device *device; /* whose link it guards; NULL for the ways that cross none */
};

struct gate_pass {
    bool asked;
    uint64_t number;
};

#define GATE_WIDTH 2

static inline bool gate_has_feeds(const struct gate *gate) {
    return gate->device && device_feeds_flow(gate->device);
}

bool gate_is_narrow(const struct gate *);
/* Asks for a turn if this one has not, and says whether it has come. */
bool gate_enter(struct gate *, struct gate_pass *);
/* Ends a turn, or gives up waiting for it. */
void gate_leave(struct gate *, struct gate_pass *);
/* For a small transfer, which passes without a turn. More may follow, so it narrows a busy gate. */
void gate_bypass(struct gate *);
