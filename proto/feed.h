/*
 * A feed in shared memory, and the arithmetic of its ring.
 *
 * Every page that a producer commits has a position: 0, 1, 2 and so on for the life of the feed.
 * The position gives its slot, its bytes in the ring and its entry in the page table. Its sequence
 * number is its position plus all the pages lost before it.
 *
 * Cursors are positions, and only grow:
 *
 *     published <= claimed       the drain claims ring space, then fills it, then publishes
 *     published <= accepted      the daemon has checked the commit and made the page's entry
 *     accepted  <= committed     the producer has filled the slot
 *
 * Who writes what:
 *
 *     struct feed_state, the page table    the daemon alone; clients map them read-only
 *     struct producer_page                 the producer alone, once it is attached
 *     struct reader_page                   one reader alone, once it is attached
 *
 * The daemon loads a client's word once and checks it before use. Whatever a restarted daemon
 * needs is in feed_state, and each change to it takes effect by one store.
 */
#pragma once

#include <assert.h>
#include <stdalign.h>
#include <string.h>

#include "proto/counters.h"
#include "proto/text.h"
#include "proto/word.h"

#define FEED_LAYOUT 1

#define RUNS_MAX 64
#define HEADER_MAX (16 * KIB)
#define READERS_MAX 1024
#define SLOTS_MAX 65536
#define PAGE_PACKETS_MAX 512
#define PAGE_USER_SIZE 24

enum page_flag {
    PAGE_SHORT = 1 << 0,       /* the bytes past `length` read as zeros */
    PAGE_INCOMPLETE = 1 << 1,  /* packets are missing, and read as zeros */
    PAGE_GAP = 1 << 2,         /* `lost_before` pages were lost just before this one */
    PAGE_GAP_UNKNOWN = 1 << 3, /* an unknown amount was lost just before this one */
    PAGE_DAMAGED = 1 << 4,     /* the source doubts the contents, as when a device laps a slot */
};
#define PAGE_PRODUCER_FLAGS (PAGE_INCOMPLETE | PAGE_GAP_UNKNOWN | PAGE_DAMAGED)

/* An entry of the page table. */
struct page {
    uint64_t sequence;
    uint64_t time_ns;
    uint64_t run;
    uint64_t lost_before;
    uint32_t length;
    uint32_t flags;
    uint8_t user[PAGE_USER_SIZE];
    uint64_t packets[PAGE_PACKETS_MAX / 64];
};

/* What a producer says of a page. */
struct commit {
    uint64_t lost;    /* all pages that the feed has lost before this one */
    uint64_t time_ns; /* 0: when the daemon accepts it */
    uint64_t unused[2];
    uint32_t length;
    uint32_t flags;
    uint8_t user[PAGE_USER_SIZE];
    uint64_t packets[PAGE_PACKETS_MAX / 64];
};

/* Fixed when the feed is made. */
struct feed_shape {
    uint64_t page_size;
    uint64_t ring_size;
    uint64_t ring_pages;  /* the pages that it keeps, which fit in ring_size */
    uint64_t table_pages; /* at least ring_pages + slots, so an entry outlives its page */
    uint64_t slots;       /* 0: the producer writes into the ring */
    uint64_t slot_stride;
    uint64_t slot_offset; /* of the payload within a slot */
    uint64_t slots_size;
    uint64_t slots_on_gpu;
    uint64_t relay_pages; /* host pages between GPU slots and the ring */
};

#define RUN_OPEN UINT64_MAX

/* Run n has entry n % RUNS_MAX, and keeps it while first_run <= n. */
struct run {
    uint64_t first; /* position */
    uint64_t first_sequence;
    uint64_t start_time_ns;
    uint64_t token; /* of the request that started it, which is then safe to repeat */
    word_t end;     /* position, or RUN_OPEN; stored after the two below */
    uint64_t end_sequence;
    uint64_t aborted;
    uint64_t header_size;
    char header[HEADER_MAX]; /* key, NUL, value, NUL, ... */
};

/* In a header, the value after a key, or the key after a value. */
static inline const char *header_next(const char *string) {
    return string + strlen(string) + 1;
}

/* How far a reader has come: all before this is released. */
struct progress {
    word_t position;
    word_t run;
    word_t sequence; /* of the page that it expects next */
    word_t lost;     /* pages that were overwritten before it was done with them */
};

/* Identifies a producer or reader that a client has open. Both are 0 if there is none. */
struct owner {
    uint64_t client;
    uint64_t handle;
};

/* A reader's place. */
struct place {
    word_t used; /* stored last */
    uint64_t monitor;
    struct owner owner;
    struct progress progress;
    char name[NAME_SIZE]; /* empty for an unnamed reader */
};

struct feed_state {
    uint64_t layout;
    char name[NAME_SIZE];
    struct feed_shape shape;

    alignas(CACHE_LINE) word_t published;
    word_t relayed; /* these have left their slots, though they may not be published yet */
    alignas(CACHE_LINE) word_t claimed;
    alignas(CACHE_LINE) word_t accepted;

    alignas(CACHE_LINE) word_t mover_asleep; /* the producer rings after a commit */
    word_t ring_held;                        /* readers ring too, after a release */
    word_t overwrite;                        /* the present when-full mode */
    word_t removed;
    word_t producer_refused; /* the producer broke the slot protocol, and was cut off */
    word_t first_run;
    word_t next_run;
    word_t crowded; /* it has too many readers for them to spin */

