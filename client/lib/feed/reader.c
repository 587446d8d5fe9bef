/*
 * A reader finds its windows in shared memory, with no word to the daemon. One that does not hold
 * the ring reads first and checks afterwards, against the claim, that nothing changed under it.
 */
#include "client/lib/feed/reader.h"

#include <inttypes.h>

#include "client/lib/feed/run_copy.h"
#include "client/lib/feed/tie.h"

#define SAME_FIELD(field) (offsetof(struct page, field) == offsetof(struct gpustage_page, field))
static_assert(sizeof(struct page) == sizeof(struct gpustage_page) && SAME_FIELD(time_ns) &&
                  SAME_FIELD(run) && SAME_FIELD(lost_before) && SAME_FIELD(length) &&
                  SAME_FIELD(flags) && SAME_FIELD(user) && SAME_FIELD(packets),
              "gpustage.h shows the page table as it is");

#define MISSING_DATA (PAGE_INCOMPLETE | PAGE_GAP | PAGE_GAP_UNKNOWN | PAGE_DAMAGED)

struct gpustage_reader {
    struct tie tie;
    struct reader_page *page;
    bool monitor;
    unsigned long_waits; /* under `tie.waiting` */

    /* Under the order's lock. */
    uint64_t position, run, sequence; /* where the next window starts */
    uint64_t missed;                  /* pages skipped since the last window */
    struct run_copy *run_copy;        /* of the last window */
    bool overwritten_unseen;          /* a window was overwritten after its release had returned */
};

/* An acquire in progress. */
struct wish {
    struct need need;
    gpustage_reader *reader;
    uint32_t least, most;
    struct gpustage_window *window;
};

static bool holds_ring(const gpustage_reader *reader) {
    return !reader->monitor && !word_load(&reader->tie.state->overwrite);
}

/* Call it after the last access to the pages. */
static bool was_overwritten(const gpustage_reader *reader, const struct held *window) {
    word_fence();
    return window->end > window->first && feed_oldest(reader->tie.state) > window->first;
}

static void retire_window(struct order *order, struct held *window) {
    gpustage_reader *reader = CONTAINER_OF(order, gpustage_reader, tie.order);
    const struct feed_state *state = reader->tie.state;
    struct progress *progress = &reader->page->progress;

    /* It held the ring when it was released, but the feed may have left `wait` since. */
    if (!window->judged && was_overwritten(reader, window)) {
        window->missed += window->end - window->first;
        reader->overwritten_unseen = true;
    }
    progress_store(progress, window->end, window->run, window->next_sequence,
                   word_load(&progress->lost) + window->missed);
    run_copy_drop(TAKE(window->run_copy));
    word_fence();
    if (word_load(&state->ring_held))
        sleeper_wake_mover(&reader->tie.sleeper);
}

/* Takes up the place that the daemon has written into our page. */
static void take_place(gpustage_reader *reader) {
    const struct progress *progress = &reader->page->progress;

    reader->position = word_load(&progress->position);
    reader->run = word_load(&progress->run);
    reader->sequence = word_load(&progress->sequence);
    reader->missed = 0;
    run_copy_drop(TAKE(reader->run_copy));
}

int gpustage_reader_open(gpustage *connection, const char *feed, const char *name, unsigned flags,
                         gpustage_reader **out) {
    struct device *device;

    *out = NULL;
    TRY(check_process());
    if (flags & ~(unsigned)GPUSTAGE_MONITOR)
        return fail(-EINVAL, "%#x are not flags of a reader", flags);
    /* CUDA is slow to start, and the feed would not wait for a reader that is already attached. */
    TRY(connection_device(connection, &device));
    AUTO_FREE gpustage_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return fail_memory();
    reader->monitor = flags & GPUSTAGE_MONITOR;

    json_t *request =
        json_pack("{s:s, s:s, s:b}", "op", "reader.open", "feed", feed, "monitor", reader->monitor);
    if (name && json_object_set_new(request, "name", json_string(name)) < 0)
        json_decref(TAKE(request));
    tie_init(&reader->tie, connection, retire_window);
    int r = tie_open(&reader->tie, request, false);
    if (r < 0) {
        tie_close(&reader->tie, "reader.close");
        return r;
    }
    reader->page = (struct reader_page *)reader->tie.page->base;
    reader->tie.sleeper.alarm = &reader->page->alarm;
    take_place(reader);
    *out = TAKE(reader);
    return 0;
}

