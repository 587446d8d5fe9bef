/*
 * Makes and reads pages that tell who they are: word i of the page with tag n is n * 2^32 + i.
 *
 *     pages write FEED [--cannot-wait] STEP...    see take_step(); tags count lost pages too
 *     pages read FEED READER RUNS                 prints a line of JSON for each run, page and end
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/lib/gpustage.h"
#include "proto/error.h"
#include "proto/message.h"
#include "tests/rdma/tag.h"

static gpustage *connection;
static struct gpustage_feed_info info;
static uint64_t *words;

static int write_page(gpustage_producer *producer, uint64_t tag, size_t length, uint32_t flags) {
    struct gpustage_page_details details = {.time_ns = tag + 1, .flags = flags, .packets[7] = tag};
    struct gpustage_span span;

    memcpy(details.user + 16, &tag, sizeof tag);
    tag_fill(words, info.page_size, tag);
    if (flags & GPUSTAGE_PAGE_INCOMPLETE)
        memset((char *)words + info.page_size / 2, 0, info.page_size / 2);
    TRY(gpustage_producer_acquire(producer, 1, GPUSTAGE_FOREVER, &span));
    TRY(gpustage_memcpy(connection, span.data, words, length));
    return gpustage_producer_commit(producer, &span, length, &details, GPUSTAGE_NO_GPU_WORK);
}

static int take_step(gpustage_producer *producer, char *step, uint64_t *tag) {
    const char *verb = strsep(&step, "=");
    uint64_t number = step ? strtoull(step, NULL, 10) : 0;

    if (strcmp(verb, "run") == 0) {
        const struct gpustage_key header[] = {{"NAME", step}, {"EMPTY", ""}};
        return gpustage_producer_start_run(producer, header, COUNT_OF(header), GPUSTAGE_FOREVER);
    }
    if (strcmp(verb, "abort") == 0)
        return gpustage_producer_stop_run(producer, true, GPUSTAGE_FOREVER);
    if (strcmp(verb, "short") == 0)
        return write_page(producer, (*tag)++, number, 0);
    if (strcmp(verb, "flagged") == 0)
        return write_page(producer, (*tag)++, info.page_size, (uint32_t)number);
    if (strcmp(verb, "lose") == 0) {
        *tag += number;
        return gpustage_producer_lose(producer, number, GPUSTAGE_LOST_AT_SOURCE);
    }
    if (strcmp(verb, "pages") != 0)
        return fail(-EINVAL, "there is no step %s", verb);
    while (number--)
        TRY(write_page(producer, (*tag)++, info.page_size, 0));
    return 0;
}

static int write_steps(const char *feed, char **steps) {
    bool cannot_wait = strcmp(*steps, "--cannot-wait") == 0;
    gpustage_producer *producer;
    uint64_t tag = 0;

    TRY(gpustage_producer_open(
        connection, feed, GPUSTAGE_REPLAY | (cannot_wait ? GPUSTAGE_CANNOT_WAIT : 0), &producer));
    gpustage_producer_info(producer, &info);
    words = malloc(info.page_size);
    for (steps += cannot_wait; *steps; steps++)
        TRY(take_step(producer, *steps, &tag));
    return gpustage_producer_close(producer);
}

static void print(json_t *line) {
    json_dumpf(line, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(line);
}

/* `good` counts the bytes that fit the tag, and `zeros` tells whether all the rest are zero. */
static void print_page(const struct gpustage_page *page) {
    size_t count = info.page_size / sizeof *words;
    size_t good = tag_matching(words, info.page_size) / sizeof *words;
    size_t end = good;
    uint64_t user;

    while (end < count && !words[end])
        end++;
    memcpy(&user, page->user + 16, sizeof user);
    print(json_pack("{s:o, s:I, s:b, s:I, s:i, s:i, s:I, s:[I,I,I]}", "tag",
                    good ? json_integer((json_int_t)(words[0] >> 32)) : json_null(), "good",
                    (json_int_t)good * 8, "zeros", end == count, "sequence",
                    (json_int_t)page->sequence, "length", page->length, "flags", page->flags,
                    "lost_before", (json_int_t)page->lost_before, "details",
                    (json_int_t)page->time_ns - 1, (json_int_t)user, (json_int_t)page->packets[7]));
}

static int print_window(const struct gpustage_window *window) {
    if (window->missed)
        return fail(-EOVERFLOW, "missed %" PRIu64 " pages", window->missed);
    if (window->flags & GPUSTAGE_WINDOW_FIRST) {
        json_t *header = json_object();
        for (size_t i = 0; i < window->run->keys; i++)
            json_object_set_new(header, window->run->header[i].key,
                                json_string(window->run->header[i].value));
        print(json_pack("{s:o}", "header", header));
    }
    for (uint32_t i = 0; i < window->pages; i++) {
        TRY(gpustage_memcpy(connection, words, (char *)window->data + i * info.page_size,
                            info.page_size));
        print_page(&window->table[i]);
    }
    if (window->flags & GPUSTAGE_WINDOW_LAST)
        print(json_pack("{s:b, s:I}", "aborted", window->flags & GPUSTAGE_WINDOW_ABORTED,
                        "lost_after", (json_int_t)window->lost_after));
    return 0;
}

static int read_runs(const char *feed, const char *name, uint64_t runs) {
    gpustage_reader *reader;
    struct gpustage_window window;

    TRY(gpustage_reader_open(connection, feed, name, 0, &reader));
    gpustage_reader_info(reader, &info);
    words = malloc(info.page_size);
    while (runs) {
        TRY(gpustage_reader_acquire_some(reader, 1, (uint32_t)MIN(info.ring_pages / 2, 16), 120000,
                                         &window));
        TRY(print_window(&window));
        runs -= (window.flags & GPUSTAGE_WINDOW_LAST) != 0;
        TRY(gpustage_reader_release(reader, &window, window.pages, GPUSTAGE_NO_GPU_WORK));
    }
    return gpustage_reader_close(reader);
}

int main(int argc, char **argv) {
    int r = argc < 4 ? fail(-EINVAL, "too few arguments") : gpustage_connect(NULL, &connection);

    if (r == 0 && strcmp(argv[1], "write") == 0)
        r = write_steps(argv[2], argv + 3);
    else if (r == 0)
        r = read_runs(argv[2], argv[3], argc > 4 ? strtoull(argv[4], NULL, 10) : 1);
    if (r < 0)
        fprintf(stderr, "pages: %s\n", error_message());
    gpustage_disconnect(connection);
    free(words);
    return r < 0;
}
