/*
 * The assembler against seeded streams, on a clock of the test's own. Each packet is sent with the
 * fate that it should meet, and every byte, flag and counter is then compared with those fates.
 */
#include <stdio.h>

#include "tests/sources/model_feed.h"
#include "tests/support/support.h"

#define SENDERS 4
#define RUNS 4
#define SPAN 16384 /* the most numbers in a run */
#define SEEDS 40
#define PLACED COUNTER_PACKETS_PLACED
#define LATE COUNTER_PACKETS_LATE
#define DUPLICATE COUNTER_PACKETS_DUPLICATE
#define STRAY COUNTER_PACKETS_STRAY

/* Four senders share each step of a counter. */
#define WIDE "4 * u32le@0 + u8@4"
#define NARROW "4 * u16le@0:0-9 + u8@4" /* wraps every 4096 packets */

struct packet {
    uint32_t step, sender;
    uint64_t payload;
};

static struct trial {
    struct model_feed feed;
    uint64_t seed, now;
    uint64_t n;    /* packets a page */
    uint64_t salt; /* makes the payloads of a restarted stream differ */
    uint64_t run;  /* that packets are expected in */
    struct expected_run {
        uint64_t origin; /* a whole number of pages */
        uint64_t first, end, next_page;
        uint32_t flags;
        uint64_t payloads[SPAN];
    } runs[RUNS];
    uint64_t counts[SOURCE_COUNTER_COUNT], by_sender[SENDERS][SOURCE_COUNTER_COUNT];
    uint64_t lost_shown;
} t;

static void check_page(struct model_feed *feed, const struct commit *commit, const uint8_t *data) {
    struct expected_run *run = &t.runs[feed->run];
    uint32_t flags = run->next_page ? 0 : run->flags;
    uint64_t first;

    assert_true(feed->run <= t.run);
    run->next_page += commit->lost - t.lost_shown;
    t.lost_shown = commit->lost;
    uint64_t start = run->first / t.n * t.n + run->next_page++ * t.n;
    memcpy(&first, commit->user, sizeof first);
    assert_int_equal(first, run->origin + start);
    assert_int_equal(commit->length, t.n * sizeof(uint64_t));
    assert_memory_equal(data, &run->payloads[start], commit->length);
    for (uint64_t i = 0; i < t.n; i++) {
        bool missing = !run->payloads[start + i];
        assert_int_equal(commit->packets[i / 64] >> i % 64 & 1, !missing);
        t.counts[COUNTER_PACKETS_MISSING] += missing;
        flags |= missing ? PAGE_INCOMPLETE : 0;
    }
    t.counts[COUNTER_PAGES_INCOMPLETE] += (flags & PAGE_INCOMPLETE) != 0;
    assert_int_equal(commit->flags, flags);
}

static void expect_run(uint64_t number, uint64_t origin, uint32_t flags) {
    t.run = number;
    t.runs[number].origin = origin / t.n * t.n;
    t.runs[number].first = SPAN;
    t.runs[number].flags = flags;
    t.counts[COUNTER_SEQUENCE_JUMPS] = number;
}

static void begin(uint64_t seed, const char *formula, uint64_t n, uint64_t slots, uint64_t origin) {
    memset(&t, 0, sizeof t);
    t.seed = seed;
    t.now = SECOND;
    t.n = n;
    t.feed.on_page = check_page;
    ok(model_open(&t.feed,
                  json_pack("{s:s, s:s, s:o, s:s}", "header-size", "8", "payload-size", "8",
                            "page-size", json_sprintf("%u", (unsigned)n * 8), "sequence", formula),
                  slots));
    expect_run(0, origin, 0);
}

/* Most tests hold for any size of page. */
static void begin_any(uint64_t seed, const char *formula, uint64_t origin) {
    static const uint64_t sizes[] = {1, 3, 4, 8, 70};
    begin(seed, formula, sizes[seed % COUNT_OF(sizes)], 1024, origin);
}

static void pass(uint64_t span) {
    t.now += span;
    ok(assembler_tick(t.feed.assembler, t.now));
    if (!t.feed.stalled)
        model_drain(&t.feed);
}

