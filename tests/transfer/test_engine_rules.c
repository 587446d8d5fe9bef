/* The engine's promises beyond the bytes: errors, SM caps, stream order and turns. */
#include "proto/thread.h"
#include "tests/transfer/test_engine_rig.h"

#define EACH_ROUTE(route)                                                                          \
    for (const enum route *(route) = transfer_routes;                                              \
         (route) < transfer_routes + COUNT_OF(transfer_routes); (route)++)

/* What the engine has asked of the device. */
static struct {
    const struct device_ops *real;
    struct device_ops ops;
    struct region gpu[2];
    pthread_mutex_t lock;
    uint64_t most_blocks, copies, longest_copy, copies_within_gpu, copies_across_pins, token_copies;
} spy = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int spy_launch(struct device *device, struct stream *stream, const struct launch *launch) {
    LOCKED(&spy.lock);
    spy.most_blocks = MAX(spy.most_blocks, launch->blocks);
    return spy.real->launch(device, stream, launch);
}

static bool within(const struct region *region, const void *pointer) {
    return (uintptr_t)pointer - (uintptr_t)region->base < region->size;
}

static int spy_copy(struct device *device, struct stream *stream, const struct copy *copy) {
    size_t size = copy->width * copy->rows;

    LOCKED(&spy.lock);
    spy.longest_copy = MAX(spy.longest_copy, size);
    spy.copies++;
    spy.token_copies += size == CACHE_LINE;
    spy.copies_within_gpu += within(&spy.gpu[0], copy->to) && within(&spy.gpu[1], copy->from);
    spy.copies_across_pins += (uintptr_t)copy->from % PIN_PIECE + size > PIN_PIECE;
    return spy.real->copy(device, stream, copy);
}

static void spy_begin(struct rig *rig) {
    LOCKED(&spy.lock);
    spy.most_blocks = spy.longest_copy = spy.copies_within_gpu = spy.copies_across_pins = 0;
    spy.copies = spy.token_copies = 0;
    spy.gpu[0] = rig->to[REGION_GPU].region;
    spy.gpu[1] = rig->from[REGION_GPU].region;
    if (spy.real)
        return;
    spy.real = rig->device->ops;
    spy.ops = *spy.real;
    spy.ops.launch = spy_launch;
    spy.ops.copy = spy_copy;
    rig->device->ops = &spy.ops;
}

static struct transfer copy_of(struct region to, struct region from, enum route route) {
    return (struct transfer){TRANSFER_COPY,  to, from, .count = from.size, .route = route,
                             .sms = SMS_AUTO};
}

/* Rows of 64 bytes, up, in an order that no route can join. */
static struct transfer gather_of(struct rig *rig, enum region_kind list, uint64_t count,
                                 enum route route) {
    for (uint64_t entry = 0; entry < count; entry++)
        set_index(rig->list[list].expected, 8, entry, (int64_t)(count - 1 - entry));
    area_write(rig, &rig->list[list], count * 8);
    return (struct transfer){TRANSFER_GATHER,
                             rig->to[REGION_GPU].region,
                             rig->from[REGION_PINNED].region,
                             rig->list[list].region,
                             count,
                             64,
                             8,
                             .route = route,
                             .sms = SMS_AUTO};
}

static void spoil(struct rig *rig, enum region_kind list, uint64_t entry, int64_t index) {
    copy_and_wait(rig, rig->list[list].region.base + 8 * entry, &index, 8);
}

static void test_first_bad_index_is_named(void **state) {
    struct rig *rig = *state;
    struct outcome outcome;

    EACH_ROUTE(route)
    for (unsigned variant = 0; variant < 12; variant++) {
        enum region_kind list = variant % 3;
        uint64_t count = variant / 3 % 2 ? 12000 : 400;
        struct transfer transfer = gather_of(rig, list, count, *route);
        spoil(rig, list, count - 1, INT64_MIN);
        spoil(rig, list, 301, -1);
        spoil(rig, list, 300, AREA_SIZE / 64);
        refused(rig_run(rig, &transfer, variant / 6, &outcome), -ERANGE,
                "entry 300: index 81920 is out of bounds for a table of 81920 rows");
        assert_int_equal(outcome.bad_entry, 300);

        transfer.kind = TRANSFER_SCATTER;
        refused(rig_run(rig, &transfer, variant / 6, &outcome), -ERANGE, "entry 300:");
        transfer.count = 300;
        ok(rig_run(rig, &transfer, variant / 6, &outcome));
    }
}

