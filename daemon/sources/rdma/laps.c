#include "daemon/sources/rdma/laps.h"

/* The silence that vouches for a page while the device is less, or more, than half a lap ahead. */
#define SILENCE_FAR MILLISECOND
#define SILENCE_NEAR (100 * MILLISECOND)

static const struct feed_shape *shape_of(const struct laps *laps) {
    return &laps->slots->sleeper.state->shape;
}

int laps_init(struct laps *laps, const struct slots *slots, struct page *table,
              struct numbering numbering) {
    uint64_t start = slots_committed(slots);

    *laps =
        (struct laps){slots, table, numbering, .end = start, .vouched = start, .trial_end = start};
    laps->arrivals = calloc(shape_of(laps)->slots, sizeof *laps->arrivals);
    return laps->arrivals ? 0 : fail_memory();
}

void laps_clear(struct laps *laps) {
    free(TAKE(laps->arrivals));
}

void laps_commit(struct laps *laps) {
    uint64_t first = slots_committed(laps->slots);
    uint64_t end = MIN(laps->end, feed_writable(laps->slots->sleeper.state));

    for (uint64_t position = first; position < end; position++) {
        struct arrival *arrival = &laps->arrivals[position % shape_of(laps)->slots];
        struct commit *commit = slots_describe(laps->slots, position, arrival->length);
        commit->time_ns = arrival->time_ns;
        commit->flags = laps->next_flags | (arrival->time_ns ? 0 : PAGE_INCOMPLETE);
        if (!arrival->time_ns)
            slots_count(laps->slots, COUNTER_PAGES_MISSING, 1);
        laps->next_flags = 0;
        *arrival = (struct arrival){0};
    }
    if (end > first)
        slots_commit(laps->slots, end);
}

/* Leaves out the next `pages`, which include all that wait for their commit. */
static void skip(struct laps *laps, uint64_t pages) {
    uint64_t committed = slots_committed(laps->slots);
    uint64_t arrived = 0;

    for (; laps->end > committed; laps->end--) {
        struct arrival *arrival = &laps->arrivals[(laps->end - 1) % shape_of(laps)->slots];
        arrived += arrival->time_ns != 0;
        *arrival = (struct arrival){0};
    }
    slots_overrun(laps->slots, arrived);
    slots_lose(laps->slots, pages - arrived, COUNTER_PAGES_LOST_SOURCE);
    laps->lapped = committed;
}

void laps_doubt(struct laps *laps) {
    laps->lapped = laps->end;
}

void laps_lose_step(struct laps *laps) {
    laps_commit(laps);
    skip(laps, laps->end - slots_committed(laps->slots));
    if (laps->in_step)
        laps->next_flags = PAGE_GAP_UNKNOWN;
    laps->in_step = false;
}

/* How many pages the device has gone on by, or 0 if its numbers do not follow. */
static uint64_t step_to(const struct laps *laps, uint32_t slot, uint32_t sequence) {
    uint64_t range = UINT64_C(1) << (32 - laps->numbering.slot_bits);
    uint64_t writes = (sequence - laps->sequence) % range;
    uint64_t pages = writes / laps->numbering.writes_per_page;

    if (writes >= range / 2 || writes % laps->numbering.writes_per_page)
        return 0;
    return (laps->end - 1 + pages) % shape_of(laps)->slots == slot ? pages : 0;
}

static void place(struct laps *laps, uint64_t position, struct arrival arrival) {
    uint64_t slots = shape_of(laps)->slots;

    if (position - slots_committed(laps->slots) >= slots)
        laps_commit(laps);
    uint64_t left_out = (position - slots_committed(laps->slots)) / slots * slots;
    if (left_out)
        skip(laps, left_out);
    position -= left_out;
    laps->arrivals[position % slots] = arrival;
    laps->end = position + 1;
    laps->lapped = MAX(laps->lapped, excess(laps->end, slots));
    laps->witnessed = true;
}

bool laps_arrive(struct laps *laps, uint32_t immediate, uint32_t length, uint64_t time_ns) {
    const struct feed_shape *shape = shape_of(laps);
    uint32_t slot = immediate % (1U << laps->numbering.slot_bits);
    uint32_t sequence = immediate >> laps->numbering.slot_bits;

    if (slot >= shape->slots || length > shape->page_size) {
        slots_count(laps->slots, COUNTER_WRITES_STRAY, 1);
        laps_doubt(laps);
        return false;
    }
    uint64_t step = laps->in_step ? step_to(laps, slot, sequence) : 0;
    bool afresh = laps->in_step && !step;
    if (afresh)
        laps_lose_step(laps);
    if (!step)
        step = 1 + (slot + shape->slots - laps->end % shape->slots) % shape->slots;

    /* Of a page in several writes, only the last one's length is known. */
    if (laps->numbering.writes_per_page > 1)
        length = (uint32_t)shape->page_size;
    place(laps, laps->end + step - 1, (struct arrival){time_ns, length});
    laps->in_step = true;
    laps->sequence = sequence;
    return afresh;
}

static void vouch(struct laps *laps, uint64_t end, uint64_t lapped) {
    for (; laps->vouched < end; laps->vouched++) {
        struct page *page = &laps->table[laps->vouched % shape_of(laps)->table_pages];
        if (laps->vouched < lapped && page->length) {
            page->flags |= PAGE_DAMAGED;
            slots_count(laps->slots, COUNTER_PAGES_DAMAGED, 1);
        }
    }
}

static uint64_t silence_ends(const struct laps *laps) {
    bool near = laps->end - laps->vouched > shape_of(laps)->slots / 2;
    return laps->trial_time + (near ? SILENCE_NEAR : SILENCE_FAR);
}

uint64_t laps_judge(struct laps *laps, uint64_t copied, uint64_t now) {
    if (laps->witnessed)
        vouch(laps, laps->trial_end, laps->lapped);
    else if (now >= silence_ends(laps))
        /* The page after the newest may have been started, and its end lost. */
        vouch(laps, laps->trial_end,
              MAX(laps->lapped, excess(laps->end + 1, shape_of(laps)->slots)));

    if (laps->vouched == laps->trial_end && copied > laps->trial_end) {
        laps->trial_end = copied;
        laps->trial_time = now;
        laps->witnessed = false;
    }
    return laps->vouched < laps->trial_end ? silence_ends(laps) : NEVER;
}

void laps_abandon(struct laps *laps, uint64_t accepted) {
    vouch(laps, accepted, accepted);
    for (uint64_t position = accepted; position < slots_committed(laps->slots); position++) {
        laps->slots->page->commits[position % shape_of(laps)->slots].flags |= PAGE_DAMAGED;
        slots_count(laps->slots, COUNTER_PAGES_DAMAGED, 1);
    }
}