static void emit_to(struct expected_run *run, uint64_t number, enum source_counter fate) {
    uint64_t mix = number ^ t.salt << 48;
    struct packet packet = {(uint32_t)(number / SENDERS), number % SENDERS, random_next(&mix) | 1};

    if (fate == PLACED) {
        assert_in_range(number - run->origin, 0, SPAN - PAGE_PACKETS_MAX);
        run->payloads[number - run->origin] = packet.payload;
        run->first = MIN(run->first, number - run->origin);
        run->end = MAX(run->end, number - run->origin + 1);
    }
    t.counts[COUNTER_PACKETS_RECEIVED]++;
    t.counts[fate]++;
    t.by_sender[packet.sender][fate]++;
    ok(assembler_add(t.feed.assembler,
                     &(struct datagram){(uint8_t *)&packet, sizeof packet, packet.sender}, t.now));
    pass(10 * MICROSECOND);
}

static void emit(uint64_t number, enum source_counter fate) {
    emit_to(&t.runs[t.run], number, fate);
}

static void emit_row(uint64_t first, uint64_t end, enum source_counter fate) {
    for (uint64_t number = first; number < end; number++)
        emit(number, fate);
}

/* Ends as a live stream does or as a replay does, and compares all the counters. */
static void end(void) {
    if (random_below(&t.seed, 2))
        pass(SECOND);
    else
        ok(assembler_finish(t.feed.assembler));
    model_drain(&t.feed);
    assert_int_equal(assembler_deadline(t.feed.assembler), NEVER);
    for (const struct expected_run *run = t.runs; run <= t.runs + t.run; run++)
        assert_int_equal(run->next_page, divide_up(run->end, t.n) - run->first / t.n);
    for (enum source_counter i = 0; i < SOURCE_COUNTER_COUNT; i++)
        if (model_count(&t.feed, i) != t.counts[i])
            fail_msg("counter %u is %llu, not %llu", i, (unsigned long long)model_count(&t.feed, i),
                     (unsigned long long)t.counts[i]);
    for (unsigned sender = 0; sender < SENDERS; sender++)
        for (enum source_counter i = PLACED; i <= COUNTER_PACKETS_NO_SLOT; i++)
            if (i != COUNTER_PACKETS_MISSING)
                assert_int_equal(word_load(&t.feed.senders[sender].of[i]), t.by_sender[sender][i]);
    model_close(&t.feed);
}

static bool chance(unsigned percent) {
    return random_below(&t.seed, 100) < percent;
}

/* Shuffles within blocks, and loses, repeats and adds packets. The last few come plainly. */
static void emit_roughly(uint64_t first, uint64_t end, uint64_t depth, uint64_t stray_distance) {
    uint64_t block[256];

    for (; first + depth + 8 < end; first += depth) {
        for (uint64_t i = 0; i < depth; i++) {
            uint64_t j = random_below(&t.seed, i + 1);
            block[i] = j < i ? block[j] : 0;
            block[j] = first + i;
        }
        for (uint64_t i = 0; i < depth; i++) {
            if (chance(5))
                continue;
            emit(block[i], PLACED);
            if (chance(3))
                emit(block[i], DUPLICATE);
            if (stray_distance && chance(1))
                emit(first + stray_distance * (1 + random_below(&t.seed, 100000)), STRAY);
        }
    }
    emit_row(first, end, PLACED);
}

static void test_loss_reordering_duplicates_and_strays(void **state) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        begin_any(seed, WIDE, 1000003);
        emit_roughly(1000003, 1006000, 1 + random_below(&t.seed, 200), 20000);
        end();
    }
}

static void test_wraps(void **state) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        begin_any(seed, NARROW, 3900);
        emit_roughly(3900, 15000, 1 + random_below(&t.seed, 100), 0);
        end();
    }
}

static void test_a_counter_that_wraps_while_the_stream_starts(void **state) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        begin_any(seed, "4 * u8@0:0-5 + u8@4", 10 + seed);
        emit_roughly(10 + seed, 3000, 1 + seed % 16, 0);
        end();
    }
}

static void test_a_stray_does_not_begin_or_end_a_stream(void **state) {
    for (uint64_t seed = 0; seed < 10; seed++) {
        begin_any(seed, WIDE, 500);
        emit(9000000, STRAY);
        emit_row(500, 600, PLACED);
        emit(7000000, STRAY);
        emit(7000000, STRAY);
        end();
    }
}

static void test_a_stray_yields_to_the_true_packet(void **state) {
    begin(0, WIDE, 4, 64, 0);
    emit_row(0, 20, PLACED);
    pass(SECOND / 5);
    t.salt = 1;
    emit(120, STRAY);
    t.salt = 0;
    emit_row(20, 200, PLACED);
    end();
}

