#include "client/ctl/feed/releaser.h"

#include "proto/thread.h"

#define QUEUE_SIZE 256

struct written {
    struct gpustage_window window;
    uint32_t pages;
};

struct releaser {
    struct reading *reading;
    struct recording *recording;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct written queue[QUEUE_SIZE];
    uint64_t added, released;
    bool closing;
    int failure; /* nothing is released after it */
    char failure_text[ERROR_MAX];
};

static int release_up_to(struct releaser *releaser, uint64_t end) {
    TRY(recording_sync(releaser->recording));
    /* The verdict does not matter now: each window was checked before it was written. */
    for (uint64_t i = releaser->released; i < end; i++) {
        const struct written *written = &releaser->queue[i % QUEUE_SIZE];
        TRY(reading_release(releaser->reading, &written->window, written->pages));
    }
    return 0;
}

static void *run(void *argument) {
    struct releaser *releaser = argument;

    LOCKED(&releaser->lock);
    while (!releaser->failure && (releaser->released < releaser->added || !releaser->closing)) {
        uint64_t end = releaser->added;
        if (releaser->released == end) {
            pthread_cond_wait(&releaser->changed, &releaser->lock);
            continue;
        }
        pthread_mutex_unlock(&releaser->lock);
        int r = release_up_to(releaser, end);
        pthread_mutex_lock(&releaser->lock);
        if (r < 0)
            snprintf(releaser->failure_text, ERROR_MAX, "%s", error_message());
        releaser->failure = r;
        releaser->released = end;
        pthread_cond_broadcast(&releaser->changed);
    }
    return NULL;
}

int releaser_create(struct reading *reading, struct recording *recording, struct releaser **out) {
    AUTO_FREE struct releaser *releaser = malloc(sizeof *releaser);
    if (!releaser)
        return fail_memory();
    *releaser = (struct releaser){.reading = reading,
                                  .recording = recording,
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .changed = PTHREAD_COND_INITIALIZER};
    TRY(thread_start(&releaser->thread, "releaser", run, releaser));
    *out = TAKE(releaser);
    return 0;
}

void releaser_free(struct releaser *releaser) {
    if (!releaser)
        return;
    pthread_mutex_lock(&releaser->lock);
    releaser->closing = true;
    pthread_cond_broadcast(&releaser->changed);
    pthread_mutex_unlock(&releaser->lock);
    pthread_join(releaser->thread, NULL);
    free(releaser);
}

/* Waits, under the lock, until no more than `most` windows are queued. */
static int await_queue(struct releaser *releaser, uint64_t most) {
    while (!releaser->failure && releaser->added - releaser->released > most)
        pthread_cond_wait(&releaser->changed, &releaser->lock);
    return releaser->failure ? fail(releaser->failure, "%s", releaser->failure_text) : 0;
}

int releaser_add(struct releaser *releaser, const struct gpustage_window *window, uint32_t pages) {
    LOCKED(&releaser->lock);
    TRY(await_queue(releaser, QUEUE_SIZE - 1));
    releaser->queue[releaser->added++ % QUEUE_SIZE] = (struct written){*window, pages};
    pthread_cond_broadcast(&releaser->changed);
    return 0;
}

int releaser_check(struct releaser *releaser) {
    LOCKED(&releaser->lock);
    return await_queue(releaser, QUEUE_SIZE);
}

int releaser_settle(struct releaser *releaser) {
    LOCKED(&releaser->lock);
    return await_queue(releaser, 0);
}
