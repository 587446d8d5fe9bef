/* Whatever comes, and whenever, each packet lands in its own place or is counted under a cause. */
#include "tests/sources/model_feed.h"

#define PACKET_SIZE 4

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static uint64_t packets_seen;

static void check_page(struct model_feed *feed, const struct commit *commit, const uint8_t *data) {
    const struct formula *formula = &feed->format.sequence;
    int64_t first;

    memcpy(&first, commit->user, sizeof first);
    for (uint64_t i = 0; i < commit->length / PACKET_SIZE; i++, data += PACKET_SIZE) {
        bool held = commit->packets[i / 64] >> i % 64 & 1;
        packets_seen += held;
        if (!held && memcmp(data, "\0\0\0", PACKET_SIZE) != 0)
            abort();
        if (held && formula->count &&
            (formula_number(formula, data, NULL).number - first - i) % formula->period)
            abort();
    }
}

static void open_feed(struct model_feed *feed, uint8_t choice) {
    static const char *const formulas[] = {"u8@0", "u16le@0", "4 * u16le@0:0-9 + u8@2:0-1", NULL};
    static const char *const page_sizes[] = {"4", "12", "32", "280"};
    static const uint64_t slots[] = {1, 2, 5, 64};

    if (model_open(feed,
                   json_pack("{s:s, s:s, s:s*, s:s*}", "payload-size", "4", "page-size",
                             page_sizes[choice >> 2 & 3], "sequence", formulas[choice & 3],
                             "max-gap", formulas[choice & 3] ? "1K" : NULL),
                   slots[choice >> 4 & 3]) < 0)
        abort();
}

/* A step is what to do, and then the first of a row of packets. */
static void take_step(struct model_feed *feed, const uint8_t *step, uint64_t *now) {
    uint8_t packet[PACKET_SIZE];

    memcpy(packet, step + 1, sizeof packet);
    feed->stalled = (step[0] & 0x30) == 0x30;
    for (unsigned left = 1U << 2 * (step[0] & 3); left; left--) {
        struct datagram datagram = {packet, PACKET_SIZE - (step[0] == 0x0c), step[0] >> 2 & 3};
        if (assembler_add(feed->assembler, &datagram, *now) < 0)
            abort();
        packet[1] += ++packet[0] == 0;
    }
    *now += (uint64_t)(step[0] >> 6) * 400 * MILLISECOND;
    if (assembler_tick(feed->assembler, *now) < 0 || assembler_deadline(feed->assembler) <= *now)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct model_feed feed = {.on_page = check_page};
    uint64_t now = SECOND;

    if (!size)
        return 0;
    packets_seen = 0;
    open_feed(&feed, data[0]);
    for (size_t at = 1; at + 1 + PACKET_SIZE <= size; at += 1 + PACKET_SIZE)
        take_step(&feed, data + at, &now);
    if (assembler_finish(feed.assembler) < 0 || assembler_deadline(feed.assembler) != NEVER)
        abort();
    model_drain(&feed);
    if (!model_adds_up(&feed) || packets_seen != model_count(&feed, COUNTER_PACKETS_PLACED))
        abort();
    model_close(&feed);
    return 0;
}
