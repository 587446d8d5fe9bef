#include "daemon/feed/attachment.h"

#include <inttypes.h>

#include "daemon/feed/duty.h"
#include "daemon/feed/feeds.h"
#include "daemon/feed/intake.h"
#include "daemon/feed/places.h"
#include "daemon/service/store.h"
#include "daemon/sources/source.h"
#include "proto/bell.h"
#include "proto/thread.h"

#define STORE_NAME(kind, owner) kind "/%" PRIx64 ".%" PRIx64, (owner).client, (owner).handle

static size_t page_size(const struct feed *feed, bool producer) {
    return memory_round(NULL, 0,
                        producer ? producer_page_size(&feed->shape) : sizeof(struct reader_page));
}

static void on_release(struct holding *holding, enum parting parting) {
    attachment_end(CONTAINER_OF(holding, struct attachment, holding), parting);
}

static struct attachment *attachment_new(struct feed *feed, struct client *client,
                                         struct owner owner) {
    struct attachment *attachment = malloc(sizeof *attachment);
    if (!attachment)
        return NULL;
    *attachment = (struct attachment){.feed = feed, .owner = owner, .bell = -1};
    if (client)
        client_hold(client, &attachment->holding, on_release);
    return attachment;
}

static int equip(struct attachment *attachment, bool producer, int *their_bell) {
    const struct client *client = attachment->holding.client;

    if (client)
        TRY(quota_charge(&attachment->charge, client->peer.uid, QUOTA_CONNECTIONS, 1));
    TRY(memory_create(NULL, MEMORY_SPARSE, page_size(attachment->feed, producer),
                      &attachment->page));
    TRY(bell_create(&attachment->bell, their_bell));
    if (!client)
        return 0;
    TRY(store_keep(attachment->page->fd, STORE_NAME("page", attachment->owner)));
    return store_keep(attachment->bell, STORE_NAME("bell", attachment->owner));
}

int attachment_create(struct feed *feed, struct client *client, uint64_t handle, bool producer,
                      struct attachment **out, int *their_bell) {
    *out = attachment_new(feed, client, (struct owner){client ? client->id : 0, handle});
    return *out ? equip(*out, producer, their_bell) : fail_memory();
}

/* Readers that spin must leave CPUs to the mover and the producer. The caller holds the lock. */
static void count_readers(struct feed *feed, int change) {
    feed->readers_attached += change;
    word_store(&feed->state->crowded, feed->readers_attached > (int)MAX(thread_cpus(0) * 3 / 4, 2));
}

/* The caller holds the lock. From here on the mover looks at the attachment. */
static int enlist(struct attachment *attachment) {
    struct feed *feed = attachment->feed;

    LIST_INSERT_HEAD(&feed->attachments, attachment, link);
    if (attachment->place)
        count_readers(feed, 1);
    duty_wake(feed->duty);
    return duty_watch(feed->duty, attachment->bell);
}

int attachment_produce(struct attachment *attachment, bool can_wait) {
    FEED_LOCKED(attachment->feed);
    TRY(intake_admit(attachment->feed, attachment, can_wait));
    return enlist(attachment);
}

int attachment_read(struct attachment *attachment, const char *name, bool monitor) {
    struct feed *feed = attachment->feed;
    struct reader_page *page = (struct reader_page *)attachment->page->base;

    FEED_LOCKED(feed);
    struct place *place = name ? places_find(feed, name) : NULL;
    if (place && place->owner.client)
        return fail(-EBUSY, "reader %s of feed %s is open in process %d", name, feed_name(feed),
                    attachment_at(feed, place)->holding.client->peer.pid);
    if (place && place->monitor != monitor)
        return fail(-EINVAL, "reader %s of feed %s is %s monitor: remove it, or use another name",
                    name, feed_name(feed), monitor ? "not a" : "a");
    if (!place)
        TRY(places_add(feed, name ? name : "", monitor, &place));

    progress_copy(&page->progress, &place->progress);
    /* The descriptor turns readable with the first page, even before any acquire. */
    word_store(&page->alarm.position, word_load(&place->progress.position) + 1);
    word_store(&page->alarm.run, word_load(&place->progress.run));
    word_store(&page->alarm.serial, 1);
    place->owner = attachment->owner;
    attachment->place = place;
    return enlist(attachment);
}

static void vacate(struct feed *feed, struct place *place) {
    if (*place->name)
        place->owner = (struct owner){0};
    else
        places_remove(feed, place);
}

