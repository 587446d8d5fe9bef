/* The belt joins lots into one copy where it may, and no lot holds up another. */
#include "cuda/transfer/belt.h"
#include "cuda/transfer/pool.h"
#include "tests/transfer/test_engine_rig.h"

#define THREADS 3
#define SIZE 1001

static struct packing packings[2];

/* Takes a lot for `size` random bytes at `offset` on the GPU. */
static struct lot *fill(struct rig *rig, struct belt *belt, uint64_t offset, uint64_t size) {
    struct area *to = &rig->to[REGION_GPU];
    struct lot *lot = belt_take(belt);

    assert_non_null(lot);
    lot->packing = packings;
    lot->to = to->region.base + offset;
    lot->size = size;
    random_fill(&rig->seed, lot->staging, size);
    memcpy(to->expected + offset, lot->staging, size);
    return lot;
}

static struct delivery deliver(struct belt *belt) {
    struct delivery delivery;

    while (!belt_step(belt, &delivery))
        sched_yield();
    return delivery;
}

/* Returns the copies that it took. */
static unsigned deliver_all(struct rig *rig, struct belt *belt, unsigned lots, uint64_t bytes) {
    unsigned copies = 0;

    for (; lots; copies++) {
        struct delivery delivery = deliver(belt);
        ok(delivery.result);
        lots -= delivery.chunks;
        bytes -= delivery.bytes;
    }
    assert_int_equal(bytes, 0);
    assert_int_equal(area_difference(rig, &rig->to[REGION_GPU], MIB), MIB);
    return copies;
}

static void test_only_lots_that_are_alike_and_adjacent_share_a_copy(void **state) {
    struct rig *rig = *state;

    for (unsigned flaw = 0; flaw < 4; flaw++) {
        AUTO(belt_free) struct belt *belt = NULL;
        uint64_t size = SIZE - (flaw == 1);

        ok(belt_create(rig->device, THREADS, &belt));
        belt_load(fill(rig, belt, 3, SIZE));
        belt_load(fill(rig, belt, 3 + SIZE, SIZE));
        struct lot *last = fill(rig, belt, 3 + 2 * SIZE + (flaw == 2), size);
        last->packing = &packings[flaw == 3];
        belt_load(last);
        assert_int_equal(deliver_all(rig, belt, 3, 2 * SIZE + size), flaw ? 2 : 1);
    }
}

static void test_lot_that_is_late_is_passed_over(void **state) {
    AUTO(belt_free) struct belt *belt = NULL;
    struct rig *rig = *state;

    ok(belt_create(rig->device, THREADS, &belt));
    struct lot *late = belt_take(belt);
    for (unsigned round = 0; round < 5; round++) {
        unsigned lots = 0;
        for (; !belt_is_full(belt); lots++)
            belt_load(fill(rig, belt, (uint64_t)lots * SIZE, SIZE));
        assert_null(belt_take(belt));
        assert_in_range(deliver_all(rig, belt, lots, (uint64_t)lots * SIZE), 1, lots / 2);
    }
    belt_drop(belt, late);
    assert_false(belt_step(belt, &(struct delivery){0}));
}

static int refuse_to_copy(struct device *device, struct stream *stream, const struct copy *copy) {
    return fail(-EIO, "no copy");
}

static void test_failed_copy_fails_its_transfer_alone(void **state) {
    struct rig *rig = *state;
    struct area *to = &rig->to[REGION_GPU];
    const struct area *from = &rig->from[REGION_PAGEABLE];
    struct transfer copy = {TRANSFER_COPY, to->region, from->region, .count = AREA_SIZE};
    static struct device_ops ops;
    const struct device_ops *real = rig->device->ops;

    ops = *real;
    ops.copy = refuse_to_copy;
    rig->device->ops = &ops;
    refused(transfer_run(rig->engine, &copy, NULL), -EIO, "no copy");
    rig->device->ops = real;

    ok(transfer_run(rig->engine, &copy, NULL));
    memcpy(to->expected, from->expected, AREA_SIZE);
    assert_int_equal(area_difference(rig, to, AREA_SIZE), AREA_SIZE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_lots_that_are_alike_and_adjacent_share_a_copy),
        cmocka_unit_test(test_lot_that_is_late_is_passed_over),
        cmocka_unit_test(test_failed_copy_fails_its_transfer_alone),
    };
    return cmocka_run_group_tests(tests, rig_setup, rig_teardown);
}
