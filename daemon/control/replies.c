#include "daemon/control/replies.h"

#include <search.h>
#include <string.h>
#include <xxhash.h>

#define ID_SIZE_MAX 128
#define IDS_MAX 65536
/* Past this the oldest answers are forgotten, but their ids are not. */
#define ANSWERS_SIZE_MAX (16 * MIB)

static const char forgotten[] =
    "{\"error\":\"a request with this id has run already, and its answer is no longer kept\","
    "\"code\":\"EALREADY\"}";

struct reply {
    TAILQ_ENTRY(reply) link; /* once complete, oldest first */
    XXH128_hash_t id;        /* of the user and the id */
    XXH64_hash_t contents;
    bool complete;
    char *answer;
    struct return_path repeat; /* the latest repeat that waits for the answer */
};

struct replies {
    void *tree;
    TAILQ_HEAD(, reply) completed;
    struct reply *oldest_answer;
    size_t count, answers_size;
};

int replies_create(struct replies **replies) {
    *replies = calloc(1, sizeof **replies);
    if (!*replies)
        return fail_memory();
    TAILQ_INIT(&(*replies)->completed);
    return 0;
}

static void reply_free(void *reply) {
    free(((struct reply *)reply)->answer);
    free(reply);
}

void replies_free(struct replies *replies) {
    if (replies)
        tdestroy(replies->tree, reply_free);
    free(replies);
}

static int compare(const void *a, const void *b) {
    return XXH128_cmp(&((const struct reply *)a)->id, &((const struct reply *)b)->id);
}

static int identify(uid_t uid, const json_t *request, uint64_t bulk_hash, struct reply *reply) {
    const json_t *id = json_object_get(request, "id");
    char text[ID_SIZE_MAX + 2];

    size_t size = json_dumpb(id, text, sizeof text, JSON_ENCODE_ANY);
    if ((!json_is_string(id) && !json_is_integer(id)) || size > sizeof text)
        return fail(-EINVAL,
                    "the field \"id\" must be a whole number or a string of up to %d bytes",
                    ID_SIZE_MAX);
    AUTO_FREE char *contents = json_dumps(request, JSON_COMPACT | JSON_SORT_KEYS);
    if (!contents || !size)
        return fail_memory();
    reply->id = XXH3_128bits_withSeed(text, size, uid);
    reply->contents = XXH3_64bits_withSeed(contents, strlen(contents), bulk_hash);
    return 0;
}

static void answer_again(struct reply *first, struct return_path *path) {
    if (first->complete) {
        control_answer(path, first->answer ? first->answer : forgotten);
        return;
    }
    if (first->repeat.connection)
        control_answer(&first->repeat,
                       "{\"error\":\"a later request with this id waits for the answer\","
                       "\"code\":\"EALREADY\"}");
    first->repeat = *path;
}

int replies_claim(struct replies *replies, uid_t uid, const json_t *request, uint64_t bulk_hash,
                  struct return_path *path, struct reply **out) {
    AUTO_FREE struct reply *reply = calloc(1, sizeof *reply);
    if (!reply)
        return fail_memory();
    TRY(identify(uid, request, bulk_hash, reply));

    struct reply **found = tsearch(reply, &replies->tree, compare);
    if (!found)
        return fail_memory();
    if ((*found)->contents != reply->contents)
        return fail(-EEXIST, "this id was used for another request: give each its own");
    *out = *found == reply ? TAKE(reply) : NULL;
    if (!*out)
        answer_again(*found, path);
    return 0;
}

static void forget_oldest_answer(struct replies *replies) {
    struct reply *reply = replies->oldest_answer;

    replies->oldest_answer = TAILQ_NEXT(reply, link);
    replies->answers_size -= reply->answer ? strlen(reply->answer) : 0;
    free(TAKE(reply->answer));
}

void reply_complete(struct replies *replies, struct reply *reply, const char *answer) {
    if (reply->repeat.connection)
        control_answer(&reply->repeat, answer);
    reply->complete = true;
    reply->answer = answer ? strdup(answer) : NULL;
    replies->answers_size += reply->answer ? strlen(reply->answer) : 0;
    TAILQ_INSERT_TAIL(&replies->completed, reply, link);
    if (!replies->oldest_answer)
        replies->oldest_answer = reply;

    while (replies->oldest_answer && replies->answers_size > ANSWERS_SIZE_MAX)
        forget_oldest_answer(replies);
    if (++replies->count > IDS_MAX) {
        struct reply *oldest = TAILQ_FIRST(&replies->completed);
        if (oldest == replies->oldest_answer)
            forget_oldest_answer(replies);
        TAILQ_REMOVE(&replies->completed, oldest, link);
        tdelete(oldest, &replies->tree, compare);
        reply_free(oldest);
        replies->count--;
    }
}