static void test_late_error_comes_once(void **state) {
    struct rig *rig = *state;
    struct transfer gather = gather_of(rig, REGION_GPU, 100, ROUTE_KERNEL);
    char row[64];
    uint64_t entry;

    spoil(rig, REGION_GPU, 42, -1);
    ok(transfer_on_stream(rig->engine, &gather, rig->stream, NULL));
    copy_and_wait(rig, row, gather.to.base + 42 * sizeof row, sizeof row);
    assert_memory_equal(row, (char[64]){0}, sizeof row);

    gather.count = 42;
    refused(transfer_on_stream(rig->engine, &gather, rig->stream, NULL), -ERANGE,
            "an earlier transfer failed: entry 42: index -1 ");
    ok(transfer_on_stream(rig->engine, &gather, rig->stream, NULL));
    ok(transfer_stream_wait(rig->engine, rig->stream, &entry));
}

static int never_done(struct device *device, struct marker *marker) {
    return 0;
}

/* To the engine, the first transfer is still under way when the second is queued. */
static void test_each_stream_keeps_its_late_error(void **state) {
    struct rig *rig = *state;
    struct transfer gather = gather_of(rig, REGION_GPU, 100, ROUTE_KERNEL);
    struct stream *streams[2] = {rig->stream};
    uint64_t entry;

    spoil(rig, REGION_GPU, 42, -1);
    ok(stream_create(rig->device, &streams[1]));
    spy_begin(rig);
    spy.ops.marker_done = never_done;
    for (size_t i = 0; i < 2; i++) {
        ok(transfer_on_stream(rig->engine, &gather, streams[i], NULL));
        ok(stream_wait(rig->device, streams[i]));
        gather.list = part_of(&rig->list[REGION_GPU], 16, 800);
        gather.count = 50;
    }
    spy.ops.marker_done = spy.real->marker_done;

    refused(transfer_stream_wait(rig->engine, streams[1], &entry), -ERANGE, "entry 40:");
    refused(transfer_stream_wait(rig->engine, streams[0], &entry), -ERANGE, "entry 42:");
    ok(transfer_stream_wait(rig->engine, streams[0], &entry));

    /* A call on another stream reports an error once, and does not take it from its own. */
    spy.ops.marker_done = never_done;
    ok(transfer_on_stream(rig->engine, &gather, streams[0], NULL));
    ok(stream_wait(rig->device, streams[0]));
    spy.ops.marker_done = spy.real->marker_done;
    refused(transfer_stream_wait(rig->engine, streams[1], &entry), -ERANGE, "entry 40:");
    ok(transfer_stream_wait(rig->engine, streams[1], &entry));
    refused(transfer_stream_wait(rig->engine, streams[0], &entry), -ERANGE, "entry 40:");
    stream_free(rig->device, streams[1]);
}

struct flipper {
    volatile int64_t *index;
    word_t stop;
};

static void *flip(void *argument) {
    struct flipper *flipper = argument;

    for (unsigned turn = 1; !word_load(&flipper->stop); turn++) {
        *flipper->index = turn % 2 ? INT64_C(1) << 40 : 7;
        if (turn % 1001 == 0)
            sched_yield();
    }
    return NULL;
}

/* An index that is good at its check and bad at its use would reach far outside the table. */
static void test_list_that_changes_meanwhile(void **state) {
#ifdef __SANITIZE_THREAD__
    skip(); /* the race is the point */
#endif
    struct rig *rig = *state;
    struct transfer gather = gather_of(rig, REGION_PINNED, 40, ROUTE_AUTO);
    struct flipper flipper = {(int64_t *)gather.list.base};
    pthread_t thread;
    char row[64];

    ok(thread_start(&thread, "flip", flip, &flipper));
    for (unsigned round = 0; round < 200; round++) {
        gather.route = transfer_routes[round % COUNT_OF(transfer_routes)];
        int r = transfer_run(rig->engine, &gather, NULL);
        copy_and_wait(rig, row, gather.to.base, sizeof row);
        if (r < 0)
            refused(r, -ERANGE, "entry 0: index 1099511627776 ");
        else if (memcmp(row, gather.from.base + 39 * sizeof row, sizeof row) != 0)
            assert_memory_equal(row, gather.from.base + 7 * sizeof row, sizeof row);
    }
    word_store(&flipper.stop, 1);
    pthread_join(thread, NULL);
}

