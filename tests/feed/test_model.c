/*
 * Seeded random schedules against a model of the feed. After each step the real feed is given time
 * to come to rest, and must then agree with the model on every window, byte and counter.
 */
#include <stdio.h>

#include "tests/feed/pages.h"

#define STEPS 400
#define READERS 3
#define PAGES_MAX (STEPS * 8)
#define RUNS_MOST 50 /* the run table's limit has a test of its own */

struct model_reader {
    const char *name;
    bool monitor, has_place;
    gpustage_reader *handle;
    uint64_t position, run, lost;
};

struct model {
    struct rig rig;
    uint64_t seed;
    bool overwrite;
    uint64_t committed, published, lost, unread, unread_run;
    uint64_t claimed;
    struct {
        uint64_t sequence, length;
    } pages[PAGES_MAX];
    struct {
        uint64_t end;
        bool aborted, titled;
    } runs[RUNS_MOST + 1];
    uint64_t run_count;
    bool run_open;
    struct model_reader readers[READERS];
};

static uint64_t draw(struct model *model, uint64_t limit) {
    return random_below(&model->seed, limit);
}

static uint64_t oldest(const struct model *model) {
    return excess(model->claimed, model->rig.info.ring_pages);
}

static uint64_t run_at(const struct model *model, uint64_t position) {
    uint64_t run = 0;
    while (run < model->run_count && model->runs[run].end <= position)
        run++;
    return run;
}

static void come_to_rest(struct model *model) {
    uint64_t slowest = UINT64_MAX;
    uint64_t slowest_run = UINT64_MAX;

    for (const struct model_reader *at = model->readers; at < model->readers + READERS; at++)
        if (at->has_place && !at->monitor) {
            slowest = MIN(slowest, at->position);
            slowest_run = MIN(slowest_run, at->run);
        }
    if (slowest != UINT64_MAX) {
        model->unread = slowest;
        model->unread_run = slowest_run;
    }
    uint64_t room = model->overwrite ? UINT64_MAX : model->unread + model->rig.info.ring_pages;
    model->claimed = MAX(model->claimed, MIN(model->committed, room));
    model->published = MIN(model->claimed, model->committed);
    eventually(feed_figure(model->rig.connection, "f", "pages_published") >= model->published &&
               feed_figure(model->rig.connection, "f", "pages_offered") == model->rig.sequence);
}

static void end_run(struct model *model, bool aborted) {
    if (model->run_open) {
        model->runs[model->run_count - 1].end = model->committed;
        model->runs[model->run_count - 1].aborted = aborted;
    }
    model->run_open = false;
}

static void begin_run(struct model *model, bool titled) {
    model->runs[model->run_count].end = UINT64_MAX;
    model->runs[model->run_count++].titled = titled;
    model->run_open = true;
}

static void step_produce(struct model *model) {
    const struct gpustage_feed_info *info = &model->rig.info;
    uint64_t wanted = 1 + draw(model, MIN(8, info->ring_pages / 2));
    uint64_t limit = info->slots        ? model->published + info->slots
                     : model->overwrite ? UINT64_MAX
                                        : model->unread + info->ring_pages;
    struct gpustage_span span;

    if (model->committed + (info->slots ? 1 : wanted) > limit) {
        /* With no slots a refused reservation stays asked for, which the model does not follow. */
        if (info->slots)
            refused(gpustage_producer_acquire(model->rig.producer, 1, 0, &span), -ETIMEDOUT, "");
        return;
    }
    ok(gpustage_producer_acquire(model->rig.producer, (uint32_t)wanted, PATIENCE_MS, &span));
    assert_in_range(span.pages, info->slots ? 1 : wanted, MIN(wanted, limit - model->committed));
    if (!info->slots)
        model->claimed = MAX(model->claimed, model->committed + wanted);

    size_t size = span.pages * info->page_size;
    if (draw(model, 4) == 0)
        size = draw(model, size + 1);
    for (uint64_t i = 0; i * info->page_size < size; i++) {
        if (!model->run_open)
            begin_run(model, false);
        model->pages[model->committed].sequence = model->rig.sequence + i;
        model->pages[model->committed++].length = MIN(info->page_size, size - i * info->page_size);
    }
    rig_commit(&model->rig, &span, size);
}

