#include "proto/packets/suspects.h"

#include <string.h>

void suspects_add(struct suspects *suspects, const uint8_t *datagram, unsigned sender,
                  uint64_t now) {
    uint64_t serial = suspects->end++;

    *suspect_at(suspects, serial) = (struct suspect){.arrived_at = now, .sender = (uint8_t)sender};
    memcpy(suspect_bytes(suspects, serial), datagram, suspects->datagram_size);
}

void suspects_remove(struct suspects *suspects, uint64_t serial) {
    suspect_at(suspects, serial)->gone = true;
    while (suspects->first < suspects->end && suspect_at(suspects, suspects->first)->gone)
        suspects->first++;
    suspects->judged = MAX(suspects->judged, suspects->first);
}

static int by_number(const void *left, const void *right, void *suspects) {
    uint64_t serials[] = {*(const uint64_t *)left, *(const uint64_t *)right};
    number_t a = suspect_at(suspects, serials[0])->at.number;
    number_t b = suspect_at(suspects, serials[1])->at.number;

    if (a != b)
        return a < b ? -1 : 1;
    return serials[0] < serials[1] ? -1 : 1;
}

static size_t group_length(struct suspects *suspects, const uint64_t *serials, size_t count,
                           uint64_t spread) {
    size_t length = 1;

    for (; length < count; length++) {
        const struct suspect *last = suspect_at(suspects, serials[length - 1]);
        const struct suspect *next = suspect_at(suspects, serials[length]);
        if (next->at.number - last->at.number > spread ||
            (next->kind == SUSPECT_AHEAD) != (last->kind == SUSPECT_AHEAD))
            break;
    }
    return length;
}

/* A number counts once, however often it came. Also gives the first serial in the tail. */
static unsigned weigh(struct suspects *suspects, const uint64_t *serials, size_t count,
                      uint64_t *earliest) {
    const struct suspect *last = NULL;
    unsigned weight = 0;

    *earliest = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        const struct suspect *suspect = suspect_at(suspects, serials[i]);
        if (serials[i] < suspects->tail)
            continue;
        if (!last || last->at.number != suspect->at.number)
            weight += suspect->weight;
        *earliest = MIN(*earliest, serials[i]);
        last = suspect;
    }
    return weight;
}

bool suspects_agree(struct suspects *suspects, uint64_t spread, unsigned quorum,
                    const struct witness *witness, struct group *group) {
    uint64_t *sorted = group->serials;
    uint64_t best_earliest = UINT64_MAX;
    size_t best = 0;
    size_t count = 0;

    for (uint64_t serial = suspects->first; serial < suspects->judged; serial++)
        if (!suspect_at(suspects, serial)->gone)
            sorted[count++] = serial;
    qsort_r(sorted, count, sizeof *sorted, by_number, suspects);

    group->count = 0;
    for (size_t start = 0, length; start < count; start += length) {
        uint64_t earliest;
        length = group_length(suspects, sorted + start, count - start, spread);
        unsigned weight = weigh(suspects, sorted + start, length, &earliest);
        number_t step = suspect_at(suspects, sorted[start])->at.number - witness->number;
        if (weight && step > 0 && step <= spread)
            weight += witness->weight;
        if (weight >= quorum && earliest < best_earliest) {
            best_earliest = earliest;
            best = start;
            group->count = length;
        }
    }
    memmove(sorted, sorted + best, group->count * sizeof *sorted);
    return group->count > 0;
}