static void test_whole_pages_do_not_wait(void **state) {
    begin(0, WIDE, 4, 64, 0);
    emit_row(0, 8, PLACED);
    pass(SECOND / 10);
    assert_int_equal(t.runs->next_page, 2);
    emit_row(8, 12, PLACED);
    assert_int_equal(t.runs->next_page, 3);
    end();
}

static void test_silence_publishes_and_stragglers_are_late(void **state) {
    begin(0, WIDE, 8, 64, 0);
    emit_row(0, 5, PLACED);
    emit_row(6, 12, PLACED);
    pass(SECOND * 9 / 10);
    assert_int_equal(t.runs->next_page, 0);
    pass(SECOND / 10);
    assert_int_equal(t.runs->next_page, 2);
    emit(5, LATE);
    emit_row(12, 16, LATE);
    emit_row(16, 24, PLACED);
    end();
}

static void test_a_lagging_sender(void **state) {
    for (uint64_t seed = 0; seed < 10; seed++) {
        bool hopeless = seed >= 5;
        uint64_t lag = hopeless ? 2000 : 300;
        begin_any(seed, WIDE, 0);
        emit_row(0, 1200, PLACED);
        for (uint64_t number = 1200; number < 6000 + lag; number++)
            if (number % SENDERS != 2 && number < 6000)
                emit(number, PLACED);
            else if (number % SENDERS == 2 && number >= 1200 + lag && (!hopeless || number < 7000))
                emit(number - lag, hopeless ? LATE : PLACED);
        end();
    }
}

static void test_a_vanishing_sender_is_named(void **state) {
    for (uint64_t seed = 0; seed < 5; seed++) {
        begin_any(seed, WIDE, 0);
        for (uint64_t number = 0; number < 4200; number++)
            if (number < 1000 || number % SENDERS != 1)
                emit(number, PLACED);
        assert_true(t.runs->next_page * t.n > 3000);
        end();
        for (unsigned sender = 0; sender < SENDERS; sender++)
            assert_int_equal(word_load(&t.feed.senders[sender].of[COUNTER_PACKETS_MISSING]),
                             sender == 1 ? 800 : 0);
    }
}

/* The senders take turns with bursts, and the one that has restarted has the last word. */
static void test_one_sender_restarting_moves_nothing(void **state) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint64_t burst = 1 + random_below(&t.seed, 40);
        uint64_t elsewhere = chance(50) ? 0 : 90000000;
        begin_any(seed, WIDE, 500000);
        emit_row(500000, 501200, PLACED);
        for (uint64_t turn = 0; turn < 60; turn++)
            for (uint64_t sender = 0; sender < SENDERS; sender++)
                for (uint64_t i = turn * burst; i < (turn + 1) * burst; i++)
                    emit((sender == 3 ? elsewhere : 501200) + i * SENDERS + sender,
                         sender == 3 ? STRAY : PLACED);
        end();
    }
}

static void test_a_jump_starts_a_run_with_all_its_packets(void **state) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint64_t length = chance(50) ? 3 : 3000;
        begin_any(seed, WIDE, 700000);
        emit_roughly(700000, 702000, 16, 0);
        expect_run(1, 41, 0);
        emit_roughly(41, 41 + length, 16, 0);
        expect_run(2, 80000000, PAGE_GAP_UNKNOWN);
        emit_roughly(80000000, 80000000 + length, 16, 0);
        end();
    }
}

static void test_senders_jump_one_after_the_other(void **state) {
    for (uint64_t seed = 0; seed < 5; seed++) {
        begin_any(seed, WIDE, 700000);
        emit_row(700000, 701200, PLACED);
        expect_run(1, 0, 0);
        for (uint64_t i = 0; i < 100; i++)
            if (i % SENDERS < 2)
                emit(i, PLACED);
            else
                emit_to(t.runs, 701200 + i, PLACED);
        for (uint64_t i = 0; i < 400; i++)
            if (i >= 100 || i % SENDERS >= 2)
                emit(i, PLACED);
        end();
    }
}

/* The new stream passes the old one's last number, with the same payloads or with others. */
static void test_a_restart_that_overtakes_the_old_stream(void **state) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint64_t length = 16 + random_below(&t.seed, 600);
        begin_any(seed, WIDE, 0);
        emit_row(0, length, PLACED);
        pass(chance(50) ? SECOND / 5 : 2 * SECOND);
        t.salt = chance(50);
        expect_run(1, 0, 0);
        emit_row(0, chance(50) ? length : 2 * length, PLACED);
        end();
    }
}