static void step_lose(struct model *model) {
    uint64_t pages = 1 + draw(model, 5);

    ok(gpustage_producer_lose(model->rig.producer, pages, (enum gpustage_loss)draw(model, 2)));
    model->rig.sequence += pages;
    model->lost += pages;
}

static void step_run(struct model *model) {
    uint64_t choice = draw(model, 4);
    char title[24];

    if (model->run_count >= RUNS_MOST - 1)
        return;
    end_run(model, choice == 1);
    if (choice == 0) {
        snprintf(title, sizeof title, "%llu", (unsigned long long)model->run_count);
        ok(gpustage_producer_start_run(model->rig.producer, &(struct gpustage_key){"TITLE", title},
                                       1, 0));
        begin_run(model, true);
    } else if (choice < 3) {
        ok(gpustage_producer_stop_run(model->rig.producer, choice == 1, 0));
    } else {
        ok(gpustage_producer_close(model->rig.producer));
        ok(gpustage_producer_open(model->rig.connection, "f",
                                  model->overwrite ? GPUSTAGE_CANNOT_WAIT : 0,
                                  &model->rig.producer));
    }
}

static void step_come_or_go(struct model *model, struct model_reader *reader) {
    if (reader->handle) {
        ok(gpustage_reader_close(TAKE(reader->handle)));
        reader->has_place = reader->name;
        return;
    }
    ok(gpustage_reader_open(model->rig.connection, "f", reader->name,
                            reader->monitor ? GPUSTAGE_MONITOR : 0, &reader->handle));
    if (reader->has_place)
        return;
    bool at_end = reader->monitor || model->overwrite;
    reader->has_place = true;
    reader->lost = 0;
    reader->position = at_end ? model->published : model->unread;
    reader->run = at_end ? run_at(model, model->published) : model->unread_run;
}

/* Returns the pages that a lapped reader misses. */
static uint64_t catch_up(const struct model *model, struct model_reader *reader) {
    uint64_t before = reader->position;
    bool flowing = model->run_count && model->runs[model->run_count - 1].end > model->published;

    if (before >= oldest(model))
        return 0;
    reader->position =
        MIN(oldest(model) + (flowing ? model->rig.info.ring_pages / 4 : 0), model->published);
    while (model->runs[reader->run].end < reader->position)
        reader->run++;
    return reader->position - before;
}

static void check_window(const struct model *model, const struct model_reader *reader,
                         const struct gpustage_window *window) {
    const char *title = gpustage_run_get(window->run, "TITLE");

    assert_int_equal(window->run->number, reader->run);
    assert_int_equal(title != NULL, model->runs[reader->run].titled);
    if (title)
        assert_int_equal(strtoull(title, NULL, 10), reader->run);
    for (uint32_t i = 0; i < window->pages; i++) {
        assert_int_equal(window->table[i].sequence, model->pages[reader->position + i].sequence);
        assert_int_equal(window->table[i].length, model->pages[reader->position + i].length);
        if (i)
            assert_int_equal(window->table[i].lost_before,
                             window->table[i].sequence - window->table[i - 1].sequence - 1);
    }
    window_check(&model->rig, window);
}

static void step_read(struct model *model, struct model_reader *real) {
    uint32_t most = 1 + (uint32_t)draw(model, model->rig.info.ring_pages / 2);
    struct model_reader reader = *real;
    uint64_t missed = catch_up(model, &reader);
    uint32_t least = missed ? 1 : 1 + (uint32_t)draw(model, most);
    uint64_t end = reader.run < model->run_count ? model->runs[reader.run].end : UINT64_MAX;
    uint64_t ready = MIN(end, model->published) - reader.position;
    bool last = end <= model->published && ready <= most;
    struct gpustage_window window;

    if (!last && ready < least) {
        if (!missed)
            refused(gpustage_reader_acquire_some(reader.handle, least, most, 0, &window),
                    -ETIMEDOUT, "");
        return;
    }
    ok(gpustage_reader_acquire_some(reader.handle, least, most, 0, &window));
    assert_int_equal(window.pages, MIN(ready, most));
    assert_int_equal(window.missed, missed);
    assert_int_equal(!!(window.flags & GPUSTAGE_WINDOW_LAST), last);
    assert_int_equal(!!(window.flags & GPUSTAGE_WINDOW_ABORTED),
                     last && model->runs[reader.run].aborted);
    check_window(model, &reader, &window);

    uint32_t released = draw(model, 3) ? window.pages : (uint32_t)draw(model, window.pages + 1);
    ok(gpustage_reader_release(reader.handle, &window, released, NULL));
    reader.position += last ? window.pages : released;
    reader.run += last;
    reader.lost += missed;
    *real = reader;
}

