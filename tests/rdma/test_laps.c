/* The books of an unreliable connection, against a model in which every step comes at random. */
#include "tests/support/support.h"

#include "daemon/sources/rdma/laps.h"

#define SLOTS_MOST 9
#define TABLE_PAGES 4096
#define TORN UINT64_MAX

struct model {
    struct feed_state state;
    struct page table[TABLE_PAGES];
    uint64_t ring[TABLE_PAGES]; /* what the drain found in each page's slot */
    uint64_t slot[SLOTS_MOST];  /* the page in it, or TORN */
    uint32_t completions[TABLE_PAGES];
    uint64_t completed, seen;
    uint64_t number; /* of the page that the device writes */
    bool writing;
    uint32_t first_sequence;
    uint64_t copied, now, damaged;
    struct slots slots;
    struct laps laps;
};

static struct model *model_new(uint64_t slots, uint64_t writes_per_page, uint32_t first_sequence) {
    struct model *model = aligned_alloc(CACHE_LINE, sizeof *model);

    /* The run table makes up most of the state, and is not used. */
    memset(&model->state, 0, offsetof(struct feed_state, settings));
    memset(model->table, 0, sizeof *model - offsetof(struct model, table));
    model->state.shape = (struct feed_shape){
        .page_size = 64, .slots = slots, .ring_pages = TABLE_PAGES, .table_pages = TABLE_PAGES};
    size_t size = producer_page_size(&model->state.shape);
    model->slots = (struct slots){{&model->state}, aligned_alloc(2 * CACHE_LINE, size)};
    memset(model->slots.page, 0, size);
    model->first_sequence = first_sequence;
    ok(laps_init(&model->laps, &model->slots, model->table,
                 (struct numbering){12, writes_per_page}));
    return model;
}

static void model_free(struct model *model) {
    laps_clear(&model->laps);
    free(model->slots.page);
    free(model);
}

/* A page that is lost may have torn its slot first. */
static void step_device(struct model *model, bool loses) {
    uint64_t slot = model->number % model->state.shape.slots;

    model->writing = !model->writing;
    if (model->writing) {
        model->slot[slot] = TORN;
        return;
    }
    uint64_t sequence =
        model->first_sequence + model->number * model->laps.numbering.writes_per_page;
    if (!loses) {
        model->slot[slot] = model->number;
        model->completions[model->completed++] = (uint32_t)(sequence << 12 | slot);
    }
    model->number++;
}

static void step_source(struct model *model) {
    for (; model->seen < model->completed; model->seen++)
        assert_false(laps_arrive(&model->laps, model->completions[model->seen], 64, 1));
    laps_commit(&model->laps);
    laps_judge(&model->laps, model->copied, model->now);
}

static void step_drain(struct model *model) {
    uint64_t position = model->copied;
    uint64_t slot = position % model->state.shape.slots;

    if (position < slots_committed(&model->slots)) {
        const struct commit *commit = &model->slots.page->commits[slot];
        model->table[position] = (struct page){
            .sequence = position + commit->lost, .length = commit->length, .flags = commit->flags};
        model->ring[model->copied++] = model->slot[slot];
    }
    for (position = word_load(&model->state.published); position < model->laps.vouched;
         position++) {
        const struct page *page = &model->table[position];
        model->damaged += (page->flags & PAGE_DAMAGED) != 0;
        assert_int_equal(!page->length, (page->flags & PAGE_INCOMPLETE) != 0);
        if (!page->flags)
            assert_int_equal(model->ring[position], page->sequence);
    }
    word_store(&model->state.published, model->laps.vouched);
}

static void settle(struct model *model) {
    do {
        model->now += SECOND;
        step_source(model);
        step_drain(model);
    } while (word_load(&model->state.published) < model->laps.end);
}

static uint64_t count(const struct model *model, enum source_counter counter) {
    return word_load(&model->slots.page->counters[counter]);
}

static void no_lapped_page_passes_for_good(void **unused) {
    uint64_t damaged = 0;
    uint64_t good = 0;

    for (uint64_t round = 0; round < 300; round++) {
        uint64_t seed = round;
        struct model *model = model_new(2 + random_below(&seed, SLOTS_MOST - 1), 1 + round % 3,
                                        (1 << 20) - (uint32_t)random_below(&seed, 500));
        uint64_t pace = 2 + random_below(&seed, 12);
        uint64_t loss = random_below(&seed, 40);

        while (model->number < 1000) {
            if (random_below(&seed, pace) == 0)
                step_device(model, model->number % 999 && random_below(&seed, 100) < loss);
            else if (random_below(&seed, 2))
                step_source(model);
            else
                step_drain(model);
        }
        settle(model);
        uint64_t published = word_load(&model->state.published);
        assert_int_equal(published + pages_lost(model->slots.page->counters), 1000);
        assert_int_equal(count(model, COUNTER_PAGES_MISSING) +
                             count(model, COUNTER_PAGES_LOST_SOURCE),
                         1000 - model->completed);
        assert_int_equal(count(model, COUNTER_PAGES_DAMAGED), model->damaged);
        damaged += model->damaged;
        good += published - model->damaged - count(model, COUNTER_PAGES_MISSING);
        model_free(model);
    }
    assert_true(damaged > 1000 && good > 100000);
}

static void a_drain_that_keeps_up_loses_nothing(void **unused) {
    struct model *model = model_new(2, 1, 0);

    for (int half_page = 0; half_page < 200; half_page++) {
        step_device(model, false);
        for (int i = 0; i < 3; i++) {
            step_source(model);
            step_drain(model);
        }
    }
    settle(model);
    assert_int_equal(word_load(&model->state.published), 100);
    assert_int_equal(model->damaged + pages_lost(model->slots.page->counters), 0);
    model_free(model);
}

static void a_write_that_never_ends_is_allowed_for(void **unused) {
    struct model *model = model_new(4, 1, 0);

    for (int half_page = 0; half_page < 9; half_page++)
        step_device(model, false);
    settle(model);
    assert_int_equal(model->table[0].flags, PAGE_DAMAGED);
    assert_int_equal(model->damaged, 1);
    model_free(model);
}

static void a_stray_write_casts_doubt_on_what_is_in_the_slots(void **unused) {
    struct model *model = model_new(8, 1, 0);

    for (int half_page = 0; half_page < 4; half_page++)
        step_device(model, false);
    step_source(model);
    assert_false(laps_arrive(&model->laps, 2 << 12 | 8, 64, 1));
    assert_false(laps_arrive(&model->laps, 2 << 12 | 2, 65, 1));
    settle(model);
    assert_int_equal(count(model, COUNTER_WRITES_STRAY), 2);
    assert_int_equal(model->damaged, 2);
    model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_lapped_page_passes_for_good),
        cmocka_unit_test(a_drain_that_keeps_up_loses_nothing),
        cmocka_unit_test(a_write_that_never_ends_is_allowed_for),
        cmocka_unit_test(a_stray_write_casts_doubt_on_what_is_in_the_slots),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
