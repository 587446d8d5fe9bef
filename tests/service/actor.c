/*
 * The clients of the service tests. Each goes on until SIGTERM, and fails on the first thing that
 * is wrong. Producers and readers keep their counts in a ledger, a file that outlives them, so a
 * successor can tell a page that is repeated or skipped from one that was in hand at the kill.
 *
 *     actor produce|produce-lossy|read FEED SEED LEDGER
 *     actor crowd FEED COUNT
 *     actor visit FEED SEED       opens and closes a producer and a reader, and ends
 */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "proto/word.h"
#include "tests/support/support.h"

#define PAGE_SIZE_MAX (16 * KIB)
#define PAGES_MAX 5 /* in a span or a window */
#define RUN_PAGES_MAX 200
#define CROWD_MAX 64

/* streams.py reads these. A count is `sure` after the call that makes it true, `maybe` before. */
struct ledger {
    word_t pages_sure, pages_maybe; /* committed; or read, missed and overwritten */
    word_t lost_sure, lost_maybe;   /* by the producer */
    word_t checked;                 /* pages whose every byte was right */
    word_t window_from;             /* where the reader's last window began */
};

/* In a page's `user` bytes. It decides the contents. */
struct label {
    uint64_t key;   /* of the run */
    uint64_t index; /* in the run, lost pages included */
};

static volatile sig_atomic_t stopping;
static gpustage *connection;
static struct ledger *ledger;
static uint64_t seed;
static size_t page_size;

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return fail(-EILSEQ, "line %d: %s", __LINE__, #condition);                             \
    } while (0)

/* A wait that only a signal or its timeout has ended is tried again. */
static bool again(int result) {
    return result == -EINTR || result == -ETIMEDOUT;
}

static uint32_t make_page(struct label label, uint64_t *page) {
    uint64_t state = label.key * RUN_PAGES_MAX + label.index;
    uint32_t length = random_below(&state, 8) ? page_size : 1 + random_below(&state, page_size);

    for (size_t i = 0; i < divide_up(page_size, sizeof *page); i++)
        page[i] = random_next(&state);
    return length;
}

static int commit_span(gpustage_producer *producer, const struct gpustage_span *span,
                       struct label *label) {
    struct gpustage_page_details details[PAGES_MAX] = {0};
    uint64_t page[PAGE_SIZE_MAX / 8];
    struct gpustage_feed_info info;
    size_t size = 0;
    uint32_t pages = 0;

    gpustage_producer_info(producer, &info);
    for (; pages < span->pages && size == pages * page_size; pages++, label->index++) {
        char *slot = (char *)span->data + pages * span->stride;
        size += make_page(*label, page);
        memcpy(details[pages].user, label, sizeof *label);
        /* A short page is written whole, so that the zeros that readers see are the feed's. */
        if (info.slots && !info.slots_on_gpu)
            memcpy(slot, page, page_size);
        else
            TRY(gpustage_memcpy(connection, slot, page, page_size));
    }
    word_add(&ledger->pages_maybe, pages);
    TRY(gpustage_producer_commit(producer, span, size, details, GPUSTAGE_NO_GPU_WORK));
    word_add(&ledger->pages_sure, pages);
    return 0;
}

static int lose_page(gpustage_producer *producer, struct label *label) {
    word_add(&ledger->lost_maybe, 1);
    TRY(gpustage_producer_lose(producer, 1, GPUSTAGE_LOST_NO_SLOT));
    word_add(&ledger->lost_sure, 1);
    label->index++;
    return 0;
}