    /* Clients have no use for the rest. */
    alignas(CACHE_LINE) struct owner producer;
    uint64_t from_config; /* or else from a request */
    uint64_t route;
    uint64_t gap_unknown; /* 1 + the position of the page that follows a restart's gap */
    struct progress unread;
    word_t bytes_accepted;
    word_t unknown_gaps;
    word_t runs_aborted;
    word_t former_readers_lost; /* pages, over all places that are gone */
    word_t counters[SOURCE_COUNTERS_MAX];
    word_t source_words[8]; /* what the feed's own source needs after a restart */
    char settings[8 * KIB]; /* the feed's config, as JSON */
    struct place places[READERS_MAX];
    struct run runs[RUNS_MAX];
};

/* A sleeper's request to be rung, once for each new `serial`. */
struct alarm {
    word_t position;
    word_t run;    /* a reader also wakes when this run is over */
    word_t serial; /* stored last */
};

struct producer_page {
    alignas(CACHE_LINE) word_t committed; /* stored after the commits below it */
    word_t wanted;                        /* with no slots: the claim that it asks for */
    alignas(CACHE_LINE) struct alarm alarm;
    alignas(CACHE_LINE) word_t lost;      /* all pages that the feed has lost */
    word_t counters[SOURCE_COUNTERS_MAX]; /* they go on from the feed's */
    alignas(2 * CACHE_LINE) struct commit commits[];
};

struct reader_page {
    alignas(CACHE_LINE) struct progress progress;
    word_t removed; /* the one word that the daemon writes: an operator removed the reader */
    alignas(CACHE_LINE) struct alarm alarm;
};

/* The descriptors that come with a producer or a reader, in order. */
enum feed_descriptor {
    FEED_FD_STATE,
    FEED_FD_TABLE,
    FEED_FD_DATA, /* the slots for a producer that has some, else the ring */
    FEED_FD_PAGE,
    FEED_FD_BELL,
    FEED_FD_COUNT,
};

/* A change to any of these needs a new FEED_LAYOUT. */
static_assert(sizeof(struct page) == 128 && sizeof(struct commit) == 128, "layout");
static_assert(sizeof(struct place) == 128 && sizeof(struct run) == 64 + HEADER_MAX, "layout");
static_assert(offsetof(struct feed_state, published) == 192, "layout");
static_assert(offsetof(struct feed_state, places) == 9064, "layout");
static_assert(offsetof(struct producer_page, commits) == 512, "layout");
static_assert(SOURCE_COUNTER_COUNT <= SOURCE_COUNTERS_MAX, "layout");

static inline uint64_t ring_offset(const struct feed_shape *shape, uint64_t position) {
    return (uint64_t)((unsigned __int128)position * shape->page_size % shape->ring_size);
}

/* Where the payload of a position's slot starts. */
static inline uint64_t slot_payload(const struct feed_shape *shape, uint64_t position) {
    return position % shape->slots * shape->slot_stride + shape->slot_offset;
}

/* The most pages in a window or a reservation: with half each, both sides can always go on. */
static inline uint64_t window_pages_max(const struct feed_shape *shape) {
    return shape->ring_pages / 2;
}

/* The number of entries in producer_page.commits. */
static inline uint64_t commits_count(const struct feed_shape *shape) {
    return shape->slots ? shape->slots : shape->ring_pages;
}

static inline size_t producer_page_size(const struct feed_shape *shape) {
    return sizeof(struct producer_page) + commits_count(shape) * sizeof(struct commit);
}

/* Pages before this one have been overwritten, or are about to be. */
static inline uint64_t feed_oldest(const struct feed_state *state) {
    return excess(word_load(&state->claimed), state->shape.ring_pages);
}

/* Pages before this one have left their slots. */
static inline uint64_t feed_freed(const struct feed_state *state) {
    uint64_t published = word_load(&state->published);
    uint64_t relayed = word_load(&state->relayed);
    return MAX(published, relayed);
}

/* The producer may fill the pages before this one. */
static inline uint64_t feed_writable(const struct feed_state *state) {
    return state->shape.slots ? feed_freed(state) + state->shape.slots : word_load(&state->claimed);
}

static inline const struct run *feed_run(const struct feed_state *state, uint64_t number) {
    return &state->runs[number % RUNS_MAX];
}

/* The first run from `number` on that has pages at or after `position`, or may get some. */
static inline uint64_t feed_run_at(const struct feed_state *state, uint64_t number,
                                   uint64_t position) {
    uint64_t next = word_load(&state->next_run);
    while (number < next && word_load(&feed_run(state, number)->end) <= position)
        number++;
    return number;
}

static inline uint64_t pages_lost(const word_t *counters) {
    return word_load(&counters[COUNTER_PAGES_LOST_OVERRUN]) +
           word_load(&counters[COUNTER_PAGES_LOST_RING_FULL]) +
           word_load(&counters[COUNTER_PAGES_LOST_SOURCE]);
}

/* The position goes last but for the run, so that a reader killed here repeats and never skips. */
static inline void progress_store(struct progress *progress, uint64_t position, uint64_t run,
                                  uint64_t sequence, uint64_t lost) {
    word_store(&progress->lost, lost);
    word_store(&progress->sequence, sequence);
    word_store(&progress->position, position);
    word_store(&progress->run, run);
}

static inline void progress_copy(struct progress *to, const struct progress *from) {
    progress_store(to, word_load(&from->position), word_load(&from->run),
                   word_load(&from->sequence), word_load(&from->lost));
}

enum seek_from {
    SEEK_SEQUENCE,
    SEEK_TIME,
    SEEK_OLDEST,
    SEEK_NEWEST,
};
static const char *const seek_names[] = {"sequence", "time", "oldest", "newest", NULL};
