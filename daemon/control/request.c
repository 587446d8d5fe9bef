#include "daemon/control/request.h"

#include <string.h>

#include "daemon/control/replies.h"

#define COMMON_FIELDS "op id version incarnation client tag"
/* What a waiting request is charged beside its text, for the memory that describes it. */
#define REQUEST_OVERHEAD (4 * KIB)

char *request_refusal(int code) {
    AUTO_JSON json_t *answer =
        json_pack("{s:o, s:s}", "error", json_text(error_message()), "code", error_code_name(code));
    return json_dumps(answer, JSON_COMPACT);
}

static void request_free(struct request *request) {
    quota_refund(&request->charge);
    json_decref(request->body);
    json_decref(request->reply);
    free(request);
}

static char *dump_reply(const struct request *request) {
    return request->data ? bulk_dump(request->reply, request->data, request->data_size)
                         : json_dumps(request->reply, JSON_COMPACT);
}

void request_finish(struct request *request, int result) {
    AUTO_FREE char *answer = result < 0 ? request_refusal(result) : dump_reply(request);

    if (request->remembered)
        reply_complete(request->server->replies, request->remembered, answer);
    control_answer(&request->path, answer);
    request_free(request);
}

int request_client(const struct request *request, enum presence presence, struct client **out) {
    uint64_t id = 0;

    TRY(field_number(request->body, "client", OPTIONAL, &id));
    *out = id ? client_find(request->server, id) : NULL;
    if (!id && presence == OPTIONAL)
        return 0;
    if (!id)
        return fail(-EINVAL, "this request is for libgpustage, as it needs the descriptor socket");
    if (!*out || (*out)->peer.pid != request->peer.pid || (*out)->peer.uid != request->peer.uid)
        return fail(-ECONNRESET, "gpustaged no longer knows this client: connect again");
    return 0;
}

int request_send_descriptors(const struct request *request, const struct descriptors *fds) {
    struct note note = {.version = PROTOCOL_VERSION};
    struct client *client;

    TRY(request_client(request, REQUIRED, &client));
    TRY(field_number(request->body, "tag", REQUIRED, &note.tag));
    return note_send(client->socket, &note, fds);
}

static bool has_word(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words; *at; at += strspn(at, " ")) {
        size_t found = strcspn(at, " ");
        if (found == length && strncmp(at, word, length) == 0)
            return true;
        at += found;
    }
    return false;
}

static int check_fields(const struct request *request, const struct operation *operation) {
    const char *key;
    const json_t *value;

    json_object_foreach(request->body, key, value)
        if (!has_word(COMMON_FIELDS, key) && !has_word(operation->fields, key))
            return fail(-EINVAL, "%s has no field \"%.64s\"; it takes: %s", operation->name, key,
                        *operation->fields ? operation->fields : "none");
    return 0;
}

static int check_envelope(const struct request *request) {
    uint64_t ours = word_load(&request->server->board->incarnation);
    uint64_t incarnation = ours;
    uint64_t version = PROTOCOL_VERSION;

    TRY(field_number(request->body, "version", OPTIONAL, &version));
    TRY(field_number(request->body, "incarnation", OPTIONAL, &incarnation));
    if (version != PROTOCOL_VERSION)
        return fail(-EPROTONOSUPPORT, "gpustaged speaks version %d of the protocol, not %llu",
                    PROTOCOL_VERSION, (unsigned long long)version);
    if (incarnation != ours)
        return fail(-ESTALE, "gpustaged has restarted since this request was made");
    return 0;
}

static int dispatch(struct request *request) {
    const char *name = NULL;

    TRY(field_string(request->body, "op", REQUIRED, &name));
    for (const struct part *const *part = parts; *part; part++)
        for (const struct operation *operation = (*part)->operations; operation->name;
             operation++) {
            if (strcmp(operation->name, name) != 0)
                continue;
            if (operation->flags & OPERATION_ADMINISTRATIVE && !is_administrator(&request->peer))
                return fail(-EPERM, "%s is only for root and the daemon's user", name);
            TRY(check_fields(request, operation));
            return operation->handle(request);
        }
    return fail(-EOPNOTSUPP, "there is no op \"%.64s\"", name);
}

static int parse(struct request *request, const char *text, size_t size) {
    json_error_t error;

    /* A C client may send its string's terminator. */
    if (size && text[size - 1] == '\0')
        size--;
    request->body = bulk_load(text, size, &request->bulk, &error);
    if (!request->body)
        return fail(-EINVAL, "the request is not valid JSON: %s, at byte %d", error.text,
                    error.position);
    if (!json_is_object(request->body))
        return fail(-EINVAL, "the request must be a JSON object");
    return check_envelope(request);
}

/* Returns REQUEST_DEFERRED if the request is no longer the caller's to answer. */
static int serve(struct request *request, const char *text, size_t size) {
    TRY(quota_charge(&request->charge, request->peer.uid, QUOTA_QUEUED, size + REQUEST_OVERHEAD));
    TRY(parse(request, text, size));
    request->reply = json_object();
    if (!request->reply)
        return fail_memory();
    if (json_object_get(request->body, "id")) {
        uint64_t hash;
        TRY(bulk_hash(&request->bulk, &hash));
        TRY(replies_claim(request->server->replies, request->peer.uid, request->body, hash,
                          &request->path, &request->remembered));
        if (!request->remembered) {
            request_free(request);
            return REQUEST_DEFERRED;
        }
    }
    return dispatch(request);
}

void request_serve(struct server *server, struct return_path *path, const struct ucred *peer,
                   const char *text, size_t size) {
    struct request *request = malloc(sizeof *request);
    if (!request) {
        AUTO_FREE char *answer = request_refusal(fail_memory());
        control_answer(path, answer);
        return;
    }
    *request = (struct request){.server = server, .peer = *peer, .path = *path};

    int r = serve(request, text, size);
    if (r != REQUEST_DEFERRED)
        request_finish(request, r);
}
