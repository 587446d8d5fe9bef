/*
 * A client that lives through a restart of the daemon, for test_restart.py. It prints a line when
 * it holds one of everything and has a transfer under way, and fails unless all is well afterwards.
 */
#include <stdio.h>

#include "tests/transfer/places.h"

#define SIZE (8 * MIB)

static void check_hot_rows(const struct place *gpu, gpustage_buffer *table) {
    uint64_t rows[] = {1, 0};
    struct gpustage_transfer gather = {
        .operation = GPUSTAGE_GATHER,
        .to = whole(gpu),
        .from = {table},
        .list = {.data = rows, .size = sizeof rows},
        .count = 2,
        .row_size = 4,
        .index_size = sizeof *rows,
        .route = GPUSTAGE_ROUTE_KERNEL,
    };

    for (enum way way = 0; way < WAYS; way++) {
        place_write(gpu, 0, "........", 8);
        ok(run_by(way, gpu->connection, gather));
        assert_holds(gpu, "row1row0", 8);
    }
    refused(gpustage_buffer_keep_hot(table, 4, rows, 2), -EEXIST, "other rows");
}

static gpustage_buffer *create_once(gpustage *connection, const char *name) {
    const struct gpustage_buffer_info info = {.dimensions = 2, .shape = {2, 4}, .dtype = "uint8"};
    gpustage_buffer *buffer;
    void *data;

    assert_int_equal(gpustage_buffer_create_once(connection, name, &info, 0, &buffer), 1);
    ok(gpustage_buffer_data(buffer, &data));
    memcpy(data, "row0row1", info.shape[0] * info.shape[1]);
    return buffer;
}

static void live(gpustage *connection) {
    static struct gpustage_range ranges[1 << 17];
    AUTO_PLACE gpu = place_create(connection, PLACE_GPU, SIZE);
    AUTO_PLACE host = place_create(connection, PLACE_HOST, SIZE);
    AUTO_PLACE kept = place_create(connection, PLACE_GPU, 8);
    gpustage_buffer *table = create_once(connection, "table");
    gpustage_buffer *unfinished = create_once(connection, "unfinished");
    struct gpustage_transfer small = copy_of(whole(&host), whole(&kept), 4);
    uint64_t before;
    uint64_t running;
    uint64_t queued;

    ok(gpustage_buffer_freeze(table));
    ok(gpustage_buffer_keep_hot(table, 4, (uint64_t[]){1}, 1));
    place_write(&kept, 0, "kept", 4);
    ok(submit(connection, small, &before));
    ok(gpustage_transfer_wait(connection, before, PATIENCE_MS));
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        ranges[i].size = SIZE;
    ok(submit(connection,
              (struct gpustage_transfer){.operation = GPUSTAGE_BATCH,
                                         .to = whole(&gpu),
                                         .from = whole(&host),
                                         .list = {.data = ranges, .size = sizeof ranges},
                                         .count = COUNT_OF(ranges)},
              &running));
    ok(submit(connection, small, &queued));
    puts("ready");
    fflush(stdout);

    refused(gpustage_transfer_wait(connection, running, GPUSTAGE_FOREVER), -ESTALE, "restarted");
    refused(gpustage_transfer_wait(connection, queued, PATIENCE_MS), -ESTALE, "restarted");
    ok(gpustage_transfer_wait(connection, before, 0));
    place_write(&kept, 4, " too", 4);
    small.count = 8;
    ok(run_by(WAY_TICKET, connection, small));
    assert_holds(&host, "kept too", 8);
    check_hot_rows(&gpu, table);
    ok(gpustage_buffer_freeze(unfinished));
    ok(gpustage_buffer_close(unfinished));
    ok(gpustage_buffer_close(table));
}

static void test_a_restart(void **state) {
    gpustage *connection;

    ok(gpustage_connect(NULL, &connection));
    live(connection);
    gpustage_disconnect(connection);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_restart)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