static int produce_run(gpustage_producer *producer, bool lossy) {
    struct label label = {random_below(&seed, UINT32_MAX), 0};
    uint64_t pages = 1 + random_below(&seed, RUN_PAGES_MAX);
    char texts[2][24];
    struct gpustage_key header[] = {{"key", texts[0]}, {"pages", texts[1]}};
    int r;

    snprintf(texts[0], sizeof texts[0], "%" PRIu64, label.key);
    snprintf(texts[1], sizeof texts[1], "%" PRIu64, pages);
    while (again(r = gpustage_producer_start_run(producer, header, 2, GPUSTAGE_FOREVER)))
        continue;
    TRY(r);
    while (label.index < pages) {
        struct gpustage_span span;
        uint64_t wanted = 1 + random_below(&seed, MIN(PAGES_MAX, pages - label.index));
        r = gpustage_producer_acquire(producer, wanted, lossy ? 1 : GPUSTAGE_FOREVER, &span);
        if (r != -EINTR)
            TRY(r == 0 ? commit_span(producer, &span, &label)
                       : (r == -ETIMEDOUT ? lose_page(producer, &label) : r));
        /* Pauses let the mover fall asleep, and leave the CPU to the other actors. */
        if (!random_below(&seed, 4))
            sleep_ns(random_below(&seed, 3 * MILLISECOND));
    }
    return 0;
}

static int produce(const char *feed, bool lossy) {
    gpustage_producer *producer;
    struct gpustage_feed_info info;
    int r = 0;

    TRY(gpustage_producer_open(connection, feed, lossy ? GPUSTAGE_CANNOT_WAIT : 0, &producer));
    gpustage_producer_info(producer, &info);
    page_size = info.page_size;
    while (!stopping && r == 0)
        r = produce_run(producer, lossy);
    TRY(r);
    return gpustage_producer_close(producer);
}

/* A window's contents, taken out of the ring before its release says whether they count. */
struct sample {
    struct gpustage_window window;
    struct gpustage_page table[PAGES_MAX];
    char data[PAGES_MAX * PAGE_SIZE_MAX];
    uint64_t key, run_pages;
};

/* What the last window leads us to expect, unless it was overwritten or another process had it. */
struct expectation {
    bool known;
    uint64_t sequence, index;
};

static int take_sample(struct sample *sample) {
    const struct gpustage_window *window = &sample->window;
    const char *key = gpustage_run_get(window->run, "key");
    const char *pages = gpustage_run_get(window->run, "pages");

    EXPECT(key && pages);
    sample->key = strtoull(key, NULL, 10);
    sample->run_pages = strtoull(pages, NULL, 10);
    memcpy(sample->table, window->table, window->pages * sizeof *window->table);
    return window->pages
               ? gpustage_memcpy(connection, sample->data, window->data, window->pages * page_size)
               : 0;
}

static int check_page(const struct sample *sample, uint32_t i, struct expectation *next) {
    const struct gpustage_page *entry = &sample->table[i];
    uint64_t page[PAGE_SIZE_MAX / 8];
    struct label label;

    memcpy(&label, entry->user, sizeof label);
    uint32_t length = make_page(label, page);
    memset((char *)page + length, 0, page_size - length);
    EXPECT(label.key == sample->key && entry->length == length);
    EXPECT(memcmp(sample->data + i * page_size, page, page_size) == 0);
    EXPECT(!(entry->flags & GPUSTAGE_PAGE_GAP_UNKNOWN));
    EXPECT(!(entry->flags & GPUSTAGE_PAGE_GAP) == !entry->lost_before);
    EXPECT(!next->known || entry->sequence == next->sequence + entry->lost_before);
    EXPECT(!next->known || label.index == next->index + entry->lost_before);
    *next = (struct expectation){true, entry->sequence + 1, label.index + 1};
    word_add(&ledger->checked, 1);
    return 0;
}

static int check_sample(const struct sample *sample, struct expectation *next) {
    const struct gpustage_window *window = &sample->window;

    EXPECT(!next->known || window->missed_from == next->sequence);
    next->known &= !window->missed;
    for (uint32_t i = 0; i < window->pages; i++)
        TRY(check_page(sample, i, next));
    if (!(window->flags & GPUSTAGE_WINDOW_LAST))
        return 0;
    EXPECT(!next->known || window->flags & GPUSTAGE_WINDOW_ABORTED ||
           next->index + window->lost_after == sample->run_pages);
    next->sequence += window->lost_after;
    next->index = 0;
    return 0;
}

