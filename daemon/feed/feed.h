/*
 * A feed inside the daemon: its memory, its duty, and those attached to it.
 *
 * A mover, the loop and a source's thread share it under `lock`. Nobody calls the device
 * or allocates while holding that. Only the loop adds and removes places and clients' attachments,
 * so it may look at those without the lock.
 */
#pragma once

#include "cuda/drain/drain.h"
#include "daemon/control/client.h"
#include "daemon/feed/config.h"
#include "daemon/feed/last_change.h"
#include "daemon/feed/ringer.h"
#include "proto/histogram.h"
#include "proto/slots.h"

/* The daemon's end of a producer or a reader: a page that it writes, and a bell. */
struct attachment {
    LIST_ENTRY(attachment) link;
    struct holding holding; /* has no client if this is the feed's own source */
    struct feed *feed;
    struct owner owner;
    struct place *place; /* NULL for the producer */
    struct memory *page;
    int bell;
    uint64_t rung; /* the serial of the last alarm that was answered */
    struct chime chime;
    struct charge charge;
};

/* What the mover has seen since the daemon started. */
struct feed_statistics {
    word_t pages_by_route[ROUTE_COUNT];
    word_t slots_peak;          /* the most that were full at once */
    struct histogram slot_held; /* how long pages kept their slots while the ring had room */
};

struct feed {
    struct server *server;
    struct feed_config config;
    struct feed_shape shape;
    struct memory *state_memory, *table_memory, *ring, *slots, *relay;
    struct feed_state *state;
    struct page *table;
    struct duty *duty;
    struct post *post; /* among its movers */
    void *source;

    pthread_mutex_t lock;
    word_t lock_wanted;
    LIST_HEAD(, attachment) attachments;
    int readers_attached;
    struct attachment *producer;
    word_t producer_can_wait; /* false if unknown, as after a restart */
    unsigned places_end;      /* no place from here on is used */
    uint64_t lost;            /* the next page's sequence number, less its position */

    /* Where slots can lap, the source judges each page between its copy and its publication. */
    word_t copied;  /* by the mover: the pages before this have been read out of their slots */
    word_t vouched; /* by the source: the mover publishes no further. Otherwise NEVER. */

    struct feed_statistics statistics;

    /* The loop's alone. */
    TAILQ_ENTRY(feed) link;
    bool ready;
    uint64_t sampled_at, sampled_pages;
    double page_rate;
    struct last_change counter_changes[SOURCE_COUNTER_COUNT], gaps_change, aborts_change,
        former_readers_change;
    struct last_change reader_losses[READERS_MAX]; /* by place */
};

static inline const char *feed_name(const struct feed *feed) {
    return feed->config.settings.name;
}

/* The mover takes the lock many times a microsecond, so others announce that they want it. */
static inline pthread_mutex_t *feed_lock(struct feed *feed) {
    word_add(&feed->lock_wanted, 1);
    pthread_mutex_lock(&feed->lock);
    word_add(&feed->lock_wanted, -1);
    return &feed->lock;
}
#define FEED_LOCKED(feed)                                                                          \
    __attribute__((unused)) AUTO(unlock) pthread_mutex_t *const locked = feed_lock(feed)

/* feed.c: its life. Making and freeing are slow. */

/* Checks the settings, and allocates nothing large. */
int feed_new(struct server *, const struct settings *, struct feed **);
/* Makes the memory of a new feed. */
int feed_allocate(struct feed *, bool from_config);
/* Takes a feed over from the store. -EPROTO means that it never can be. */
int feed_adopt(struct server *, const char *name, struct feed **);
int feed_start_source(struct feed *);
void feed_stop_source(struct feed *);
/* Leaves the store as it is. The attachments must be gone. */
void feed_free(struct feed *);
DEFINE_AUTO(struct feed, feed_free)
/* Drops a feed's memory from the store. */
void feed_forget(const char *name);

#define FEED_STORE_PREFIX "feed/"

/* For daemon/sources and the requests. These take the lock themselves. */

/* Becomes the feed's producer, or fails with -EBUSY, or with -EAGAIN while the run table is full.
 */
int feed_source_attach(struct feed *, bool can_wait, struct slots *);
/* Whether the open run ends normally, as aborted, or (PARTING_EXIT) stays for the next daemon. */
void feed_source_detach(struct feed *, struct slots *, enum parting);
/* Accepts its commits now, since until then they would die with the daemon. May fail with -EAGAIN.
 */
int feed_source_settle(struct feed *);
/* How a source should detach when it is stopped. */
enum parting feed_source_parting(const struct feed *);

/*
 * Ends the open run after the pages committed so far, and starts one with `header`, a JSON object
 * or NULL. `token` is 0 for an operator. Fails with -EAGAIN while the run table is full.
 */
int feed_run_start(struct feed *, const json_t *header, uint64_t token);
/* Returns 1 if a run was open, 0 if not, or -EAGAIN if committed pages still wait for theirs. */
int feed_run_stop(struct feed *, bool by_producer, bool aborted);
bool feed_run_is_open(const struct feed *);
