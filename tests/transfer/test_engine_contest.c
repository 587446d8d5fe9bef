/* What `auto` learns, from times that the test makes up, and what it may do to a caller's stream.
 */
#include "cuda/transfer/contest.h"
#include "tests/transfer/test_engine_rig.h"

struct tally {
    uint64_t ns, by_route[ROUTE_COUNT];
};

/* A million bytes whose first guess is `kernel`, and on which `dma` would need 50 ms of calls. */
static const struct plan rows = {
    ROUTE_KERNEL, .bytes = 1000000, .shape = 1, .guess = ROUTE_KERNEL,
    .least_ns = {[ROUTE_DMA] = 50 * MILLISECOND, [ROUTE_PACK] = 20000, [ROUTE_KERNEL] = 20000}};

static struct tally play(struct contests *contests, unsigned transfers, uint64_t by_kernel,
                         uint64_t by_pack) {
    struct tally tally = {0};

    for (unsigned i = 0; i < transfers; i++) {
        struct plan plan = rows;
        contest_choose(contests, &plan);
        uint64_t ns = plan.route == ROUTE_KERNEL ? by_kernel : by_pack;
        /* As when threads start. */
        bool first = !tally.by_route[plan.route]++ && plan.route == ROUTE_PACK;
        if (plan.timed)
            contest_report(contests, &plan, first ? ns + 30 * MILLISECOND : ns);
        tally.ns += ns;
    }
    assert_int_equal(tally.by_route[ROUTE_DMA], 0);
    return tally;
}

static struct tally play_anew(unsigned transfers, uint64_t by_kernel, uint64_t by_pack) {
    struct contests *contests;

    ok(contests_create(&contests));
    struct tally tally = play(contests, transfers, by_kernel, by_pack);
    contests_free(contests);
    return tally;
}

static void test_faster_route_wins_and_contests_cost_little(void **state) {
    for (uint64_t slower = 120000; slower < 5000000; slower *= 3) {
        assert_in_range(play_anew(20000, slower, 100000).ns / 20000, 100000, 102000);
        assert_in_range(play_anew(20000, 100000, slower).ns / 20000, 100000, 102000);
    }
}

static void test_close_rival_does_not_win(void **state) {
    assert_int_equal(play_anew(60, 100000, 98000).by_route[ROUTE_PACK], CONTEST_TRIES);
}

static void test_no_rival_is_tried_at_the_links_rate(void **state) {
    assert_int_equal(play_anew(1000, 20500, 20500).by_route[ROUTE_PACK], 0);
}

static void test_winner_that_slows_down_is_replaced(void **state) {
    struct contests *contests;

    ok(contests_create(&contests));
    assert_true(play(contests, 100, 200000, 100000).by_route[ROUTE_PACK] > 90);
    assert_true(play(contests, 2000, 200000, 400000).by_route[ROUTE_KERNEL] > 1800);
    contests_free(contests);
}

static void test_guess_that_starts_cold_keeps_its_place(void **state) {
    struct contests *contests;

    ok(contests_create(&contests));
    play(contests, CONTEST_TRIES, 300000, 200000);
    assert_int_equal(play(contests, 60, 100000, 200000).by_route[ROUTE_PACK], CONTEST_TRIES);
    contests_free(contests);
}

static void test_rival_that_warms_up_slowly_wins(void **state) {
    static const uint64_t by_pack[] = {600000, 300000, 200000, 140000, 80000};
    struct contests *contests;
    struct plan plan;

    ok(contests_create(&contests));
    for (size_t call = 0, packed = 0; call < 20; call++) {
        plan = rows;
        contest_choose(contests, &plan);
        uint64_t ns = plan.route == ROUTE_PACK ? by_pack[packed] : 120000;
        packed += plan.route == ROUTE_PACK && packed + 1 < COUNT_OF(by_pack);
        if (plan.timed)
            contest_report(contests, &plan, ns);
    }
    assert_false(plan.timed);
    assert_int_equal(plan.route, ROUTE_PACK);
    contests_free(contests);
}

/* So many that each finds its place taken whenever its turn comes. */
static void test_shapes_that_share_a_place_are_not_timed(void **state) {
    struct contests *contests;

    ok(contests_create(&contests));
    for (unsigned round = 0; round < 2; round++)
        for (uint64_t shape = 1; shape <= 20000; shape++) {
            struct plan plan = rows;
            plan.shape = shape;
            contest_choose(contests, &plan);
            assert_int_equal(plan.route, ROUTE_KERNEL);
            assert_false(round && plan.timed);
        }
    contests_free(contests);
}

static int never_idle(struct device *device, struct stream *stream) {
    return 0;
}

static int refuse_to_wait(struct device *device, struct stream *stream) {
    return fail(-EDEADLK, "the call waited for the stream");
}

/* A set of the routes that `auto` takes in a loop of one gather, each result checked. */
static unsigned routes_taken(struct rig *rig, const struct device_ops *ops) {
    const struct device_ops *real = rig->device->ops;
    struct area *to = &rig->to[REGION_GPU];
    struct area *from = &rig->from[REGION_PINNED];
    int64_t indices[400];
    struct transfer gather = {TRANSFER_GATHER,
                              to->region,
                              from->region,
                              region_pageable(indices, sizeof indices),
                              COUNT_OF(indices),
                              3,
                              8,
                              .sms = SMS_AUTO};
    unsigned routes = 0;

    for (unsigned call = 0; call < 4 * CONTEST_TRIES; call++) {
        struct outcome outcome;
        for (size_t i = 0; i < COUNT_OF(indices); i++) {
            indices[i] = (int64_t)random_below(&rig->seed, AREA_SIZE / 3);
            memcpy(to->expected + 3 * i, from->expected + 3 * indices[i], 3);
        }
        rig->device->ops = ops;
        int r = transfer_on_stream(rig->engine, &gather, rig->stream, &outcome);
        rig->device->ops = real;
        ok(r);
        assert_int_equal(area_difference(rig, to, 4096), 4096);
        routes |= 1U << outcome.route;
    }
    return routes;
}

static void test_contest_needs_an_idle_stream_and_no_feed(void **state) {
    struct rig *rig = *state;
    struct device_ops busy = *rig->device->ops;

    /* So that no machine is too fast for a rival to be worth a try. */
    rig->device->link_rate = 1024 * GIB;
    busy.stream_done = never_idle;
    busy.stream_wait = refuse_to_wait;
    assert_int_equal(routes_taken(rig, &busy), 1U << ROUTE_KERNEL);
    word_store(&rig->feeds_flowing, 1);
    assert_int_equal(routes_taken(rig, rig->device->ops), 1U << ROUTE_KERNEL);
    word_store(&rig->feeds_flowing, 0);
    assert_true(routes_taken(rig, rig->device->ops) & 1U << ROUTE_PACK);
    assert_int_equal(routes_taken(rig, &busy), 1U << ROUTE_KERNEL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_faster_route_wins_and_contests_cost_little),
        cmocka_unit_test(test_guess_that_starts_cold_keeps_its_place),
        cmocka_unit_test(test_rival_that_warms_up_slowly_wins),
        cmocka_unit_test(test_shapes_that_share_a_place_are_not_timed),
        cmocka_unit_test(test_close_rival_does_not_win),
        cmocka_unit_test(test_no_rival_is_tried_at_the_links_rate),
        cmocka_unit_test(test_winner_that_slows_down_is_replaced),
        cmocka_unit_test_setup_teardown(test_contest_needs_an_idle_stream_and_no_feed, rig_setup,
                                        rig_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