static int report_unseen(gpustage_reader *reader) {
    if (!reader->overwritten_unseen)
        return 0;
    reader->overwritten_unseen = false;
    return fail(-EOVERFLOW,
                "an earlier window of feed %s was overwritten before its stream was done with it",
                reader->tie.state->name);
}

/* Work on a window that was never released must end before the ring is let go. */
static void finish_reading(struct tie *tie) {
    LOCKED(&tie->order.lock);
    for (uint64_t ticket = tie->order.oldest; tie->attached && ticket < tie->order.next; ticket++)
        if (!order_at(&tie->order, ticket)->given_up) {
            device_synchronize(tie->data->device);
            return;
        }
}

int reader_detach(gpustage_reader *reader) {
    TRY(check_process());
    finish_reading(&reader->tie);
    TRY(tie_detach(&reader->tie, "reader.close"));
    LOCKED(&reader->tie.order.lock);
    return report_unseen(reader);
}

int gpustage_reader_close(gpustage_reader *reader) {
    if (!reader)
        return 0;
    TRY(check_process());
    struct order *order = &reader->tie.order;
    int r = reader_detach(reader);

    for (uint64_t ticket = order->oldest; ticket < order->next; ticket++)
        run_copy_drop(order_at(order, ticket)->run_copy);
    run_copy_drop(reader->run_copy);
    tie_close(&reader->tie, "reader.close");
    free(reader);
    return r;
}

void gpustage_reader_info(const gpustage_reader *reader, struct gpustage_feed_info *info) {
    tie_info(&reader->tie, info);
}

static int check_place(const gpustage_reader *reader) {
    if (word_load(&reader->page->removed))
        return fail(-EIDRM, "this reader of feed %s was removed", reader->tie.state->name);
    return 0;
}

/* Moves on from pages or runs that are gone. Returns false if the run table changed meanwhile. */
static bool catch_up(gpustage_reader *reader) {
    const struct feed_state *state = reader->tie.state;
    uint64_t first_run = word_load(&state->first_run);
    uint64_t oldest = feed_oldest(state);
    uint64_t position = reader->position;
    uint64_t run = MAX(reader->run, first_run);

    if (position >= oldest && run == reader->run &&
        (run == word_load(&state->next_run) || position <= word_load(&feed_run(state, run)->end)))
        return true;

    uint64_t published = word_load(&state->published);
    uint64_t last_run = word_load(&state->next_run) - 1;
    if (position < oldest) {
        /* While pages still come, leave room, or the next window would be overwritten too. */
        bool flowing =
            !holds_ring(reader) && word_load(&feed_run(state, last_run)->end) > published;
        position = oldest + (flowing ? reader->tie.shape.ring_pages / 4 : 0);
        position = MIN(position, published);
    }
    position = MAX(position, feed_run(state, first_run)->first);
    /* A run that ends just here still owes its last window. */
    while (run < last_run && word_load(&feed_run(state, run)->end) < position)
        run++;

    word_fence();
    if (word_load(&state->first_run) != first_run)
        return false;
    reader->missed += position - reader->position;
    reader->position = position;
    reader->run = run;
    return true;
}

/* Fills in all but the run and the ticket, and gives the sequence number that follows. */
static uint64_t describe_window(const gpustage_reader *reader, uint32_t pages, bool last,
                                struct gpustage_window *window) {
    const struct tie *tie = &reader->tie;
    const struct run *run = feed_run(tie->state, reader->run);
    const struct gpustage_page *table =
        (struct gpustage_page *)tie->table->base + reader->position % tie->shape.table_pages;
    uint32_t page_flags = 0;

    for (uint32_t i = 0; i < pages; i++)
        page_flags |= table[i].flags;
    uint64_t next_sequence = pages ? table[pages - 1].sequence + 1
                                   : MAX(reader->sequence + reader->missed, run->first_sequence);
    *window = (struct gpustage_window){
        .data = tie->data->base + ring_offset(&tie->shape, reader->position),
        .size = pages ? (pages - 1) * tie->shape.page_size + table[pages - 1].length : 0,
        .pages = pages,
        .table = table,
        .missed = reader->missed,
        .missed_from = reader->sequence,
        .lost_after = last ? excess(run->end_sequence, next_sequence) : 0,
    };
    if (last)
        window->flags = GPUSTAGE_WINDOW_LAST | (run->aborted ? GPUSTAGE_WINDOW_ABORTED : 0);
    if (page_flags & MISSING_DATA || window->missed || window->lost_after)
        window->flags |= GPUSTAGE_WINDOW_GAP;
    return next_sequence + window->lost_after;
}

