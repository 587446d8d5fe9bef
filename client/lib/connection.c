#include "client/lib/connection.h"

#include <glob.h>
#include <nng/protocol/reqrep0/req.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "client/lib/transfer/queue.h"
#include "client/lib/transfer/stream.h"
#include "proto/bell.h"

/* A daemon that pins its buffers may take a while to answer, but one that is stopped never will. */
#define GREETING_TIMEOUT (60 * SECOND)
/*
 * While the daemon is down, nng's pauses between tries grow up to this. In libnng 1.5 each try
 * spins two threads for a millisecond, so only a connection that has a request dials often.
 */
#define RECONNECT_MAX_MS 60000

static bool forked;

static void on_fork_in_child(void) {
    forked = true;
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, on_fork_in_child);
}

int check_process(void) {
    if (forked)
        return fail(-ECHILD, "gpustage cannot be used in a child forked after its parent "
                             "connected: start the process with exec or spawn");
    return 0;
}

const char *gpustage_error(void) {
    return error_message();
}

const char *gpustage_version(void) {
    return GPUSTAGE_VERSION;
}

/* Returns the connected descriptor socket. */
static int dial(const char *directory) {
    struct sockaddr_un address;

    TRY(socket_address(directory, DESCRIPTOR_SOCKET, &address));
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return take_fd(&fd);
    if (errno == ENOENT || errno == ECONNREFUSED || errno == ENOTDIR)
        return fail(-ECONNREFUSED, "no gpustaged runs in %s", directory);
    if (errno == EACCES)
        return fail(-EACCES,
                    "this user may not connect to gpustaged in %s: join the daemon's group",
                    directory);
    return fail_errno("cannot connect to gpustaged in %s", directory);
}

static int find_service(char *directory, size_t size) {
    glob_t found = {0};
    int r = 0;

    *directory = '\0';
    glob("{" DEFAULT_RUNTIME_DIR "," DEFAULT_RUNTIME_DIR "-*}", GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && r == 0; i++) {
        AUTO_CLOSE int fd = dial(found.gl_pathv[i]);
        if (fd == -ECONNREFUSED)
            continue;
        if (*directory)
            r = fail(-EINVAL, "gpustaged runs in both %s and %s: choose by GPUSTAGE_RUNTIME_DIR",
                     directory, found.gl_pathv[i]);
        snprintf(directory, size, "%s", found.gl_pathv[i]);
    }
    globfree(&found);
    if (!*directory)
        return fail(-ECONNREFUSED, "no gpustaged runs as a service: start one, or name a private "
                                   "daemon's directory in GPUSTAGE_RUNTIME_DIR");
    return r;
}

static int greet(gpustage *connection, uint64_t deadline) {
    struct descriptors descriptors;
    struct note note;

    int r = bell_wait(connection->socket, deadline);
    if (r == -ETIMEDOUT)
        return fail(r, "gpustaged does not answer");
    TRY(r);
    TRY(note_receive(connection->socket, &note, &descriptors));
    AUTO_CLOSE int board = descriptors.count ? descriptors.fds[--descriptors.count] : -1;
    descriptors_close(&descriptors);
    if (note.version != PROTOCOL_VERSION)
        return fail(-EPROTONOSUPPORT, "gpustaged speaks version %u of the protocol, not %d",
                    note.version, PROTOCOL_VERSION);
    if (note.refusal < 0)
        return fail(note.refusal, "gpustaged refused the connection: %s", note.text);
    if (board < 0)
        return fail(-EMFILE, "this process has run out of descriptors");

    connection->id = note.client;
    TRY(memory_import(NULL, MEMORY_READ_ONLY, take_fd(&board),
                      memory_round(NULL, 0, sizeof(struct board)), &connection->board_memory));
    connection->board = (struct board *)connection->board_memory->base;
    return 0;
}

static void on_pipe(nng_pipe pipe, nng_pipe_ev event, void *context) {
    gpustage *connection = context;

    word_add(&connection->pipes, event == NNG_PIPE_EV_ADD_PRE ? 1 : -1);
    word_fence();
    /* Its dialer is about to be closed, and a request sent on it would be sent a second time. */
    if (event == NNG_PIPE_EV_ADD_PRE && word_load(&connection->redialing))
        nng_pipe_close(pipe);
}

static int dial_control(gpustage *connection) {
    word_store(&connection->dialed_at, now_ns());
    return nng_dial(connection->control, connection->url, &connection->dialer, NNG_FLAG_NONBLOCK);
}

void connection_redial(gpustage *connection) {
    if (word_load(&connection->pipes))
        return;
    LOCKED(&connection->lock);
    if (now_ns() - word_load(&connection->dialed_at) < REDIAL_TIME)
        return;
    word_store(&connection->redialing, true);
    word_fence();
    bool needed = !word_load(&connection->pipes);
    if (needed)
        nng_dialer_close(connection->dialer);
    word_store(&connection->redialing, false);
    if (needed)
        dial_control(connection);
}

