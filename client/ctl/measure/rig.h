/* A private gpustaged, and a crew of workers that are its clients. */
#pragma once

#include "client/ctl/measure/crew.h"

struct rig {
    const char *gpu;
    char *directory;
    pid_t daemon;
    int log; /* the daemon's, or -1 if it writes to our standard error */
    struct crew *crew;
};

/*
 * Starts the daemon with our environment, and does not wait for it. `program` is a path, or a name
 * to look for in $PATH. `gpu` must last.
 */
int rig_open(const char *program, const char *gpu, bool show_log, struct rig **);
void rig_close(struct rig *);
DEFINE_AUTO(struct rig, rig_close)

/* Like crew_finish(), but it also fails if the daemon ends. */
int rig_finish(struct rig *);

/* A new private directory whose path leaves room for a socket's name. */
int scratch_create(char **path);
/* Removes it with its files, and frees the path. */
void scratch_remove(char *path);
DEFINE_AUTO(char, scratch_remove)
