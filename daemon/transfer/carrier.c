#include "daemon/transfer/carrier.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "daemon/cpus.h"
#include "proto/bell.h"
#include "proto/thread.h"

/* Waking from sleep takes several times as long as a small transfer. */
#define LINGER (10 * MILLISECOND)

TAILQ_HEAD(lanes, lane);

struct carrier {
    struct server *server;
    pthread_t thread;
    bool started;
    int epoll, nudge;
    word_t stopping;
    struct lanes lanes; /* the thread's own */

    pthread_mutex_t lock;
    struct lanes arrivals;
    word_t arrived; /* spares the thread the lock */
};

static void take_arrivals(struct carrier *carrier) {
    LOCKED(&carrier->lock);
    TAILQ_CONCAT(&carrier->lanes, &carrier->arrivals, link);
    word_store(&carrier->arrived, false);
}

static void unwatch(const struct lane *lane) {
    if (lane->bell >= 0)
        epoll_ctl(lane->carrier->epoll, EPOLL_CTL_DEL, lane->bell, NULL);
}

/* Returns whether any lane had work. */
static bool run_round(struct carrier *carrier) {
    bool busy = false;

    if (word_load(&carrier->arrived))
        take_arrivals(carrier);
    for (struct lane *lane = TAILQ_FIRST(&carrier->lanes), *next; lane; lane = next) {
        next = TAILQ_NEXT(lane, link);
        enum turn turn = lane->turn(lane, word_load(&lane->cancelled));
        busy |= turn == TURN_BUSY;
        if (turn == TURN_OVER) {
            TAILQ_REMOVE(&carrier->lanes, lane, link);
            unwatch(lane);
            event_active(lane->ended, 0, 0);
        }
    }
    return busy;
}

static void set_dozing(struct carrier *carrier, bool asleep) {
    struct lane *lane;

    TAILQ_FOREACH(lane, &carrier->lanes, link)
        if (lane->doze)
            lane->doze(lane, asleep);
    word_fence();
}

static void await_bells(struct carrier *carrier) {
    struct epoll_event events[64];

    int count = epoll_wait(carrier->epoll, events, COUNT_OF(events), -1);
    for (int i = 0; i < count; i++) {
        const struct lane *lane = events[i].data.ptr;
        if (!lane)
            eventfd_read(carrier->nudge, &(eventfd_t){0});
        else if (bell_clear(lane->bell) < 0)
            unwatch(lane); /* a closed bell would ring for ever */
    }
}

/*
 * A lane that arrives during the last look has not been shown that we sleep, but its nudge is
 * still there to wake us.
 */
static void sleep_until_rung(struct carrier *carrier) {
    set_dozing(carrier, true);
    if (!run_round(carrier))
        await_bells(carrier);
    set_dozing(carrier, false);
}

static void *carrier_run(void *argument) {
    struct carrier *carrier = argument;
    uint64_t busy_at = 0;
    uint64_t since = 0; /* the start of the present spell of work, or of none */
    bool was_busy = false;

    while (!word_load(&carrier->stopping)) {
        bool busy = run_round(carrier);
        uint64_t now = now_ns();
        if (busy != was_busy)
            since = now;
        was_busy = busy;
        if (busy)
            busy_at = now;
        if (now - busy_at < LINGER) {
            spin_turn(now - since);
        } else {
            sleep_until_rung(carrier);
            busy_at = since = now_ns();
        }
    }
    return NULL;
}

static int watch(struct carrier *carrier, int fd, struct lane *lane) {
    struct epoll_event wanted = {.events = EPOLLIN, .data.ptr = lane};
    if (epoll_ctl(carrier->epoll, EPOLL_CTL_ADD, fd, &wanted) < 0)
        return fail_errno("cannot watch a descriptor");
    return 0;
}

int carrier_create(struct server *server, struct carrier **out) {
    struct carrier *carrier = *out = calloc(1, sizeof *carrier);
    if (!carrier)
        return fail_memory();
    carrier->server = server;
    TAILQ_INIT(&carrier->lanes);
    TAILQ_INIT(&carrier->arrivals);
    pthread_mutex_init(&carrier->lock, NULL);

    carrier->epoll = epoll_create1(EPOLL_CLOEXEC);
    carrier->nudge = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (carrier->epoll < 0 || carrier->nudge < 0)
        return fail_errno("cannot create the descriptors of the transfer thread");
    TRY(watch(carrier, carrier->nudge, NULL));
    TRY(thread_start(&carrier->thread, "transfers", carrier_run, carrier));
    carrier->started = true;
    return cpus_pin(carrier->thread, NULL, server->device);
}

void carrier_free(struct carrier *carrier) {
    if (!carrier)
        return;
    if (carrier->started) {
        word_store(&carrier->stopping, true);
        eventfd_write(carrier->nudge, 1);
        pthread_join(carrier->thread, NULL);
    }
    close_fd(&carrier->epoll);
    close_fd(&carrier->nudge);
    pthread_mutex_destroy(&carrier->lock);
    free(carrier);
}

static void on_ended(int fd, short what, void *context) {
    struct lane *lane = context;

    if (word_load(&lane->cancelled))
        lane->carrier->server->jobs--;
    event_free(lane->ended);
    lane->over(lane);
}

int lane_open(struct carrier *carrier, struct lane *lane) {
    lane->ended = event_new(carrier->server->loop, -1, 0, on_ended, lane);
    if (!lane->ended)
        return fail_memory();

    /* Under the lock, so that the thread sees a whole lane when the bell rings at once. */
    LOCKED(&carrier->lock);
    lane->carrier = carrier;
    int r = lane->bell < 0 ? 0 : watch(carrier, lane->bell, lane);
    if (r < 0) {
        event_free(lane->ended);
        lane->carrier = NULL;
        return r;
    }
    TAILQ_INSERT_TAIL(&carrier->arrivals, lane, link);
    word_store(&carrier->arrived, true);
    eventfd_write(carrier->nudge, 1);
    return 0;
}

void lane_cancel(struct lane *lane) {
    if (word_load(&lane->cancelled))
        return;
    lane->carrier->server->jobs++;
    word_store(&lane->cancelled, true);
    eventfd_write(lane->carrier->nudge, 1);
}