static int read_window(gpustage_reader *reader, struct sample *sample, struct expectation *next) {
    const struct gpustage_window *window = &sample->window;
    struct gpustage_feed_info info;

    /* Our predecessor died with a window in hand. Either it comes again, or it was released. */
    if (window->missed_from != word_load(&ledger->window_from))
        word_store(&ledger->pages_sure, word_load(&ledger->pages_maybe));
    uint64_t before = word_load(&ledger->pages_sure);
    word_store(&ledger->window_from, window->missed_from);
    word_store(&ledger->pages_maybe, before + window->missed + window->pages);
    TRY(take_sample(sample));

    gpustage_reader_info(reader, &info);
    if (!info.overwrite) {
        EXPECT(!window->missed && (!window->pages || sample->table[0].sequence == before));
        TRY(check_sample(sample, next));
    }
    int r = gpustage_reader_release(reader, window, window->pages, GPUSTAGE_NO_GPU_WORK);
    if (info.overwrite && r == -EOVERFLOW)
        next->known = false;
    else
        TRY(info.overwrite && r == 0 ? check_sample(sample, next) : r);
    word_store(&ledger->pages_sure, word_load(&ledger->pages_maybe));
    return 0;
}

static int read_feed(const char *feed) {
    static struct sample sample;
    struct expectation next = {0};
    struct gpustage_feed_info info;
    gpustage_reader *reader;

    TRY(gpustage_reader_open(connection, feed, "checker", 0, &reader));
    gpustage_reader_info(reader, &info);
    page_size = info.page_size;
    while (!stopping) {
        /* No timeout, so that a lost wake-up shows. */
        int r = gpustage_reader_acquire_some(reader, 1, 1 + random_below(&seed, PAGES_MAX),
                                             GPUSTAGE_FOREVER, &sample.window);
        if (r != -EINTR)
            TRY(r < 0 ? r : read_window(reader, &sample, &next));
    }
    return gpustage_reader_close(reader);
}

/* Connections with an unnamed reader each. */
static int crowd(const char *feed, size_t count) {
    gpustage_reader *readers[CROWD_MAX];

    for (size_t i = 0; i < count; i++) {
        gpustage *own;
        TRY(gpustage_connect(NULL, &own));
        int r = gpustage_reader_open(own, feed, NULL, 0, &readers[i]);
        gpustage_disconnect(own);
        TRY(r);
    }
    puts("ready");
    fflush(stdout);
    while (!stopping)
        sleep_ns(50 * MILLISECOND);
    for (size_t i = 0; i < count; i++)
        TRY(gpustage_reader_close(readers[i]));
    return 0;
}

static int visit(const char *feed) {
    gpustage_producer *producer;
    gpustage_reader *reader;

    TRY(gpustage_connect(NULL, &connection));
    /* From here on a restart of the daemon is no reason to fail. */
    if (gpustage_producer_open(connection, feed, 0, &producer) < 0 ||
        gpustage_reader_open(connection, feed, NULL, 0, &reader) < 0 ||
        gpustage_reader_close(reader) < 0 || gpustage_producer_close(producer) < 0) {
        fprintf(stderr, "%s\n", error_message());
        abort();
    }
    gpustage_disconnect(connection);
    return 0;
}

static int act(int argc, char **argv) {
    EXPECT(argc >= 4);
    seed = strtoull(argv[3], NULL, 10);
    if (strcmp(argv[1], "visit") == 0)
        return visit(argv[2]);
    if (strcmp(argv[1], "crowd") == 0)
        return crowd(argv[2], MIN(seed, CROWD_MAX));

    AUTO_CLOSE int fd = argc == 5 ? open(argv[4], O_RDWR | O_CLOEXEC) : -1;
    ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (ledger == MAP_FAILED)
        return fail_errno("cannot map the ledger");
    TRY(gpustage_connect(NULL, &connection));
    TRY(strcmp(argv[1], "read") == 0 ? read_feed(argv[2])
                                     : produce(argv[2], strcmp(argv[1], "produce") != 0));
    gpustage_disconnect(connection);
    return 0;
}

static void on_terminate(int number) {
    stopping = true;
}

int main(int argc, char **argv) {
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_terminate}, NULL);
    if (act(argc, argv) == 0)
        return EXIT_SUCCESS;
    fprintf(stderr, "%s\n", error_message());
    _exit(EXIT_FAILURE); /* with its handles open, as a program that gives up does */
}