static void test_repeated_scatter_index(void **state) {
    struct rig *rig = *state;
    int32_t indices[] = {2, 2, 2};
    char row[64];

    EACH_ROUTE(route) {
        struct transfer scatter = {TRANSFER_SCATTER,
                                   rig->to[REGION_GPU].region,
                                   rig->from[REGION_PINNED].region,
                                   region_pageable(indices, sizeof indices),
                                   3,
                                   sizeof row,
                                   4,
                                   .route = *route,
                                   .sms = SMS_AUTO};
        const char *from = scatter.from.base;
        area_write(rig, &rig->to[REGION_GPU], 4096);
        ok(transfer_run(rig->engine, &scatter, NULL));
        copy_and_wait(rig, row, scatter.to.base + 2 * sizeof row, sizeof row);
        for (size_t i = 0; i < sizeof row; i++)
            assert_true(row[i] == from[i] || row[i] == from[64 + i] || row[i] == from[128 + i]);
    }
}

static void test_bad_ranges(void **state) {
    struct rig *rig = *state;
    const struct transfer_range bad[] = {{AREA_SIZE - 9, 0, 10},
                                         {0, AREA_SIZE + 1, 0},
                                         {UINT64_MAX - 3, 0, 8},
                                         {8, 8, UINT64_MAX - 3}};
    struct outcome outcome;

    EACH_ROUTE(route)
    for (size_t i = 0; i < 2 * COUNT_OF(bad); i++) {
        struct transfer_range ranges[] = {{0, 0, 5}, {AREA_SIZE, AREA_SIZE, 0}, bad[i / 2], bad[0]};
        struct transfer batch = {TRANSFER_BATCH,
                                 rig->to[REGION_GPU].region,
                                 rig->from[REGION_PINNED].region,
                                 region_pageable(ranges, sizeof ranges),
                                 COUNT_OF(ranges),
                                 .route = *route,
                                 .sms = SMS_AUTO};
        refused(rig_run(rig, &batch, i % 2, &outcome), -ERANGE, "entry 2:");
        assert_int_equal(outcome.bad_entry, 2);
    }
}

static void test_bad_descriptions(void **state) {
    struct rig *rig = *state;
    struct transfer good = gather_of(rig, REGION_PINNED, 10, ROUTE_AUTO);
    struct transfer bad;
    struct region region;

#define REFUSED_WITH(change, code, words)                                                          \
    (bad = good, (change), refused(transfer_run(rig->engine, &bad, NULL), code, words))
    REFUSED_WITH(bad.row_size = 0, -EINVAL, "row size");
    REFUSED_WITH(bad.row_size = UINT64_MAX / 5, -ERANGE, "destination");
    REFUSED_WITH(bad.index_size = 2, -EINVAL, "4 or 8");
    REFUSED_WITH(bad.count = UINT64_MAX, -E2BIG, "limit");
    REFUSED_WITH(bad.list.size = 79, -ERANGE, "list of 79 bytes");
    REFUSED_WITH(bad.list.base += 4, -EINVAL, "multiple of 8");
    REFUSED_WITH(bad.from.size = 63, -ERANGE, "table of 0 rows");
    REFUSED_WITH(bad.from = bad.to, -EINVAL, "source and the destination overlap");
    REFUSED_WITH(bad.list = bad.to, -EINVAL, "list and the destination overlap");
    REFUSED_WITH((bad.route = ROUTE_KERNEL, bad.sms = 0), -EINVAL, "cap is 0");
    good = copy_of(good.to, good.from, ROUTE_AUTO);
    REFUSED_WITH(bad.to.size--, -ERANGE, "destination");
    REFUSED_WITH(bad.from = bad.to, -EINVAL, "overlap");
    refused(region_find(rig->device, good.to.base, UINT64_MAX, true, &region), -ERANGE,
            "end of memory");

    for (bad = (struct transfer){.row_size = 1, .index_size = 4}; bad.kind <= TRANSFER_SCATTER;
         bad.kind++)
        ok(transfer_run(rig->engine, &bad, NULL));
}

