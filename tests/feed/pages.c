#include "tests/feed/pages.h"

void rig_open(struct rig *rig, void **state, const char *settings, unsigned producer_flags) {
    *rig = (struct rig){.connection = ((struct test_daemon *)*state)->connection};
    json_decref(ask(rig->connection, "{\"op\": \"feed.add\", \"feed\": \"f\", \"settings\": {%s}}",
                    settings));
    ok(gpustage_producer_open(rig->connection, "f", producer_flags, &rig->producer));
    gpustage_producer_info(rig->producer, &rig->info);
}

void rig_close(struct rig *rig) {
    ok(gpustage_producer_close(TAKE(rig->producer)));
    json_decref(ask(rig->connection, "{\"op\": \"feed.remove\", \"feed\": \"f\"}"));
}

void page_fill(uint8_t *page, size_t size, uint64_t sequence) {
    uint64_t seed = sequence << 32;
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = random_next(&seed);
        memcpy(page + at, &word, MIN(sizeof word, size - at));
    }
}

void rig_commit(struct rig *rig, const struct gpustage_span *span, size_t size) {
    size_t page_size = rig->info.page_size;
    uint64_t pages = divide_up(size, page_size);
    AUTO_FREE uint8_t *page = malloc(page_size);
    AUTO_FREE struct gpustage_page_details *details = calloc(pages + 1, sizeof *details);

    assert_true(page && details);
    for (uint64_t i = 0; i < pages; i++, rig->sequence++) {
        page_fill(page, page_size, rig->sequence);
        ok(gpustage_memcpy(rig->connection, (char *)span->data + i * span->stride, page,
                           page_size));
        memcpy(details[i].user, &rig->sequence, sizeof rig->sequence);
    }
    ok(gpustage_producer_commit(rig->producer, span, size, details, GPUSTAGE_NO_GPU_WORK));
}

void rig_produce(struct rig *rig, unsigned pages) {
    for (struct gpustage_span span; pages; pages -= span.pages) {
        ok(gpustage_producer_acquire(rig->producer, rig->info.slots ? pages : 1, PATIENCE_MS,
                                     &span));
        rig_commit(rig, &span, span.pages * rig->info.page_size);
    }
}

void rig_settle(const struct rig *rig) {
    eventually(feed_figure(rig->connection, "f", "pages_published") +
                   feed_figure(rig->connection, "f", "pages_lost") ==
               rig->sequence);
}

void window_check(const struct rig *rig, const struct gpustage_window *window) {
    size_t page_size = rig->info.page_size;
    AUTO_FREE uint8_t *found = malloc(window->pages * page_size + 1);
    AUTO_FREE uint8_t *wanted = malloc(page_size);

    assert_true(found && wanted);
    if (window->pages)
        ok(gpustage_memcpy(rig->connection, found, window->data, window->pages * page_size));
    for (uint32_t i = 0; i < window->pages; i++) {
        const struct gpustage_page *page = &window->table[i];
        page_fill(wanted, page_size, page->sequence);
        memset(wanted + page->length, 0, page_size - page->length);
        if (memcmp(found + i * page_size, wanted, page_size) != 0)
            fail_msg("page %llu has wrong bytes", (unsigned long long)page->sequence);
        assert_memory_equal(page->user, &page->sequence, sizeof page->sequence);
        assert_int_equal(page->run, window->run->number);
        assert_int_equal(!(page->flags & GPUSTAGE_PAGE_SHORT), page->length == page_size);
    }
}

uint32_t rig_consume(const struct rig *rig, gpustage_reader *reader, unsigned pages,
                     uint64_t sequence) {
    struct gpustage_window window;

    ok(gpustage_reader_acquire(reader, pages, PATIENCE_MS, &window));
    assert_int_equal(window.pages, pages);
    assert_int_equal(window.table[0].sequence, sequence);
    window_check(rig, &window);
    ok(gpustage_reader_release(reader, &window, pages, NULL));
    return window.flags;
}

#define DELAY_SIZE (32 * MIB)

void delay_open(struct delay *delay, gpustage *connection) {
    ok(connection_device(connection, &delay->device));
    ok(stream_create(delay->device, &delay->stream));
    ok(memory_create(delay->device, MEMORY_GPU, DELAY_SIZE, &delay->from));
    ok(memory_create(delay->device, MEMORY_PINNED, DELAY_SIZE, &delay->to));
}

/* These go down the link, so they do not hold up a drain, which goes up. */
void delay_queue(const struct delay *delay) {
    for (int i = 0; i < (delay->device->is_host ? 30 : 200); i++)
        ok(stream_copy(delay->device, delay->stream, delay->to->base, delay->from->base,
                       DELAY_SIZE));
}

void delay_close(struct delay *delay) {
    stream_free(delay->device, delay->stream);
    memory_free(delay->from);
    memory_free(delay->to);
}
