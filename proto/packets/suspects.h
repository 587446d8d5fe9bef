/*
 * Packets that do not fit the stream, kept in order of arrival until it is clear what they are:
 * noise to be counted, packets that came early, or the first of a stream that has jumped.
 *
 * Each has a serial number. Those before `judged` have been compared with the stream as it is now,
 * and those from `tail` on came after the last packet that did fit.
 */
#pragma once

#include "proto/packets/format.h"

#define SUSPECTS_MAX 1024

/* The weight of evidence that moves the stream. */
#define QUORUM 32

enum suspicion {
    SUSPECT_AHEAD,     /* too far beyond the newest number, or there is no stream yet */
    SUSPECT_UNKNOWN,   /* from before all that the history knows */
    SUSPECT_CONFLICT,  /* its number came before, with another payload */
    SUSPECT_DUPLICATE, /* its number came before, with this payload */
    SUSPECT_LATE,      /* its place was published empty */
    SUSPECT_RESUMED,   /* likewise, but no later number has come: the stream had only paused */
};

struct suspect {
    struct reckoning at;
    uint64_t arrived_at;
    enum suspicion kind;
    uint8_t sender;
    uint8_t weight; /* as evidence of a jump */
    bool everyday;  /* a network does this without any jump */
    bool gone;
};

struct suspects {
    size_t datagram_size;
    uint64_t first, tail, judged, end;
    uint8_t *bytes;
    struct suspect all[SUSPECTS_MAX];
};

/* Suspects whose numbers lie close together. */
struct group {
    size_t count;
    uint64_t serials[SUSPECTS_MAX]; /* by rising number */
};

/* What is left of suspects that were counted off while the stream stood still. */
struct witness {
    number_t number;
    unsigned weight;
};

static inline struct suspect *suspect_at(struct suspects *suspects, uint64_t serial) {
    return &suspects->all[serial % SUSPECTS_MAX];
}

static inline uint8_t *suspect_bytes(const struct suspects *suspects, uint64_t serial) {
    return suspects->bytes + serial % SUSPECTS_MAX * suspects->datagram_size;
}

/* There must be room. */
void suspects_add(struct suspects *, const uint8_t *datagram, unsigned sender, uint64_t now);
/* Its bytes stay valid until the next is added. */
void suspects_remove(struct suspects *, uint64_t serial);

/*
 * Finds the group that came first, of those whose members in the tail weigh at least `quorum`.
 * Neighbours in a group are at most `spread` apart. Returns false if there is none.
 */
bool suspects_agree(struct suspects *, uint64_t spread, unsigned quorum, const struct witness *,
                    struct group *);