static void test_pointers_are_looked_up(void **state) {
    struct rig *rig = *state;
    char *on_gpu = rig->to[REGION_GPU].region.base;
    struct region region;

    if (rig->device->is_host)
        skip();
    for (enum region_kind kind = REGION_PAGEABLE; kind <= REGION_GPU; kind++) {
        struct region known = part_of(&rig->to[kind], 16, AREA_SIZE - 16);
        ok(region_find(rig->device, known.base, known.size, kind == REGION_GPU, &region));
        assert_int_equal(region.kind, kind);
        assert_ptr_equal(region.on_device, known.on_device);
    }
    refused(region_find(rig->device, on_gpu, 8, false, &region), -EINVAL, "is a device pointer");
    refused(region_find(rig->device, rig, 8, true, &region), -EINVAL, "not a device pointer");
    refused(region_find(rig->device, on_gpu, 1024 * GIB, true, &region), -ERANGE, "out of bounds");
}

static void test_batch_within_one_buffer(void **state) {
    struct rig *rig = *state;
    struct area *area = &rig->to[REGION_GPU];
    static struct transfer_range ranges[1000];
    struct outcome outcome;

    EACH_ROUTE(route)
    for (uint64_t count = 10; count <= COUNT_OF(ranges); count *= 100) {
        struct transfer batch = {
            TRANSFER_BATCH, area->region,    area->region,   region_pageable(ranges, sizeof ranges),
            count,          .route = *route, .sms = SMS_AUTO};
        area_write(rig, area, AREA_SIZE);
        for (uint64_t i = 0; i < count; i++) {
            ranges[i] = (struct transfer_range){200 * (count - i),
                                                100 + 200 * random_below(&rig->seed, count), 100};
            memcpy(area->expected + ranges[i].to, area->expected + ranges[i].from, 100);
        }
        ok(rig_run(rig, &batch, count > 10, &outcome));
        ranges[7].from = ranges[2].to + 99;
        refused(rig_run(rig, &batch, count > 10, &outcome), -EINVAL,
                "entry 7: its source and a destination overlap");
        assert_int_equal(area_difference(rig, area, AREA_SIZE), AREA_SIZE);
    }
}

/* Returns the most SMs that any of these used at once. */
static uint64_t sms_used(struct rig *rig, enum route route, uint32_t cap) {
    struct transfer gather = gather_of(rig, REGION_GPU, 9000, route);

    spy_begin(rig);
    for (unsigned sides = 0; sides < 6; sides++) {
        gather.to = rig->to[sides < 3 ? REGION_GPU : sides - 3].region;
        gather.from = rig->from[sides < 3 ? sides : REGION_GPU].region;
        struct transfer copy = copy_of(gather.to, gather.from, route);
        copy.sms = gather.sms = cap;
        ok(transfer_run(rig->engine, &copy, NULL));
        ok(transfer_run(rig->engine, &gather, NULL));
    }
    LOCKED(&spy.lock);
    return spy.copies_within_gpu ? rig->device->sms : spy.most_blocks;
}

static void test_sm_caps(void **state) {
    struct rig *rig = *state;

    assert_int_equal(sms_used(rig, ROUTE_AUTO, 0), 0);
    assert_int_equal(sms_used(rig, ROUTE_DMA, 0), 0);
    assert_int_equal(sms_used(rig, ROUTE_PACK, SMS_AUTO), 0);
    assert_int_equal(sms_used(rig, ROUTE_AUTO, 2), 2);
    word_store(&rig->feeds_flowing, 1);
    struct transfer gather = gather_of(rig, REGION_GPU, 9000, ROUTE_KERNEL);
    spy_begin(rig);
    ok(transfer_run(rig->engine, &gather, NULL));
    assert_int_equal(spy.most_blocks, 1);
    word_store(&rig->feeds_flowing, 0);

    rig_restart(rig, false, 3);
    assert_int_equal(sms_used(rig, ROUTE_AUTO, SMS_AUTO), 0);
    assert_int_equal(sms_used(rig, ROUTE_KERNEL, 3), 3);
    rig_restart(rig, true, 3);
}

