/*
 * Sends the input to the control socket of a whole daemon, which runs on a thread. An input that
 * starts with a NUL goes as it is, to try the framing. Any other goes as the body of a request,
 * with "client": true standing for a real client's id, and its answer must be a JSON object.
 */
#include <endian.h>
#include <signal.h>

#include "daemon/feed/feeds.h"
#include "tests/fuzz/fuzz.h"

#define HEAD_SIZE 21 /* the greeting, a frame and one hop */

static const char config_text[] = "user-host-memory = 8M\nuser-gpu-memory = 8M\nuser-buffers = 16\n"
                                  "[feed f]\npage-size = 4K\nring-size = 64K\nreaders = r\n";
static char directory[] = "/tmp/gpustage-fuzz-XXXXXX";

/* New settings are checked, but no feed is made: it could take any memory, port or device. */
int __wrap_feeds_add(struct server *, const struct settings *, struct request *);
int __wrap_feeds_add(struct server *server, const struct settings *settings, struct request *r) {
    AUTO(feed_free) struct feed *feed = NULL;
    return feed_new(server, settings, &feed);
}

/* The one feed stays for the inputs that follow. */
int __wrap_feeds_remove(struct feed *, struct request *);
int __wrap_feeds_remove(struct feed *feed, struct request *request) {
    return 0;
}

static void *serve(void *config) {
    server_run(&(struct options){.gpu = "host", .runtime_dir = directory}, config);
    REQUIRE(false);
}

static void remove_directory(void) {
    const char *const names[] = {CONTROL_SOCKET, DESCRIPTOR_SOCKET, "lock"};
    struct sockaddr_un address;

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (socket_address(directory, names[i], &address) == 0)
            unlink(address.sun_path);
    rmdir(directory);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    FILE *file = fmemopen((void *)config_text, strlen(config_text), "r");
    struct config *config;
    pthread_t thread;

    signal(SIGPIPE, SIG_IGN);
    unsetenv("NOTIFY_SOCKET");
    REQUIRE(file && config_read(file, "config", &config) == 0 && mkdtemp(directory));
    fclose(file);
    atexit(remove_directory);
    REQUIRE(pthread_create(&thread, NULL, serve, config) == 0);
    return 0;
}

static int dial(const char *name, int type) {
    struct sockaddr_un address;
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);

    REQUIRE(fd >= 0 && socket_address(directory, name, &address) == 0);
    while (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        sleep_ns(MILLISECOND);
    return fd;
}

static void send_request(int fd, const void *body, size_t size) {
    char head[HEAD_SIZE] = "\0SP\0\0\x30\0\0\1........\x80\0\0\1";
    uint64_t wire_size = htobe64(size + 4);

    memcpy(head + 9, &wire_size, sizeof wire_size);
    send(fd, head, sizeof head, 0);
    send(fd, body, size, 0);
}

/* Returns the descriptor socket of the client. */
static int send_as_client(int fd, json_t *request) {
    int client = dial(DESCRIPTOR_SOCKET, SOCK_SEQPACKET);
    struct note note;

    while (recv(client, &note, sizeof note, 0) < 0)
        REQUIRE(errno == EINTR);
    REQUIRE(field_set_number(request, "client", note.client) == 0);
    AUTO_FREE char *text = json_dumps(request, 0);
    send_request(fd, text, strlen(text));
    return client;
}

/* There may be none: a request that waits is given up when we stop sending. */
static void check_answer(const char *bytes, size_t size) {
    uint64_t wire_size;

    memcpy(&wire_size, bytes + 9, sizeof wire_size);
    if (size < HEAD_SIZE || be64toh(wire_size) - 4 != size - HEAD_SIZE)
        return;
    AUTO_JSON json_t *answer = json_loadb(bytes + HEAD_SIZE, size - HEAD_SIZE, 0, NULL);
    REQUIRE(json_is_object(answer));
    const json_t *error = json_object_get(answer, "error");
    REQUIRE(!error || (json_string_length(error) && json_object_get(answer, "code")));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char answer[MIB];
    AUTO_CLOSE int fd = dial(CONTROL_SOCKET, SOCK_STREAM);
    AUTO_CLOSE int client = -1;
    AUTO_JSON json_t *request = json_loadb((const char *)data, size, 0, NULL);
    bool raw = size && !*data;

    if (raw)
        send(fd, data, size, 0);
    else if (json_is_true(json_object_get(request, "client")))
        client = send_as_client(fd, request);
    else
        send_request(fd, data, size);
    shutdown(fd, SHUT_WR);

    ssize_t got = recv(fd, answer, sizeof answer, MSG_WAITALL);
    if (!raw && got > 0)
        check_answer(answer, (size_t)got);
    return 0;
}
