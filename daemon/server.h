/*
 * The daemon as a whole. One thread runs the loop and owns everything here; movers, sources and
 * jobs have threads of their own and reach the loop only through job_start()'s `done`.
 */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "cuda/memory.h"
#include "daemon/config/config.h"
#include "daemon/job.h"
#include "proto/board.h"

struct client;
struct operation;

struct options {
    const char *config_path, *gpu, *runtime_dir; /* from the command line, or NULL */
};

struct server {
    struct options options;
    struct config *config;
    struct settings first_settings; /* [daemon] as it was at the start */
    struct device *device;
    struct event_base *loop;
    struct memory *board_memory;
    struct board *board;
    char *runtime_dir;
    int lock_fd;
    uint64_t start_time;
    bool stopping;
    unsigned jobs;
    json_t *problems;        /* sentences about the config or a restart, for status */
    size_t lasting_problems; /* the first of them, which no reload mends */

    struct control *control;
    struct replies *replies;
    struct listener *client_listener;
    TAILQ_HEAD(, client) clients; /* oldest first */
    void *clients_by_id;
    struct feeds *feeds;
    struct transfers *transfers;
    struct service *service;
};

/* A part of the daemon that has requests and state of its own. Any function may be NULL. */
struct part {
    const struct operation *operations; /* ends with an empty one */
    /* Adopts what the last daemon left. The clients are back by then. */
    int (*start)(struct server *);
    /* The daemon stops. Both are called even if `start` failed or never ran: `wind_down` while
     * the clients are still there, and `stop` once they are gone and the jobs have ended. */
    void (*wind_down)(struct server *);
    void (*stop)(struct server *);
    /* Adds to the status. */
    int (*describe)(struct server *, json_t *status);
    int (*describe_client)(struct server *, struct client *, json_t *status);
};

/* Ends with NULL. */
extern const struct part *const parts[];

/* Takes over `config`. Returns once the daemon has been told to stop. */
int server_run(const struct options *, struct config *);

/* Reads the config file again. A bad one changes nothing. */
void server_reload(struct server *);

/* Logs something that the operator must see to, and shows it in status until the next reload. */
void server_problem(struct server *, const char *format, ...) PRINTF_LIKE(2);

/* Root and the daemon's own user. */
static inline bool is_administrator(const struct ucred *peer) {
    return peer->uid == 0 || peer->uid == geteuid();
}

/* A random number that is not 0, and that JSON readers with doubles keep whole. */
uint64_t random_id(void);