static int open_control(gpustage *connection, const char *directory) {
    /* nng dials again after a restart, by when the working directory may have changed. */
    AUTO_FREE char *absolute = realpath(directory, NULL);
    struct sockaddr_un address;
    char *url = connection->url;

    if (!absolute || socket_address(absolute, CONTROL_SOCKET, &address) < 0)
        TRY(socket_address(directory, CONTROL_SOCKET, &address));
    snprintf(url, sizeof connection->url, "ipc://%s", address.sun_path);

    /* nng still resends when it reconnects, and the incarnation makes that harmless. */
    int code = nng_req0_open(&connection->control);
    if (!code)
        code = nng_socket_set_ms(connection->control, NNG_OPT_REQ_RESENDTIME, INT32_MAX);
    if (!code)
        code = nng_socket_set_ms(connection->control, NNG_OPT_RECONNMINT, 20);
    if (!code)
        code = nng_socket_set_ms(connection->control, NNG_OPT_RECONNMAXT, RECONNECT_MAX_MS);
    if (!code)
        code = nng_socket_set_size(connection->control, NNG_OPT_RECVMAXSZ, 0);
    if (!code)
        code = nng_pipe_notify(connection->control, NNG_PIPE_EV_ADD_PRE, on_pipe, connection);
    if (!code)
        code = nng_pipe_notify(connection->control, NNG_PIPE_EV_REM_POST, on_pipe, connection);
    if (!code)
        code = dial_control(connection);
    return code ? fail(-EIO, "cannot open %s: %s", url, nng_strerror(code)) : 0;
}

DEFINE_AUTO(gpustage, gpustage_disconnect)

int connection_open(const char *directory, uint64_t deadline, gpustage **out) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char found[256];

    *out = NULL;
    TRY(check_process());
    if (!directory || !*directory)
        directory = getenv("GPUSTAGE_RUNTIME_DIR");
    if (!directory || !*directory) {
        TRY(find_service(found, sizeof found));
        directory = found;
    }

    AUTO(gpustage_disconnect) gpustage *connection = calloc(1, sizeof *connection);
    if (!connection)
        return fail_memory();
    word_store(&connection->references, 1);
    pthread_mutex_init(&connection->lock, NULL);
    pthread_mutex_init(&connection->device_lock, NULL);
    pthread_mutex_init(&connection->transfer_lock, NULL);
    connection->socket = dial(directory);
    TRY(connection->socket);
    pthread_once(&once, watch_forks);
    TRY(greet(connection, deadline));
    TRY(open_control(connection, directory));
    *out = TAKE(connection);
    return 0;
}

int gpustage_connect(const char *directory, gpustage **out) {
    return connection_open(directory, now_ns() + GREETING_TIMEOUT, out);
}

gpustage *connection_keep(gpustage *connection) {
    word_add(&connection->references, 1);
    return connection;
}

void gpustage_disconnect(gpustage *connection) {
    if (!connection || forked || word_add(&connection->references, -1) > 0)
        return;
    if (nng_socket_id(connection->control) > 0)
        nng_close(connection->control);
    /* A forked child may have a copy of the socket, which closing alone would leave open. */
    shutdown(connection->socket, SHUT_RDWR);
    close_fd(&connection->socket);
    on_stream_free(connection->on_stream);
    queue_free(connection->queue);
    stream_free(connection->device, connection->stream);
    device_close(connection->device);
    memory_free(connection->board_memory);
    pthread_mutex_destroy(&connection->lock);
    pthread_mutex_destroy(&connection->device_lock);
    pthread_mutex_destroy(&connection->transfer_lock);
    free(connection);
}

bool connection_lost(const gpustage *connection) {
    return poll(&(struct pollfd){connection->socket, POLLRDHUP, 0}, 1, 0) > 0;
}

const char *gpustage_gpu_id(const gpustage *connection) {
    return connection->board->gpu;
}

int connection_device(gpustage *connection, struct device **device) {
    LOCKED(&connection->device_lock);
    if (!connection->device) {
        TRY(device_open(gpustage_gpu_id(connection), &connection->device));
        connection->device->feeds_flowing = &connection->board->feeds_flowing;
    }
    if (!connection->stream)
        TRY(stream_create(connection->device, &connection->stream));
    *device = connection->device;
    return 0;
}

int gpustage_gpu_index(gpustage *connection) {
    struct device *device;

    TRY(check_process());
    TRY(connection_device(connection, &device));
    return device->is_host ? fail(-ENODEV, "gpustaged runs on the host back end, with no GPU")
                           : device->index;
}

int gpustage_memcpy(gpustage *connection, void *to, const void *from, size_t size) {
    struct device *device;

    TRY(check_process());
    TRY(connection_device(connection, &device));
    TRY(stream_copy(device, connection->stream, to, from, size));
    return stream_wait(device, connection->stream);
}
