/* print_pages FEED READER: a line of JSON for each page and each end of a run, until killed. */
#include <inttypes.h>
#include <stdio.h>

#include "tests/support/support.h"

static void print_hex(const char *key, const uint8_t *bytes, size_t size) {
    printf(", \"%s\": \"", key);
    for (size_t i = 0; i < size; i++) {
        putchar_unlocked("0123456789abcdef"[bytes[i] >> 4]);
        putchar_unlocked("0123456789abcdef"[bytes[i] & 15]);
    }
    putchar('"');
}

static void print_page(const struct gpustage_page *page, const uint8_t *data, size_t size) {
    printf("{\"run\": %" PRIu64 ", \"sequence\": %" PRIu64 ", \"length\": %u, \"flags\": %u",
           page->run, page->sequence, page->length, page->flags);
    print_hex("user", page->user, sizeof(uint64_t));
    print_hex("packets", (const uint8_t *)page->packets, sizeof page->packets);
    print_hex("data", data, size);
    puts("}");
}

static int print_pages(const char *feed, const char *name) {
    struct gpustage_feed_info info;
    gpustage *connection;
    gpustage_reader *reader;

    TRY(gpustage_connect(NULL, &connection));
    TRY(gpustage_reader_open(connection, feed, name, 0, &reader));
    gpustage_reader_info(reader, &info);
    AUTO_FREE uint8_t *data = malloc(info.page_size);
    while (data) {
        struct gpustage_window window;
        TRY(gpustage_reader_acquire(reader, 1, GPUSTAGE_FOREVER, &window));
        if (window.pages) {
            TRY(gpustage_memcpy(connection, data, window.data, info.page_size));
            print_page(window.table, data, info.page_size);
        }
        if (window.flags & GPUSTAGE_WINDOW_LAST)
            printf("{\"end\": \"%s\"}\n",
                   window.flags & GPUSTAGE_WINDOW_ABORTED ? "aborted" : "whole");
        fflush(stdout);
        TRY(gpustage_reader_release(reader, &window, window.pages, GPUSTAGE_NO_GPU_WORK));
    }
    return fail_memory();
}

int main(int argc, char **argv) {
    if (argc == 3 && print_pages(argv[1], argv[2]) < 0)
        fprintf(stderr, "print_pages: %s\n", gpustage_error());
    return EXIT_FAILURE;
}