/* Returns 1, or 0 if the pages or their run went away while we looked. */
static int take_window(gpustage_reader *reader, uint32_t pages, bool last,
                       struct gpustage_window *window) {
    const struct feed_state *state = reader->tie.state;
    uint64_t next_sequence = describe_window(reader, pages, last, window);
    bool first = !reader->run_copy || reader->run_copy->run.number != reader->run;
    struct run_copy *run_copy = first ? NULL : run_copy_keep(reader->run_copy);
    struct held *held;

    if (first)
        TRY(run_copy_create(state, reader->run, &run_copy));
    word_fence();
    bool intact =
        reader->run >= word_load(&state->first_run) && reader->position >= feed_oldest(state);
    int r = intact
                ? order_add(&reader->tie.order, reader->position, reader->position + pages, &held)
                : 0;
    if (!intact || r < 0) {
        run_copy_drop(run_copy);
        return r;
    }
    if (first) {
        run_copy_drop(reader->run_copy);
        reader->run_copy = run_copy_keep(run_copy);
        window->flags |= GPUSTAGE_WINDOW_FIRST;
    }
    held->run_copy = run_copy;
    held->missed = reader->missed;
    held->last = last;
    held->run = reader->run += last;
    held->next_sequence = reader->sequence = next_sequence;
    reader->position = held->end;
    reader->missed = 0;
    window->run = &run_copy->run;
    window->ticket = reader->tie.order.next - 1;
    return 1;
}

static int try_wish(struct need *need) {
    const struct wish *wish = CONTAINER_OF(need, struct wish, need);
    gpustage_reader *reader = wish->reader;
    const struct feed_state *state = reader->tie.state;

    LOCKED(&reader->tie.order.lock);
    TRY(check_place(reader));
    TRY(order_check(&reader->tie.order));
    TRY(report_unseen(reader));
    for (int taken = 0;;) {
        if (!catch_up(reader))
            continue;
        need->position = reader->position + wish->least;
        need->run = reader->run;
        /* In this order: if the run is still open after we loaded `published`, all are its own. */
        uint64_t published = word_load(&state->published);
        if (reader->run >= word_load(&state->next_run))
            return 0;
        uint64_t end = word_load(&feed_run(state, reader->run)->end);
        uint64_t ready = excess(MIN(published, end), reader->position);
        bool last = end <= published && ready <= wish->most;
        if (!last && ready < wish->least && reader->run >= word_load(&state->first_run))
            return 0;
        if ((taken = take_window(reader, (uint32_t)MIN(ready, wish->most), last, wish->window)))
            return taken;
    }
}

int gpustage_reader_acquire_some(gpustage_reader *reader, uint32_t least, uint32_t most,
                                 int timeout_ms, struct gpustage_window *window) {
    struct tie *tie = &reader->tie;
    uint64_t limit = window_pages_max(&tie->shape);
    uint64_t deadline = deadline_after(timeout_ms);

    TRY(check_process());
    if (!least || least > limit)
        return fail(-EINVAL,
                    "a window of feed %s has 1 to %" PRIu64 " pages, half its ring, not %u",
                    tie->state->name, limit, least);
    if (most < least)
        return fail(-EINVAL, "a window cannot have at least %u pages and at most %u", least, most);

    struct wish wish = {{.check = try_wish,
                         .long_waits = &reader->long_waits,
                         .crowded = word_load(&tie->state->crowded)},
                        reader,
                        least,
                        (uint32_t)MIN(most, limit),
                        window};
    TRY(tie_begin_wait(tie, deadline));
    int r = sleeper_wait(&tie->sleeper, &wish.need, deadline);
    pthread_mutex_unlock(&tie->waiting);
    return r == -ECONNRESET && check_place(reader) < 0 ? -EIDRM : r;
}

int gpustage_reader_acquire(gpustage_reader *reader, uint32_t pages, int timeout_ms,
                            struct gpustage_window *window) {
    return gpustage_reader_acquire_some(reader, pages, pages, timeout_ms, window);
}