static void withdraw(struct attachment *attachment, enum parting parting) {
    struct feed *feed = attachment->feed;

    FEED_LOCKED(feed);
    if (attachment == feed->producer) {
        intake_dismiss(feed, parting);
    } else if (attachment->place) {
        places_refresh(feed);
    } else {
        return;
    }
    LIST_REMOVE(attachment, link);
    if (attachment->place)
        count_readers(feed, -1);
    if (attachment->place && parting != PARTING_EXIT)
        vacate(feed, attachment->place);
    duty_unwatch(feed->duty, attachment->bell);
    duty_wake(feed->duty);
}

void attachment_end(struct attachment *attachment, enum parting parting) {
    if (!attachment)
        return;
    withdraw(attachment, parting);
    ringer_forget(attachment->feed->server->feeds->ringer, &attachment->chime);
    if (parting != PARTING_EXIT && attachment->owner.client) {
        shutdown(attachment->bell, SHUT_RDWR);
        store_drop(STORE_NAME("bell", attachment->owner));
        store_drop(STORE_NAME("page", attachment->owner));
    }
    client_let_go(&attachment->holding);
    quota_refund(&attachment->charge);
    memory_free(attachment->page);
    close_fd(&attachment->bell);
    free(attachment);
}

struct attachment *attachment_find(const struct client *client, uint64_t handle) {
    struct holding *holding;

    LIST_FOREACH(holding, &client->holdings, link) {
        struct attachment *attachment = CONTAINER_OF(holding, struct attachment, holding);
        if (holding->release == on_release && attachment->owner.handle == handle)
            return attachment;
    }
    return NULL;
}

struct attachment *attachment_at(const struct feed *feed, const struct place *place) {
    const struct client *client = client_find(feed->server, place->owner.client);
    return client ? attachment_find(client, place->owner.handle) : NULL;
}

/* Returns 1, or 0 if the store no longer has what the attachment needs. */
static int adopt(struct feed *feed, struct owner owner, struct place *place) {
    struct client *client = client_find(feed->server, owner.client);
    AUTO_CLOSE int page = client ? store_take(STORE_NAME("page", owner)) : -1;
    AUTO_CLOSE int bell = client ? store_take(STORE_NAME("bell", owner)) : -1;
    if (page < 0 || bell < 0)
        return 0;

    struct attachment *attachment = attachment_new(feed, client, owner);
    if (!attachment)
        return fail_memory();
    attachment->bell = take_fd(&bell);
    TRY(quota_charge_anyway(&attachment->charge, client->peer.uid, QUOTA_CONNECTIONS, 1));
    TRY(memory_import(NULL, MEMORY_SPARSE, take_fd(&page), page_size(feed, !place),
                      &attachment->page));
    attachment->place = place;
    if (!place)
        feed->producer = attachment;
    TRY(enlist(attachment));
    return 1;
}

int attachments_adopt(struct feed *feed) {
    struct feed_state *state = feed->state;
    struct place *place;

    PLACES_FOREACH(place, feed) {
        int adopted = adopt(feed, place->owner, place);
        TRY(adopted);
        if (!adopted)
            vacate(feed, place);
    }

    int adopted = adopt(feed, state->producer, NULL);
    TRY(adopted);
    if (!adopted && state->producer.client)
        intake_dismiss(feed, PARTING_DIED);
    else if (!adopted && !source_can_wait(&feed->config) && word_load(&state->next_run))
        state->gap_unknown = word_load(&state->accepted) + 1;
    return 0;
}

static struct attachment *first_of_a_client(struct feed *feed) {
    struct attachment *attachment;

    FEED_LOCKED(feed);
    LIST_FOREACH(attachment, &feed->attachments, link)
        if (attachment->holding.client)
            break;
    return attachment;
}

void attachments_end(struct feed *feed, enum parting parting) {
    for (struct attachment *attachment; (attachment = first_of_a_client(feed));)
        attachment_end(attachment, parting);
}

int feed_source_attach(struct feed *feed, bool can_wait, struct slots *slots) {
    struct attachment *attachment = NULL;
    AUTO_CLOSE int bell = -1;

    int r = attachment_create(feed, NULL, 0, true, &attachment, &bell);
    if (r == 0)
        r = attachment_produce(attachment, can_wait);
    if (r < 0) {
        attachment_end(attachment, PARTING_CLOSED);
        return r;
    }
    struct producer_page *page = (struct producer_page *)attachment->page->base;
    *slots = (struct slots){{feed->state, &page->alarm, take_fd(&bell)}, page};
    return 0;
}

void feed_source_detach(struct feed *feed, struct slots *slots, enum parting parting) {
    if (!TAKE(slots->page))
        return;
    attachment_end(feed->producer, parting);
    close_fd(&slots->sleeper.bell);
}

enum parting feed_source_parting(const struct feed *feed) {
    return store_available() && !word_load(&feed->state->removed) ? PARTING_EXIT : PARTING_CLOSED;
}