/* The stream is still writing the table and the list at the call, and reads the result after it. */
static void test_stream_order(void **state) {
    struct rig *rig = *state;
    struct area *table = &rig->to[REGION_PINNED];
    const struct area *original = &rig->from[REGION_GPU];
    char *result = rig->from[REGION_PINNED].region.base;
    enum {
        COUNT = 500
    };

    EACH_ROUTE(route)
    for (enum region_kind list = REGION_PINNED; list <= REGION_GPU; list++) {
        enum region_kind other = list == REGION_GPU ? REGION_PINNED : REGION_GPU;
        struct transfer gather = gather_of(rig, other, COUNT, *route);
        gather.list = rig->list[list].region;
        gather.from = table->region;
        memset(table->region.base, 0xff, AREA_SIZE);
        copy_and_wait(rig, gather.list.base, table->region.base, 8 * COUNT);
        copy_and_wait(rig, gather.to.base, table->region.base, 64 * COUNT);

        for (int busy = 0; busy < 4; busy++)
            ok(stream_copy(rig->device, rig->stream, result, original->region.base, AREA_SIZE));
        ok(stream_copy(rig->device, rig->stream, table->region.base, original->region.base,
                       64 * COUNT));
        ok(stream_copy(rig->device, rig->stream, gather.list.base, rig->list[other].region.base,
                       8 * COUNT));
        ok(transfer_on_stream(rig->engine, &gather, rig->stream, NULL));
        copy_and_wait(rig, result, gather.to.base, 64 * COUNT);
        for (size_t i = 0; i < COUNT; i++)
            assert_memory_equal(result + 64 * i, original->expected + 64 * (COUNT - 1 - i), 64);
    }
}

static void test_copies_leave_room_for_feeds(void **state) {
    struct rig *rig = *state;
    struct transfer copy =
        copy_of(rig->to[REGION_GPU].region, rig->from[REGION_PINNED].region, ROUTE_AUTO);
    struct outcome outcome;

    rig_restart(rig, true, 3);
    for (unsigned variant = 0; variant < 4; variant++) {
        bool flowing = variant < 2;
        word_store(&rig->feeds_flowing, flowing);
        spy_begin(rig);
        ok(rig_run(rig, &copy, variant % 2, &outcome));
        assert_true(flowing ? spy.longest_copy <= MIB : spy.longest_copy > 2 * MIB);
        /* A job pauses between slices by itself. A stream must be made to. */
        assert_int_equal(spy.token_copies, variant == 1 ? AREA_SIZE / MIB : 0);
    }
}

static void test_packing_leaves_room_for_feeds(void **state) {
    struct rig *rig = *state;
    struct transfer copy =
        copy_of(rig->to[REGION_GPU].region, rig->from[REGION_PAGEABLE].region, ROUTE_AUTO);

    rig_restart(rig, true, 16);
    word_store(&rig->feeds_flowing, 1);
    spy_begin(rig);
    ok(transfer_run(rig->engine, &copy, NULL));
    assert_in_range(spy.longest_copy, 1, MIB);
    word_store(&rig->feeds_flowing, 0);
    rig_restart(rig, true, 3);
}

static int step_until_end(struct transfer_job *job) {
    int r;
    while (!(r = transfer_step(job)))
        sched_yield();
    return r;
}

