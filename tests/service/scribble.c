/*
 * A broken client: scribble OWN_FEED OTHER_FEED SEED. It produces and reads its own feed, monitors
 * the other, has buffers, and writes nonsense over all the shared memory that this lets it write.
 * Only the other feed's ring is spared, since clients trust each other with the contents.
 */
#include <stdio.h>
#include <sys/socket.h>

#include "proto/word.h"
#include "tests/support/support.h"

#define ROUNDS 40
#define PASSES 20
/* Cursors are near the start of a mapping. */
#define HEAD_WORDS 128U

static uint64_t nonsense(uint64_t *seed, uint64_t old) {
    const uint64_t kinds[] = {random_next(seed),        old + random_below(seed, 4),        old - 1,
                              random_below(seed, 4096), UINT64_MAX - random_below(seed, 4), 0};
    return kinds[random_below(seed, COUNT_OF(kinds))];
}

/* Returns the number of mappings that it wrote to. */
static int scribble(uint64_t *seed, size_t spared_size) {
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512];
    int count = 0;

    while (maps && fgets(line, sizeof line, maps)) {
        char *rest;
        uintptr_t start = strtoull(line, &rest, 16);
        size_t size = strtoull(rest + 1, NULL, 16) - start;
        if (!strstr(line, " rw-s ") || !strstr(line, "memfd:gpustage") || size == spared_size)
            continue;
        word_t *words = (word_t *)start;
        for (int i = 0; i < 64; i++) {
            word_t *word =
                words + random_below(seed, i % 2 ? HEAD_WORDS >> i % 8 : size / sizeof *words);
            word_store(word, nonsense(seed, word_load(word)));
        }
        count++;
    }
    if (maps)
        fclose(maps);
    return count;
}

/* A transfer maps the connection's queue. */
static int use_queue(gpustage *connection, gpustage_buffer *buffers[2]) {
    struct gpustage_transfer transfer = {.struct_size = sizeof transfer, .count = 4096};
    uint64_t ticket;

    for (uint32_t i = 0; i < 2; i++)
        TRY(gpustage_buffer_create(connection, NULL,
                                   &(struct gpustage_buffer_info){.size = 8192, .on_gpu = i},
                                   &buffers[i]));
    transfer.from.buffer = buffers[0];
    transfer.to.buffer = buffers[1];
    for (int i = 0; i < 8; i++)
        TRY(gpustage_transfer_submit(connection, &transfer, &ticket));
    return gpustage_transfer_wait(connection, ticket, PATIENCE_MS);
}

static int play_round(char **argv, uint64_t *seed) {
    gpustage *connection;
    gpustage_producer *producer;
    gpustage_reader *reader;
    gpustage_reader *monitor;
    gpustage_buffer *buffers[2];
    struct gpustage_feed_info other;

    TRY(gpustage_connect(NULL, &connection));
    TRY(gpustage_producer_open(connection, argv[1], GPUSTAGE_CANNOT_WAIT, &producer));
    TRY(gpustage_reader_open(connection, argv[1], NULL, 0, &reader));
    TRY(gpustage_reader_open(connection, argv[2], NULL, GPUSTAGE_MONITOR, &monitor));
    gpustage_reader_info(monitor, &other);
    TRY(use_queue(connection, buffers));

    for (int pass = 0; pass < PASSES; pass++) {
        if (scribble(seed, other.ring_pages * other.page_size) < 6)
            return fail(-ENOENT, "found too little to scribble on");
        send(gpustage_producer_fd(producer), "", 1, MSG_NOSIGNAL);
        send(gpustage_reader_fd(monitor), "", 1, MSG_NOSIGNAL);
        send(gpustage_transfer_fd(connection), "", 1, MSG_NOSIGNAL);
        TRY(gpustage_request(connection, "{\"op\": \"status\"}", NULL));
    }
    /* These may well fail by now. */
    gpustage_buffer_close(buffers[0]);
    gpustage_buffer_close(buffers[1]);
    gpustage_reader_close(monitor);
    gpustage_reader_close(reader);
    gpustage_producer_close(producer);
    gpustage_disconnect(connection);
    return 0;
}

int main(int argc, char **argv) {
    uint64_t seed = argc == 4 ? strtoull(argv[3], NULL, 10) : 0;

    for (int round = 0; round < ROUNDS; round++)
        if (argc != 4 || play_round(argv, &seed) < 0) {
            fprintf(stderr, "round %d: %s\n", round, error_message());
            return EXIT_FAILURE;
        }
    return EXIT_SUCCESS;
}
