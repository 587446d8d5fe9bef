/*
 * Produces what no command does, into a feed with host slots. After the feed's name, each argument
 * is a step: "page LETTER LENGTH FLAGS", "lose PAGES", "stop" or "abort".
 */
#include <stdio.h>
#include <string.h>

#include "client/lib/gpustage.h"
#include "proto/error.h"

static int put_page(gpustage_producer *producer, const char *words) {
    struct gpustage_span span;
    char *rest;
    size_t length = strtoul(words + 1, &rest, 10);
    struct gpustage_page_details details = {.flags = (uint32_t)strtoul(rest, NULL, 10)};

    TRY(gpustage_producer_acquire(producer, 1, GPUSTAGE_FOREVER, &span));
    memset(span.data, *words, length);
    return gpustage_producer_commit(producer, &span, length, &details, NULL);
}

static int take_step(gpustage_producer *producer, const char *step) {
    if (strncmp(step, "page ", 5) == 0)
        return put_page(producer, step + 5);
    if (strncmp(step, "lose ", 5) == 0)
        return gpustage_producer_lose(producer, strtoull(step + 5, NULL, 10),
                                      GPUSTAGE_LOST_AT_SOURCE);
    return gpustage_producer_stop_run(producer, strcmp(step, "abort") == 0, GPUSTAGE_FOREVER);
}

int main(int argc, char **argv) {
    gpustage *connection = NULL;
    gpustage_producer *producer = NULL;

    int r = gpustage_connect(NULL, &connection);
    if (r == 0)
        r = gpustage_producer_open(connection, argv[1], 0, &producer);
    for (int i = 2; r == 0 && i < argc; i++)
        r = take_step(producer, argv[i]);
    if (r < 0)
        fprintf(stderr, "%s\n", gpustage_error());
    gpustage_producer_close(producer);
    gpustage_disconnect(connection);
    return r < 0;
}
