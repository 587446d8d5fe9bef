/*
 * Produces one run of 32-bit counters: 0, 1, 2 and so on.
 *
 *     cc producer.c $(pkg-config --cflags --libs gpustage) -o producer
 *     gpustagectl feed add adc0
 *     ./producer adc0 1000
 */
#include <gpustage.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int result) {
    if (result < 0) {
        fprintf(stderr, "producer: %s\n", gpustage_error());
        exit(1); /* The daemon then ends the run as aborted. */
    }
}

int main(int argc, char **argv) {
    static const struct gpustage_key header[] = {{"SOURCE", "counter"}, {"NBIT", "32"}};
    gpustage *connection;
    gpustage_producer *producer;
    struct gpustage_feed_info feed;
    uint32_t counter = 0;

    if (argc != 3) {
        fputs("Usage: producer FEED PAGES\n", stderr);
        return 2;
    }
    check(gpustage_connect(NULL, &connection));
    check(gpustage_producer_open(connection, argv[1], 0, &producer));
    gpustage_producer_info(producer, &feed);
    if (!feed.slots || feed.slots_on_gpu ||
        (feed.page_size | feed.slot_stride | feed.slot_offset) % sizeof counter) {
        fputs("producer: this example needs host slots, aligned to 4 bytes\n", stderr);
        exit(1);
    }

    check(gpustage_producer_start_run(producer, header, 2, GPUSTAGE_FOREVER));
    for (long pages = strtol(argv[2], NULL, 10); pages > 0; pages--) {
        struct gpustage_span span;

        check(gpustage_producer_acquire(producer, 1, GPUSTAGE_FOREVER, &span));
        uint32_t *words = span.data;
        for (size_t i = 0; i < feed.page_size / sizeof *words; i++)
            words[i] = counter++;
        check(gpustage_producer_commit(producer, &span, feed.page_size, NULL, NULL));
    }
    check(gpustage_producer_close(producer));
    gpustage_disconnect(connection);
    return 0;
}