static void test_repeated_pages_are_no_restart(void **state) {
    begin(0, WIDE, 4, 64, 0);
    emit_row(0, 100, PLACED);
    pass(SECOND / 5);
    emit_row(88, 100, DUPLICATE);
    emit_row(100, 200, PLACED);
    emit_row(192, 200, DUPLICATE);
    end();
}

/* As from two paths whose sockets are read in turn. */
static void test_bursts_of_duplicates_are_no_restart(void **state) {
    for (uint64_t seed = 0; seed < 5; seed++) {
        begin_any(seed, WIDE, 0);
        for (uint64_t first = 0; first < 1280; first += 64) {
            emit_row(first, first + 64, PLACED);
            emit_row(first, first + 64, DUPLICATE);
        }
        end();
    }
}

static void test_a_sender_that_lags_from_the_start_is_no_restart(void **state) {
    for (uint64_t n = 1; n <= 4; n *= 2) {
        begin(n, WIDE, n, 1024, 1000);
        for (uint64_t number = 1000; number < 1100; number += 2)
            emit(number, PLACED);
        pass(SECOND / 5);
        for (uint64_t number = 901; number < 1100; number += 2)
            emit(number, number < 1000 ? LATE : PLACED);
        emit_row(1100, 1200, PLACED);
        end();
    }
}

static void test_gaps_are_filled_with_zeros(void **state) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint64_t number = 0;
        begin_any(seed, WIDE, 0);
        for (unsigned i = 0; i < 5; i++) {
            uint64_t length = 2 + random_below(&t.seed, chance(50) ? 5 : 900);
            emit_row(number, number + length, PLACED);
            number += length + random_below(&t.seed, 2000);
        }
        end();
    }
}

static void test_a_very_slow_stream(void **state) {
    begin(0, WIDE, 1, 64, 5000);
    for (uint64_t number = 5000; number < 5003; number++, pass(2 * SECOND))
        emit(number, PLACED);
    emit(0, STRAY);
    pass(2 * SECOND);
    expect_run(1, 1, 0);
    for (uint64_t number = 1; number < 4; number++, pass(2 * SECOND))
        emit(number, PLACED);
    end();
}

static void test_few_slots(void **state) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint64_t slots = 1 + seed % 4;
        begin(seed, WIDE, 8, slots, 0);
        emit_roughly(0, 3000, slots == 1 ? 8 : 16, 20000);
        end();
    }
}

static void test_pages_without_a_slot_are_lost_whole(void **state) {
    begin(0, WIDE, 4, 8, 0);
    emit_row(0, 40, PLACED);
    pass(SECOND / 5);
    t.feed.stalled = true;
    emit_row(40, 72, PLACED);
    emit_row(72, 94, COUNTER_PACKETS_NO_SLOT);
    t.feed.stalled = false;
    emit_row(96, 100, PLACED);
    emit_row(94, 96, COUNTER_PACKETS_NO_SLOT);
    emit_row(100, 120, PLACED);
    t.counts[COUNTER_PAGES_LOST_OVERRUN] = 6;
    end();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_loss_reordering_duplicates_and_strays),
        cmocka_unit_test(test_wraps),
        cmocka_unit_test(test_a_counter_that_wraps_while_the_stream_starts),
        cmocka_unit_test(test_a_stray_does_not_begin_or_end_a_stream),
        cmocka_unit_test(test_a_stray_yields_to_the_true_packet),
        cmocka_unit_test(test_whole_pages_do_not_wait),
        cmocka_unit_test(test_silence_publishes_and_stragglers_are_late),
        cmocka_unit_test(test_a_lagging_sender),
        cmocka_unit_test(test_a_vanishing_sender_is_named),
        cmocka_unit_test(test_one_sender_restarting_moves_nothing),
        cmocka_unit_test(test_a_jump_starts_a_run_with_all_its_packets),
        cmocka_unit_test(test_senders_jump_one_after_the_other),
        cmocka_unit_test(test_a_restart_that_overtakes_the_old_stream),
        cmocka_unit_test(test_repeated_pages_are_no_restart),
        cmocka_unit_test(test_bursts_of_duplicates_are_no_restart),
        cmocka_unit_test(test_a_sender_that_lags_from_the_start_is_no_restart),
        cmocka_unit_test(test_gaps_are_filled_with_zeros),
        cmocka_unit_test(test_a_very_slow_stream),
        cmocka_unit_test(test_few_slots),
        cmocka_unit_test(test_pages_without_a_slot_are_lost_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
