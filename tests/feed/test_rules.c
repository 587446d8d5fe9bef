/* The rules that keep a feed right, each against the way of losing data that it closes. */
#include <poll.h>

#include "proto/feed.h"
#include "tests/feed/pages.h"

#define PAGE 4096UL
#define SMALL "\"page-size\": 4096, \"ring-size\": \"32K\", \"slots\": 2"
#define DIRECT "\"page-size\": 4096, \"ring-size\": \"32K\", \"slots\": 0"

static gpustage_reader *open_reader(const struct rig *rig, const char *name, unsigned flags) {
    gpustage_reader *reader;
    ok(gpustage_reader_open(rig->connection, "f", name, flags, &reader));
    return reader;
}

static void release_waits_for_the_stream(void **state) {
    struct gpustage_window first;
    struct gpustage_window second;
    uint8_t wanted[PAGE];
    struct delay delay;
    struct rig rig;

    rig_open(&rig, state, SMALL, 0);
    gpustage_reader *reader = open_reader(&rig, NULL, 0);
    delay_open(&delay, rig.connection);
    rig_produce(&rig, 10);
    ok(gpustage_reader_acquire(reader, 1, PATIENCE_MS, &first));
    ok(gpustage_reader_acquire(reader, 4, PATIENCE_MS, &second));

    /* The later window is released first and at once. It must not take the earlier one along. */
    delay_queue(&delay);
    ok(stream_copy(delay.device, delay.stream, delay.to->base, first.data, PAGE));
    ok(gpustage_reader_release(reader, &second, 4, GPUSTAGE_NO_GPU_WORK));
    ok(gpustage_reader_release(reader, &first, 1, delay.stream));
    rig_produce(&rig, 3);
    rig_settle(&rig);

    assert_int_equal(stream_done(delay.device, delay.stream), 1);
    page_fill(wanted, PAGE, 0);
    assert_memory_equal(delay.to->base, wanted, PAGE);
    delay_close(&delay);
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

static void release_without_a_stream_waits_for_all_work(void **state) {
    struct gpustage_window window;
    struct delay delay;
    struct rig rig;

    rig_open(&rig, state, SMALL, 0);
    gpustage_reader *reader = open_reader(&rig, NULL, 0);
    delay_open(&delay, rig.connection);
    rig_produce(&rig, 1);
    ok(gpustage_reader_acquire(reader, 1, PATIENCE_MS, &window));
    delay_queue(&delay);
    ok(gpustage_reader_release(reader, &window, 1, NULL));
    assert_int_equal(stream_done(delay.device, delay.stream), 1);
    refused(gpustage_reader_release(reader, &window, 1, NULL), -EINVAL, "given back already");
    delay_close(&delay);
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

static void *lap_the_ring(void *rig) {
    sleep_ns(5 * MILLISECOND);
    rig_produce(rig, 12);
    return NULL;
}

/* The window is intact when release is called, and is overwritten while its stream still runs. */
static void the_verdict_comes_after_the_gpu_work(void **state) {
    struct gpustage_window window;
    uint8_t wanted[PAGE];
    pthread_t producer;
    struct delay delay;
    struct rig rig;

    rig_open(&rig, state, SMALL, GPUSTAGE_CANNOT_WAIT);
    gpustage_reader *reader = open_reader(&rig, "slow", 0);
    delay_open(&delay, rig.connection);
    for (int r = 0; r != -EOVERFLOW;) {
        ok(gpustage_reader_seek(reader, GPUSTAGE_SEEK_NEWEST, 0));
        page_fill(wanted, PAGE, rig.sequence);
        rig_produce(&rig, 1);
        ok(gpustage_reader_acquire(reader, 1, PATIENCE_MS, &window));
        delay_queue(&delay);
        ok(stream_copy(delay.device, delay.stream, delay.to->base, window.data, PAGE));
        assert_int_equal(pthread_create(&producer, NULL, lap_the_ring, &rig), 0);
        r = gpustage_reader_release(reader, &window, 1, delay.stream);
        assert_int_equal(stream_done(delay.device, delay.stream), 1);
        if (r != -EOVERFLOW) {
            ok(r);
            assert_memory_equal(delay.to->base, wanted, PAGE);
        }
        pthread_join(producer, NULL);
        rig_settle(&rig);
    }
    delay_close(&delay);
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

static void a_lapped_reader_is_told_and_the_others_lose_nothing(void **state) {
    struct gpustage_window window;
    struct rig rig;

    rig_open(&rig, state, SMALL, GPUSTAGE_CANNOT_WAIT);
    gpustage_reader *slow = open_reader(&rig, "slow", 0);
    gpustage_reader *fast = open_reader(&rig, "fast", 0);
    for (uint64_t page = 0; page < 20; page++) {
        rig_produce(&rig, 1);
        assert_false(rig_consume(&rig, fast, 1, page) & GPUSTAGE_WINDOW_GAP);
    }
    ok(gpustage_reader_acquire(slow, 2, 0, &window));
    assert_true(window.flags & GPUSTAGE_WINDOW_GAP);
    assert_int_equal(window.missed_from, 0);
    assert_int_equal(window.missed, 14); /* 12 overwritten, and a quarter of the ring to spare */
    assert_int_equal(window.table[0].sequence, 14);
    window_check(&rig, &window);
    ok(gpustage_reader_release(slow, &window, 2, NULL));
    ok(gpustage_reader_close(slow));
    ok(gpustage_reader_close(fast));
    json_decref(
        ask(rig.connection, "{\"op\": \"reader.remove\", \"feed\": \"f\", \"name\": \"slow\"}"));
    assert_int_equal(feed_figure(rig.connection, "f", "pages_lost_by_former_readers"), 14);
    rig_close(&rig);
}

static void reopen_to_wait(struct rig *rig) {
    ok(gpustage_producer_close(TAKE(rig->producer)));
    ok(gpustage_producer_open(rig->connection, "f", 0, &rig->producer));
    ok(gpustage_producer_start_run(rig->producer, NULL, 0, PATIENCE_MS));
}

/* Nothing here asks for the status, which would bring the feed's books up to date. */
static void pages_that_nobody_waited_for_do_not_hold_the_ring(void **state) {
    struct gpustage_span spans[2];
    struct rig rig;

    rig_open(&rig, state, SMALL, GPUSTAGE_CANNOT_WAIT);
    rig_produce(&rig, 20);
    /* Both slots are free once every page is published. */
    ok(gpustage_producer_acquire(rig.producer, 1, PATIENCE_MS, &spans[0]));
    ok(gpustage_producer_acquire(rig.producer, 1, PATIENCE_MS, &spans[1]));
    reopen_to_wait(&rig);
    rig_produce(&rig, 2);
    gpustage_reader *reader = open_reader(&rig, NULL, 0);
    rig_consume(&rig, reader, 2, 20);
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

static void a_lapped_reader_that_holds_the_ring_skips_no_page(void **state) {
    struct rig rig;

    rig_open(&rig, state, SMALL ", \"readers\": \"archive\"", GPUSTAGE_CANNOT_WAIT);
    rig_produce(&rig, 20);
    rig_settle(&rig);
    reopen_to_wait(&rig);
    gpustage_reader *reader = open_reader(&rig, "archive", 0);
    rig_consume(&rig, reader, 2, 12);
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

static void commits_retire_in_order_whichever_stream_they_name(void **state) {
    struct gpustage_window window;
    struct gpustage_span first;
    struct gpustage_span second;
    struct memory *source;
    struct delay delay;
    struct rig rig;

    rig_open(&rig, state, DIRECT, 0);
    gpustage_reader *reader = open_reader(&rig, NULL, 0);
    delay_open(&delay, rig.connection);
    ok(memory_create(delay.device, MEMORY_PINNED, PAGE, &source));
    page_fill((uint8_t *)source->base, PAGE, rig.sequence++);
    ok(gpustage_producer_acquire(rig.producer, 1, PATIENCE_MS, &first));
    ok(gpustage_producer_acquire(rig.producer, 2, PATIENCE_MS, &second));

    rig_commit(&rig, &second, 2 * PAGE);
    refused(gpustage_producer_stop_run(rig.producer, false, 0), -EBUSY, "earlier");
    delay_queue(&delay);
    ok(stream_copy(delay.device, delay.stream, first.data, source->base, PAGE));
    ok(gpustage_producer_commit(rig.producer, &first, 100, NULL, delay.stream));
    ok(gpustage_reader_acquire(reader, 3, PATIENCE_MS, &window));
    assert_int_equal(stream_done(delay.device, delay.stream), 1);
    window_check(&rig, &window);

    memory_free(source);
    delay_close(&delay);
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

static void pages_behind_an_abandoned_span_are_counted(void **state) {
    struct gpustage_span abandoned;
    struct gpustage_span span;
    struct rig rig;

    rig_open(&rig, state, SMALL, 0);
    ok(gpustage_producer_acquire(rig.producer, 1, 0, &abandoned));
    ok(gpustage_producer_acquire(rig.producer, 1, 0, &span));
    refused(gpustage_producer_commit(rig.producer, &abandoned, 0, NULL, NULL), -EINVAL, "newest");
    refused(gpustage_producer_commit(rig.producer, &span, PAGE + 1, NULL, NULL), -EINVAL, "more");
    rig_commit(&rig, &span, PAGE);
    refused(gpustage_producer_close(TAKE(rig.producer)), -EINVAL, "1 committed pages");
    assert_int_equal(feed_figure(rig.connection, "f", "pages_lost"), 1);
    rig_close(&rig);
}

static void a_window_is_at_most_half_the_ring(void **state) {
    struct gpustage_window window;
    struct gpustage_span span;
    struct rig rig;

    rig_open(&rig, state, DIRECT, 0);
    gpustage_reader *reader = open_reader(&rig, NULL, 0);
    refused(gpustage_reader_acquire(reader, 5, 0, &window), -EINVAL, "1 to 4 pages");
    refused(gpustage_reader_acquire(reader, 0, 0, &window), -EINVAL, "1 to 4 pages");
    refused(gpustage_producer_acquire(rig.producer, 5, 0, &span), -EINVAL, "1 to 4 pages");
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

static void a_full_run_table_counts_as_a_full_ring(void **state) {
    struct gpustage_window window;
    struct rig rig;

    rig_open(&rig, state, SMALL ", \"readers\": \"archive\"", 0);
    for (int run = 0; run < RUNS_MAX - 1; run++)
        ok(gpustage_producer_start_run(rig.producer, NULL, 0, 0));
    refused(gpustage_producer_start_run(rig.producer, NULL, 0, 5), -ETIMEDOUT, "63 runs");
    /* Pages with no run to go in wait in their slots, and outlive their producer. */
    rig_produce(&rig, 2);
    ok(gpustage_producer_close(TAKE(rig.producer)));

    gpustage_reader *reader = open_reader(&rig, "archive", 0);
    for (uint64_t run = 0; run < RUNS_MAX; run++) {
        ok(gpustage_reader_acquire(reader, 4, PATIENCE_MS, &window));
        assert_int_equal(window.run->number, run);
        assert_int_equal(window.flags, GPUSTAGE_WINDOW_FIRST | GPUSTAGE_WINDOW_LAST);
        assert_int_equal(window.pages, run == RUNS_MAX - 1 ? 2 : 0);
        window_check(&rig, &window);
        ok(gpustage_reader_release(reader, &window, 0, NULL));
    }
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

static void overwrite_retires_old_runs_and_says_so(void **state) {
    struct gpustage_window window;
    struct rig rig;

    rig_open(&rig, state, "\"page-size\": 4096, \"ring-size\": \"1M\"", GPUSTAGE_CANNOT_WAIT);
    gpustage_reader *reader = open_reader(&rig, NULL, 0);
    for (int run = 0; run < 100; run++) {
        ok(gpustage_producer_start_run(rig.producer, NULL, 0, PATIENCE_MS));
        rig_produce(&rig, 1);
    }
    ok(gpustage_reader_acquire(reader, 4, PATIENCE_MS, &window));
    assert_int_equal(window.run->number, 100 - (RUNS_MAX - 1));
    assert_int_equal(window.missed, window.run->number);
    window_check(&rig, &window);
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

static void an_operators_header_joins_the_producers(void **state) {
    const struct gpustage_key keys[] = {{"SOURCE", "producer"}, {"NOTE", "a \"b\"\n\xc3\xa9"}};
    struct gpustage_window window;
    struct rig rig;

    rig_open(&rig, state, SMALL, 0);
    json_decref(
        ask(rig.connection,
            "{\"op\": \"run.start\", \"feed\": \"f\", \"header\": {\"SOURCE\": \"Vela\"}}"));
    ok(gpustage_producer_start_run(rig.producer, keys, 2, 0));
    rig_produce(&rig, 3);
    rig_settle(&rig);

    gpustage_reader *late = open_reader(&rig, NULL, GPUSTAGE_MONITOR);
    rig_produce(&rig, 1);
    ok(gpustage_reader_acquire(late, 1, PATIENCE_MS, &window));
    assert_int_equal(window.run->number, 0);
    assert_string_equal(gpustage_run_get(window.run, "SOURCE"), "Vela");
    assert_string_equal(gpustage_run_get(window.run, "NOTE"), keys[1].value);
    assert_null(gpustage_run_get(window.run, "ABSENT"));
    refused(gpustage_producer_start_run(rig.producer, &(struct gpustage_key){"K", "\xff"}, 1, 0),
            -EINVAL, "UTF-8");
    ok(gpustage_reader_close(late));
    rig_close(&rig);
}

static void pages_lost_at_the_end_belong_to_their_run(void **state) {
    struct gpustage_window window;
    struct rig rig;

    rig_open(&rig, state, SMALL, 0);
    rig_produce(&rig, 2);
    ok(gpustage_producer_lose(rig.producer, 7, GPUSTAGE_LOST_AT_SOURCE));
    ok(gpustage_producer_close(TAKE(rig.producer)));
    gpustage_reader *reader = open_reader(&rig, NULL, 0);
    ok(gpustage_reader_acquire(reader, 4, PATIENCE_MS, &window));
    assert_int_equal(window.lost_after, 7);
    assert_true(window.flags & GPUSTAGE_WINDOW_GAP);
    assert_int_equal(feed_figure(rig.connection, "f", "pages_lost_source"), 7);
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

static void seek_finds_pages_by_number_and_time(void **state) {
    struct gpustage_window window;
    struct rig rig;

    rig_open(&rig, state, SMALL, GPUSTAGE_CANNOT_WAIT);
    for (int page = 0; page < 20; page++) {
        rig_produce(&rig, 1);
        rig_settle(&rig);
    }
    gpustage_reader *reader = open_reader(&rig, NULL, GPUSTAGE_MONITOR);
    refused(gpustage_reader_seek(reader, GPUSTAGE_SEEK_SEQUENCE, 11), -ERANGE, "from 12");
    refused(gpustage_reader_seek(reader, GPUSTAGE_SEEK_SEQUENCE, 21), -ERANGE, "before 20");
    ok(gpustage_reader_seek(reader, GPUSTAGE_SEEK_OLDEST, 1));
    rig_consume(&rig, reader, 2, 13);
    ok(gpustage_reader_seek(reader, GPUSTAGE_SEEK_NEWEST, 3));
    ok(gpustage_reader_acquire(reader, 1, 0, &window));
    uint64_t time = window.table[0].time_ns;
    refused(gpustage_reader_seek(reader, GPUSTAGE_SEEK_OLDEST, 0), -EBUSY, "release");
    ok(gpustage_reader_release(reader, &window, 1, NULL));
    ok(gpustage_reader_seek(reader, GPUSTAGE_SEEK_TIME, time));
    rig_consume(&rig, reader, 3, 17);
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

static bool readable(int fd, int timeout_ms) {
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) == 1;
}

static void descriptors_can_be_polled(void **state) {
    struct gpustage_window window;
    struct gpustage_span span;
    struct rig rig;

    rig_open(&rig, state, SMALL, 0);
    gpustage_reader *reader = open_reader(&rig, NULL, 0);
    refused(gpustage_reader_acquire(reader, 3, 0, &window), -ETIMEDOUT, "");
    rig_produce(&rig, 2);
    rig_settle(&rig);
    assert_false(readable(gpustage_reader_fd(reader), 10));
    rig_produce(&rig, 8);
    assert_true(readable(gpustage_reader_fd(reader), PATIENCE_MS));

    refused(gpustage_producer_acquire(rig.producer, 1, 20, &span), -ETIMEDOUT, "");
    rig_consume(&rig, reader, 3, 0);
    assert_true(readable(gpustage_producer_fd(rig.producer), PATIENCE_MS));
    ok(gpustage_producer_acquire(rig.producer, 1, PATIENCE_MS, &span));
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

static void the_page_table_is_readable_from_the_gpu(void **state) {
    const struct gpustage_page *on_device;
    struct gpustage_window window;
    struct gpustage_page copy[3];
    struct rig rig;

    rig_open(&rig, state, SMALL, 0);
    gpustage_reader *reader = open_reader(&rig, NULL, 0);
    /* Several times around the table, which is mapped twice like the ring. */
    for (int i = 0; i < 30; i++) {
        rig_produce(&rig, 3);
        ok(gpustage_reader_acquire(reader, 3, PATIENCE_MS, &window));
        ok(gpustage_reader_device_table(reader, &window, &on_device));
        ok(gpustage_memcpy(rig.connection, copy, on_device, sizeof copy));
        assert_memory_equal(copy, window.table, sizeof copy);
        assert_int_equal(copy[2].sequence, rig.sequence - 1);
        ok(gpustage_reader_release(reader, &window, 3, NULL));
    }
    ok(gpustage_reader_close(reader));
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DAEMON_TEST(release_waits_for_the_stream),
        DAEMON_TEST(release_without_a_stream_waits_for_all_work),
        DAEMON_TEST(the_verdict_comes_after_the_gpu_work),
        DAEMON_TEST(a_lapped_reader_is_told_and_the_others_lose_nothing),
        DAEMON_TEST(pages_that_nobody_waited_for_do_not_hold_the_ring),
        DAEMON_TEST(a_lapped_reader_that_holds_the_ring_skips_no_page),
        DAEMON_TEST(commits_retire_in_order_whichever_stream_they_name),
        DAEMON_TEST(pages_behind_an_abandoned_span_are_counted),
        DAEMON_TEST(a_window_is_at_most_half_the_ring),
        DAEMON_TEST(a_full_run_table_counts_as_a_full_ring),
        DAEMON_TEST(overwrite_retires_old_runs_and_says_so),
        DAEMON_TEST(an_operators_header_joins_the_producers),
        DAEMON_TEST(pages_lost_at_the_end_belong_to_their_run),
        DAEMON_TEST(seek_finds_pages_by_number_and_time),
        DAEMON_TEST(descriptors_can_be_polled),
        DAEMON_TEST(the_page_table_is_readable_from_the_gpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
