/* Control messages: what both ends know of the JSON and the sockets. See docs/protocol.md. */
#pragma once

#include <jansson.h>
#include <sys/un.h>

#include "proto/base.h"

#define PROTOCOL_VERSION 1

/* Further services are in DEFAULT_RUNTIME_DIR-NAME. */
#define DEFAULT_RUNTIME_DIR "/run/gpustage"
#define CONTROL_SOCKET "control"
#define DESCRIPTOR_SOCKET "descriptors"

#define REQUEST_MAX (4 * MIB)
#define DESCRIPTORS_MAX 8

DEFINE_AUTO(json_t, json_decref)
#define AUTO_JSON AUTO(json_decref)

/*
 * Fields of a message. A field of the wrong type fails with its name. One that is absent fails if
 * it is REQUIRED, and otherwise leaves `*value` as it was. Strings live as long as the message.
 */
enum presence {
    OPTIONAL,
    REQUIRED,
};
int field_string(const json_t *message, const char *key, enum presence, const char **value);
int field_number(const json_t *message, const char *key, enum presence, uint64_t *value);
int field_bool(const json_t *message, const char *key, enum presence, bool *value);

/* Sets a field, taking over `value`. Fails if either could not be allocated. */
int field_set(json_t *message, const char *key, json_t *value);
int field_set_number(json_t *message, const char *key, uint64_t value);
/* Adds the fields of `fields`, taking it over. */
int fields_add(json_t *message, json_t *fields);
/* A JSON string of bytes that may be anything, escaped by text_escape(). */
json_t *json_text(const char *text);

/* Errors cross the wire by name, such as "ENOENT". */
const char *error_code_name(int code);
int error_code_from_name(const char *name);

int socket_address(const char *directory, const char *name, struct sockaddr_un *address);

/*
 * What the daemon sends on a client's descriptor socket. A greeting opens the connection, and
 * carries the board. Every later note carries the descriptors for one request.
 */
struct note {
    uint32_t version;
    int32_t refusal; /* in a greeting: a negative errno if the client is turned away */
    uint64_t tag;    /* the request's "tag", or 0 in a greeting */
    uint64_t client; /* in a greeting: the id that its requests must carry */
    char text[232];  /* the reason for a refusal */
};

struct descriptors {
    size_t count;
    int fds[DESCRIPTORS_MAX];
};

/* Neither call blocks. A closed socket gives -ECONNRESET, an empty one -EAGAIN. */
int note_send(int socket, const struct note *, const struct descriptors *);
int note_receive(int socket, struct note *, struct descriptors *);
void descriptors_close(struct descriptors *);