static void test_small_passes_huge_and_huge_cancels(void **state) {
    struct rig *rig = *state;
    enum {
        COUNT = 20000
    };
    static struct transfer_range ranges[COUNT];

    for (size_t i = 0; i < COUNT; i++)
        ranges[i].size = AREA_SIZE;
    EACH_ROUTE(route) {
        AUTO(transfer_free) struct transfer_job *huge = NULL;
        AUTO(transfer_free) struct transfer_job *medium = NULL;
        struct transfer batch = {TRANSFER_BATCH,
                                 rig->to[REGION_GPU].region,
                                 rig->from[REGION_PINNED].region,
                                 region_pageable(ranges, sizeof ranges),
                                 COUNT,
                                 .route = *route,
                                 .sms = SMS_AUTO};
        struct transfer copy = copy_of(rig->list[REGION_GPU].region, batch.from, *route);

        /* One thread, since chunks that write the same bytes at once would be a race on `host`. */
        rig_restart(rig, true, 1);
        ok(transfer_start(rig->engine, &batch, &huge));
        ok(transfer_start(rig->engine, &copy, &medium));
        int r = 0;
        for (; !r; sched_yield()) {
            assert_int_equal(transfer_step(huge), 0);
            r = transfer_step(medium);
        }
        assert_int_equal(r, 1);

        copy.count = 4096;
        ok(transfer_run(rig->engine, &copy, NULL));
        transfer_cancel(huge);
        refused(step_until_end(huge), -ECANCELED, "cancelled");
        assert_true(transfer_outcome(huge).bytes < COUNT * AREA_SIZE / 2);
    }
    rig_restart(rig, true, 3);
}

static void test_no_copy_spans_two_pins(void **state) {
    struct rig *rig = *state;
    AUTO(memory_free) struct memory *host = NULL;

    ok(memory_create(rig->device, MEMORY_PINNED | MEMORY_SPARSE, PIN_PIECE + 2 * MIB, &host));
    uint64_t seam = PIN_PIECE - (uintptr_t)host->base % PIN_PIECE;
    struct transfer copy =
        copy_of(rig->to[REGION_GPU].region, region_of(host, seam - 100, 200), ROUTE_DMA);
    spy_begin(rig);
    ok(transfer_run(rig->engine, &copy, NULL));
    assert_int_equal(spy.longest_copy, 100);
    assert_int_equal(spy.copies_across_pins, 0);
}

static void test_rows_that_lie_close_share_a_copy(void **state) {
    struct rig *rig = *state;
    struct transfer gather = gather_of(rig, REGION_PINNED, 5000, ROUTE_AUTO);

    gather.to = rig->to[REGION_PINNED].region;
    gather.from = rig->from[REGION_GPU].region;
    gather.sms = 0;
    spy_begin(rig);
    ok(transfer_run(rig->engine, &gather, NULL));
    assert_int_equal(spy.copies, 1);
    assert_int_equal(spy.most_blocks, 0);
}

/* The list is measured when the job starts, and read when it is stepped. */
static void test_small_batch_that_grows(void **state) {
    struct rig *rig = *state;
    struct area *to = &rig->to[REGION_GPU];
    struct area *from = &rig->from[REGION_PINNED];
    struct transfer_range range = {.size = 10};
    struct transfer batch = {
        TRANSFER_BATCH,     to->region, from->region, region_pageable(&range, sizeof range), 1,
        .route = ROUTE_PACK};
    AUTO(transfer_free) struct transfer_job *job = NULL;

    area_write(rig, to, MIB);
    area_write(rig, from, MIB);
    ok(transfer_start(rig->engine, &batch, &job));
    range.size = MIB;
    assert_int_equal(step_until_end(job), 1);
    assert_int_equal(transfer_outcome(job).bytes, MIB);
    memcpy(to->expected, from->expected, MIB);
    assert_int_equal(area_difference(rig, to, MIB), MIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_first_bad_index_is_named),
        cmocka_unit_test(test_late_error_comes_once),
        cmocka_unit_test(test_each_stream_keeps_its_late_error),
        cmocka_unit_test(test_list_that_changes_meanwhile),
        cmocka_unit_test(test_repeated_scatter_index),
        cmocka_unit_test(test_bad_ranges),
        cmocka_unit_test(test_bad_descriptions),
        cmocka_unit_test(test_pointers_are_looked_up),
        cmocka_unit_test(test_batch_within_one_buffer),
        cmocka_unit_test(test_sm_caps),
        cmocka_unit_test(test_stream_order),
        cmocka_unit_test(test_copies_leave_room_for_feeds),
        cmocka_unit_test(test_packing_leaves_room_for_feeds),
        cmocka_unit_test(test_small_passes_huge_and_huge_cancels),
        cmocka_unit_test(test_no_copy_spans_two_pins),
        cmocka_unit_test(test_small_batch_that_grows),
        cmocka_unit_test(test_rows_that_lie_close_share_a_copy),
    };
    return cmocka_run_group_tests(tests, rig_setup, rig_teardown);
}