/* Leaves the pages past the first `pages` for the next window. */
static int shorten(gpustage_reader *reader, const struct gpustage_window *window, struct held *held,
                   uint32_t pages) {
    if (pages > held->end - held->first)
        return fail(-EINVAL, "cannot release %u pages of a window of %" PRIu64, pages,
                    held->end - held->first);
    if (pages == held->end - held->first || held->last)
        return 0;
    if (window->ticket != reader->tie.order.next - 1)
        return fail(-EINVAL, "only the newest window may be released in part");

    /* A thread that waits for the next window would go on waiting for too many pages. */
    if (pthread_mutex_trylock(&reader->tie.waiting) != 0)
        return fail(-EBUSY, "cannot release part of a window while another thread acquires");
    pthread_mutex_unlock(&reader->tie.waiting);

    reader->missed = 0;
    reader->run = held->run;
    reader->position = held->end = held->first + pages;
    reader->sequence = held->next_sequence =
        was_overwritten(reader, &(struct held){.first = held->first, .end = held->first + 1})
            ? window->missed_from + window->missed + pages
            : window->table[pages].sequence - window->table[pages].lost_before;
    return 0;
}

int gpustage_reader_release(gpustage_reader *reader, const struct gpustage_window *window,
                            uint32_t pages, gpustage_stream stream) {
    struct tie *tie = &reader->tie;
    struct device *device = tie->data->device;
    struct held *held;

    TRY(check_process());
    bool deferred = holds_ring(reader) && stream && stream != GPUSTAGE_NO_GPU_WORK;
    if (!deferred && stream != GPUSTAGE_NO_GPU_WORK)
        TRY(stream ? stream_wait(device, stream) : device_synchronize(device));

    LOCKED(&tie->order.lock);
    TRY(order_find(&tie->order, window->ticket, "window", &held));
    bool overwritten = was_overwritten(reader, held);
    TRY(shorten(reader, window, held, pages));
    held->judged = !deferred || overwritten;
    held->missed += overwritten ? held->end - held->first : 0;
    TRY(order_give_up(&tie->order, held, deferred ? device : NULL, stream));

    TRY(check_place(reader));
    if (overwritten)
        return fail(-EOVERFLOW, "a window of feed %s was overwritten while in use",
                    tie->state->name);
    return report_unseen(reader);
}

int gpustage_reader_seek(gpustage_reader *reader, enum gpustage_seek from, uint64_t value) {
    struct tie *tie = &reader->tie;

    TRY(check_process());
    if ((unsigned)from > GPUSTAGE_SEEK_NEWEST)
        return fail(-EINVAL, "%d is not a kind of seek", from);
    if (tie_begin_wait(tie, 0) < 0)
        return fail(-EBUSY, "cannot seek while another thread acquires");
    __attribute__((unused)) AUTO(unlock) pthread_mutex_t *const waiting = &tie->waiting;
    LOCKED(&tie->order.lock);
    TRY(order_settle(&tie->order));
    if (tie->order.oldest < tie->order.next)
        return fail(-EBUSY, "release your windows before you seek");

    TRY(tie_call(tie,
                 json_pack("{s:s, s:s, s:I}", "op", "reader.seek", "from", seek_names[from],
                           "value", (json_int_t)MIN(value, INT64_MAX)),
                 NEVER));
    take_place(reader);
    return 0;
}

int gpustage_reader_fd(const gpustage_reader *reader) {
    TRY(check_process());
    return reader->tie.sleeper.bell;
}

int gpustage_reader_device_table(gpustage_reader *reader, const struct gpustage_window *window,
                                 const struct gpustage_page **table) {
    struct memory *memory = reader->tie.table;

    TRY(check_process());
    LOCKED(&reader->tie.order.lock);
    TRY(memory_pin(memory, reader->tie.data->device));
    *table = (struct gpustage_page *)(memory->on_device + ((char *)window->table - memory->base));
    return 0;
}

bool reader_window_intact(gpustage_reader *reader, const struct gpustage_window *window) {
    LOCKED(&reader->tie.order.lock);
    return !was_overwritten(reader, order_at(&reader->tie.order, window->ticket));
}

uint64_t reader_sequence(gpustage_reader *reader) {
    LOCKED(&reader->tie.order.lock);
    return reader->sequence;
}
