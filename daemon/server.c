#include "daemon/server.h"

#include <event2/thread.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "cuda/drain/drain.h"
#include "cuda/memfd.h"
#include "cuda/transfer/transfer.h"
#include "daemon/control/client.h"
#include "daemon/control/control.h"
#include "daemon/control/replies.h"
#include "daemon/feed/feeds.h"
#include "daemon/service/log.h"
#include "daemon/service/service.h"
#include "daemon/service/store.h"
#include "daemon/status.h"
#include "daemon/transfer/transfers.h"

const struct part *const parts[] = {&status_part, &feeds_part, &transfers_part, NULL};

uint64_t random_id(void) {
    uint64_t id = 0;
    while (getrandom(&id, sizeof id, 0) < 0 && errno == EINTR)
        continue;
    return id >> 12 | UINT64_C(1) << 51;
}

void server_problem(struct server *server, const char *format, ...) {
    char text[ERROR_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_line(LOG_ERR, NULL, "%s", text);
    json_array_append_new(server->problems, json_text(text));
}

static const char *first_given(const char *a, const char *b) {
    return a && *a ? a : b;
}

static int make_directories(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
    if (mkdir(path, 0750) < 0 && errno != EEXIST)
        return fail_errno("cannot create the runtime directory %s", path);
    return 0;
}

static int lock_runtime_dir(struct server *server) {
    const char *path = first_given(getenv("GPUSTAGE_RUNTIME_DIR"), DEFAULT_RUNTIME_DIR);
    path = first_given(settings_text(&server->config->settings, "runtime-dir"), path);
    path = first_given(server->options.runtime_dir, path);
    struct sockaddr_un address;

    TRY(socket_address(path, CONTROL_SOCKET, &address));
    server->runtime_dir = strdup(path);
    if (!server->runtime_dir)
        return fail_memory();
    TRY(make_directories(server->runtime_dir));
    AUTO_CLOSE int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory >= 0)
        server->lock_fd =
            openat(directory, "lock", O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (server->lock_fd < 0)
        return fail_errno("cannot use the runtime directory %s", path);
    if (flock(server->lock_fd, LOCK_EX | LOCK_NB) < 0)
        return fail(-EBUSY, "another gpustaged runs in %s: stop it, or use another --runtime-dir",
                    path);
    return 0;
}

/* The board says whose state the store holds. What we cannot read for certain, we leave alone. */
static int adopt_board(struct server *server) {
    int fd = store_take("board");
    if (fd < 0)
        return 0;
    TRY(memory_import(NULL, 0, fd, memory_round(NULL, 0, sizeof(struct board)),
                      &server->board_memory));

    const struct board *board = (struct board *)server->board_memory->base;
    if (board->layout != BOARD_LAYOUT)
        server_problem(server,
                       "the stored feeds and buffers have layout %llu, not %d, and are lost",
                       (unsigned long long)board->layout, BOARD_LAYOUT);
    else if (strncmp(board->gpu, server->device->id, sizeof board->gpu) != 0)
        server_problem(server, "the stored feeds and buffers are on %.47s, not %s, and are lost",
                       board->gpu, server->device->id);
    else
        return 0;
    memory_free(TAKE(server->board_memory));
    return 0;
}

static int open_board(struct server *server) {
    TRY(adopt_board(server));
    bool fresh = !server->board_memory;
    if (fresh) {
        store_drop_untaken();
        TRY(memory_create(NULL, 0, sizeof(struct board), &server->board_memory));
    }

    struct board *board = server->board = (struct board *)server->board_memory->base;
    board->layout = BOARD_LAYOUT;
    memcpy(board->gpu, server->device->id, sizeof board->gpu);
    word_store(&board->feeds_flowing, 0);
    server->device->feeds_flowing = &board->feeds_flowing;
    word_store(&board->incarnation, random_id());
    return fresh ? store_keep(server->board_memory->fd, "board") : 0;
}

/* Unless the config says otherwise, a user may take three quarters of each kind of memory. */
static int apply_limits(struct server *server, struct config *config) {
    uint64_t left;
    uint64_t total[2];

    TRY(host_memory_left(&left, &total[QUOTA_HOST_MEMORY]));
    TRY(device_memory_left(server->device, &left, &total[QUOTA_GPU_MEMORY]));
    for (size_t quota = 0; quota < COUNT_OF(total); quota++)
        if (!config->limits[quota])
            config->limits[quota] = total[quota] / 4 * 3;
    quota_set_limits(config->limits);
    return 0;
}

/*
 * Does now what would later hold up a flowing feed. All works without, and a restart on a GPU that
 * is full must still adopt its feeds.
 */
static void prepare_device(struct server *server) {
    int r = drain_load_kernels(server->device);

    if (r == 0)
        r = transfer_load_kernels(server->device);
    /* A GPU that is too old for this build's kernels still has its copy engines. */
    if (r == 0 || r == -ENOEXEC)
        r = device_prepare_drains(server->device);
    if (r < 0)
        server_problem(server,
                       "new buffers and feeds will hold up the flowing ones for moments: %s",
                       error_message());
}

static int start(struct server *server) {
    const char *gpu = first_given(settings_text(&server->config->settings, "gpu"), "0");

    TRY(store_open());
    TRY(settings_copy(&server->first_settings, &server->config->settings));
    TRY(lock_runtime_dir(server));
    TRY(device_open(first_given(server->options.gpu, gpu), &server->device));
    TRY(apply_limits(server, server->config));
    if (evthread_use_pthreads() < 0 || !(server->loop = event_base_new()) ||
        !(server->problems = json_array()))
        return fail_memory();
    prepare_device(server);
    server->lasting_problems = json_array_size(server->problems);
    TRY(open_board(server));
    TRY(replies_create(&server->replies));
    TRY(clients_start(server));
    TRY(control_start(server));
    for (const struct part *const *part = parts; *part; part++)
        if ((*part)->start)
            TRY((*part)->start(server));
    store_drop_untaken();
    return service_start(server);
}

static void finish_jobs(struct server *server) {
    while (server->jobs)
        event_base_loop(server->loop, EVLOOP_ONCE | EVLOOP_NO_EXIT_ON_EMPTY);
}

static void stop(struct server *server) {
    size_t count = 0;

    server->stopping = true;
    control_stop(server);
    for (; parts[count]; count++)
        if (parts[count]->wind_down)
            parts[count]->wind_down(server);
    clients_stop(server);
    finish_jobs(server);
    service_stop(server);
    while (count--)
        if (parts[count]->stop)
            parts[count]->stop(server);
    finish_jobs(server);

    replies_free(server->replies);
    memory_free(server->board_memory);
    if (server->loop)
        event_base_free(server->loop);
    device_close(server->device);
    json_decref(server->problems);
    config_free(server->config);
    settings_clear(&server->first_settings);
    store_close();
    free(server->runtime_dir);
    close_fd(&server->lock_fd);
    libevent_global_shutdown();
}

int server_run(const struct options *options, struct config *config) {
    struct server server = {
        .options = *options, .config = config, .lock_fd = -1, .start_time = now_ns()};

    int r = start(&server);
    if (r == 0)
        log_line(LOG_INFO, NULL, "ready in %s, on %s", server.runtime_dir, server.device->name);
    while (r == 0 && !server.stopping)
        if (event_base_loop(server.loop, EVLOOP_ONCE) < 0)
            r = fail(-EIO, "the event loop failed");
    KEEP_ERROR;
    stop(&server);
    return r;
}

static void report_if_changed(struct server *server, const struct config *config, const char *key) {
    const char *before = first_given(settings_text(&server->first_settings, key), "");
    const char *now = first_given(settings_text(&config->settings, key), "");
    if (strcmp(before, now) != 0)
        server_problem(server, "the new %s takes effect when the daemon is restarted", key);
}

void server_reload(struct server *server) {
    AUTO(config_free) struct config *config = NULL;

    while (json_array_size(server->problems) > server->lasting_problems)
        json_array_remove(server->problems, server->lasting_problems);
    if (config_load(server->options.config_path, &config) < 0 || apply_limits(server, config) < 0) {
        server_problem(server, "the config was not reloaded: %s", error_message());
        return;
    }
    report_if_changed(server, config, "gpu");
    report_if_changed(server, config, "runtime-dir");
    config_free(server->config);
    server->config = TAKE(config);
    log_line(LOG_INFO, NULL, "reloaded the config");
    feeds_follow_config(server);
}