static void step_seek(struct model *model, struct model_reader *reader) {
    uint64_t first = MIN(oldest(model), model->published);

    if (first == model->published)
        return;
    reader->position = first + draw(model, model->published - first);
    reader->run = run_at(model, reader->position);
    ok(gpustage_reader_seek(reader->handle, GPUSTAGE_SEEK_SEQUENCE,
                            model->pages[reader->position].sequence));
}

static void check_status(const struct model *model) {
    AUTO_JSON json_t *status = feed_status(model->rig.connection, "f");
    json_int_t offered, published, lost, in_flight;
    json_t *readers;

    assert_int_equal(json_unpack(status, "{s:I, s:I, s:I, s:I, s:o}", "pages_offered", &offered,
                                 "pages_published", &published, "pages_lost", &lost,
                                 "pages_in_flight", &in_flight, "readers", &readers),
                     0);
    assert_int_equal(offered, model->rig.sequence);
    assert_int_equal(published, model->published);
    assert_int_equal(lost, model->lost);
    assert_int_equal(in_flight, model->committed - model->published);

    size_t places = 0;
    uint64_t missed = 0;
    for (const struct model_reader *at = model->readers; at < model->readers + READERS; at++)
        if (at->has_place) {
            missed += at->lost + excess(oldest(model), at->position);
            missed -= (uint64_t)json_integer_value(
                json_object_get(json_array_get(readers, places++), "pages_lost"));
        }
    assert_int_equal(json_array_size(readers), places);
    assert_int_equal(missed, 0);
}

static void step(struct model *model) {
    struct model_reader *reader = &model->readers[draw(model, READERS)];
    uint64_t choice = draw(model, 100);

    if (choice < 35)
        step_produce(model);
    else if (choice < 39)
        step_lose(model);
    else if (choice < 46)
        step_run(model);
    else if (choice < 52 || !reader->handle)
        step_come_or_go(model, reader);
    else if (choice < 55)
        step_seek(model, reader);
    else
        step_read(model, reader);
    come_to_rest(model);
    check_status(model);
}

static void play(void **state, const char *route, uint64_t seed) {
    AUTO_FREE struct model *model = calloc(1, sizeof *model);
    char settings[256];

    assert_non_null(model);
    model->seed = seed;
    model->overwrite = seed % 2;
    model->readers[0].name = "named";
    model->readers[1].monitor = true;
    unsigned page_size = 1 + (unsigned)draw(model, 9000);
    unsigned slots = route ? 1 + (unsigned)draw(model, 12) : 0;
    snprintf(settings, sizeof settings, "\"page-size\": %u, \"ring-size\": %u, \"slots\": %u%s",
             page_size, page_size * (2 + (unsigned)draw(model, 24)), slots, route ? route : "");
    print_message("seed %llu: %s\n", (unsigned long long)seed, settings);

    rig_open(&model->rig, state, settings, model->overwrite ? GPUSTAGE_CANNOT_WAIT : 0);
    for (int i = 0; i < STEPS; i++)
        step(model);
    for (int i = 0; i < READERS; i++)
        ok(gpustage_reader_close(model->readers[i].handle));
    rig_close(&model->rig);
}

static void random_schedules_agree_with_the_model(void **state) {
    static const char *const routes[] = {
        "",
        ", \"slot-memory\": \"gpu\"",
        ", \"slot-memory\": \"gpu\", \"route\": \"dma\"",
        ", \"slot-memory\": \"gpu\", \"route\": \"kernel\"",
        NULL, /* no slots */
    };
    const char *wanted = getenv("GPUSTAGE_TEST_SEEDS");
    uint64_t seeds = wanted ? strtoull(wanted, NULL, 10) : 2 * COUNT_OF(routes);

    for (uint64_t seed = 0; seed < seeds; seed++)
        play(state, routes[seed % COUNT_OF(routes)], seed);
}

int main(void) {
    const struct CMUnitTest tests[] = {DAEMON_TEST(random_schedules_agree_with_the_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
