#include "daemon/feed/places.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/feed/runs.h"

void places_recover(struct feed *feed) {
    feed->places_end = READERS_MAX;
    while (feed->places_end && !word_load(&feed->state->places[feed->places_end - 1].used))
        feed->places_end--;
}

struct place *places_find(const struct feed *feed, const char *name) {
    struct place *place;
    PLACES_FOREACH(place, feed)
        if (strcmp(place->name, name) == 0)
            return place;
    return NULL;
}

static const struct page *page_at(const struct feed *feed, uint64_t position) {
    return &feed->table[position % feed->shape.table_pages];
}

/* Puts `progress` just before a page that the ring has or will have. */
static void move_to(const struct feed *feed, struct progress *progress, uint64_t position,
                    uint64_t run) {
    uint64_t sequence =
        position < word_load(&feed->state->accepted)
            ? page_at(feed, position)->sequence - page_at(feed, position)->lost_before
            : position + feed->lost;
    progress_store(progress, position, run, sequence, word_load(&progress->lost));
}

static void move_to_end(const struct feed *feed, struct progress *progress) {
    uint64_t published = word_load(&feed->state->published);
    move_to(feed, progress, published, runs_at(feed, published));
}

static uint64_t advance(const word_t *trusted, const word_t *claimed, uint64_t most) {
    uint64_t before = word_load(trusted);
    uint64_t now = word_load(claimed);
    return now > before && now <= most ? now : before;
}

/* A reader can only go forward, and not past what exists. Anything else is ignored. */
static void take_progress(const struct feed *feed, const struct attachment *reader) {
    const struct progress *claimed = &((struct reader_page *)reader->page->base)->progress;
    struct progress *trusted = &reader->place->progress;

    /* In the reverse order of their stores, and each before the limit that it is checked against.
     */
    uint64_t run = advance(&trusted->run, &claimed->run, word_load(&feed->state->next_run));
    uint64_t position =
        advance(&trusted->position, &claimed->position, word_load(&feed->state->published));
    progress_store(trusted, position, run,
                   advance(&trusted->sequence, &claimed->sequence,
                           word_load(&feed->state->accepted) + feed->lost),
                   advance(&trusted->lost, &claimed->lost, UINT64_C(1) << 52));
}

void places_refresh(struct feed *feed) {
    struct progress *unread = &feed->state->unread;
    const struct attachment *attachment;
    const struct place *place;
    uint64_t position = UINT64_MAX;
    uint64_t run = UINT64_MAX;

    LIST_FOREACH(attachment, &feed->attachments, link)
        if (attachment->place)
            take_progress(feed, attachment);
    PLACES_FOREACH(place, feed) {
        if (place->monitor)
            continue;
        uint64_t its_position = word_load(&place->progress.position);
        uint64_t its_run = word_load(&place->progress.run);
        position = MIN(position, its_position);
        run = MIN(run, its_run);
    }
    /* With no reader, `wait` keeps what is unread for the first one to come. */
    if (position != UINT64_MAX)
        progress_store(unread, position, run, 0, 0);
    else if (word_load(&feed->state->overwrite))
        move_to_end(feed, unread);
}

static void move_to_unread(struct feed *feed, struct progress *progress) {
    const struct progress *unread = &feed->state->unread;
    uint64_t oldest = runs_oldest_page(feed);
    uint64_t position = word_load(&unread->position);
    uint64_t run = word_load(&unread->run);

    if (position < oldest || run < word_load(&feed->state->first_run)) {
        position = MAX(position, oldest);
        run = runs_at(feed, position);
    }
    move_to(feed, progress, position, run);
}

int places_add(struct feed *feed, const char *name, bool monitor, struct place **out) {
    unsigned index = 0;
    while (index < feed->places_end && word_load(&feed->state->places[index].used))
        index++;
    if (index == READERS_MAX)
        return fail(-EUSERS, "feed %s has its limit of %d readers", feed_name(feed), READERS_MAX);

    struct place *place = *out = &feed->state->places[index];
    places_refresh(feed);
    *place = (struct place){.monitor = monitor};
    snprintf(place->name, sizeof place->name, "%s", name);
    if (monitor || word_load(&feed->state->overwrite))
        move_to_end(feed, &place->progress);
    else
        move_to_unread(feed, &place->progress);
    word_store(&place->used, true);
    feed->places_end = MAX(feed->places_end, index + 1);
    places_refresh(feed);
    return 0;
}

void places_remove(struct feed *feed, struct place *place) {
    word_store(&place->used, false);
    if (!place->monitor)
        word_add(&feed->state->former_readers_lost,
                 (int64_t)place_lost(place, feed_oldest(feed->state)));
    places_refresh(feed);
}

/* The first position from `low` to `high` whose page has at least this sequence number or time. */
static uint64_t search(const struct feed *feed, enum seek_from from, uint64_t value, uint64_t low,
                       uint64_t high) {
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        const struct page *page = page_at(feed, middle);
        if ((from == SEEK_TIME ? page->time_ns : page->sequence) < value)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int locate(const struct feed *feed, enum seek_from from, uint64_t value,
                  uint64_t *position) {
    uint64_t end = word_load(&feed->state->published);
    uint64_t oldest = runs_oldest_page(feed);
    struct progress first = {0};
    struct progress last = {0};

    oldest = MIN(oldest, end);
    move_to(feed, &first, oldest, 0);
    move_to(feed, &last, end, 0);
    if (from == SEEK_OLDEST)
        *position = oldest + MIN(value, end - oldest);
    else if (from == SEEK_NEWEST)
        *position = end - MIN(value, end - oldest);
    else if (from == SEEK_TIME ||
             (value >= word_load(&first.sequence) && value <= word_load(&last.sequence)))
        *position = search(feed, from, value, oldest, end);
    else
        return fail(-ERANGE,
                    "feed %s has no page %" PRIu64 ": its ring goes from %" PRIu64
                    " to just before %" PRIu64,
                    feed_name(feed), value, word_load(&first.sequence), word_load(&last.sequence));
    return 0;
}

int places_seek(struct feed *feed, struct attachment *reader, enum seek_from from, uint64_t value) {
    struct progress *progress = &reader->place->progress;
    uint64_t position;

    take_progress(feed, reader);
    TRY(locate(feed, from, value, &position));
    struct progress *its_own = &((struct reader_page *)reader->page->base)->progress;
    move_to(feed, its_own, position, runs_at(feed, position));
    move_to(feed, progress, position, runs_at(feed, position));
    places_refresh(feed);
    return 0;
}
