/* A large host table, room on the GPU and lists: what the targets of rows and ranges work on. */
#pragma once

#include "tests/bench/transfers/baselines.h"
#include "tests/bench/transfers/transfers.h"

#define TABLE_SIZE (on_host() ? 32 * MIB : 16 * GIB)
#define ROWS_MAX (on_host() ? 1000 : 1000000)
#define ROW_SIZE_MAX 4096
/* Each call takes the next stretch of these, so that it finds no row in a cache. */
#define INDICES (UINT64_C(4) * ROWS_MAX)
#define CHECK_SIZE (64 * MIB)

struct scene {
    struct worker *worker;
    const struct baselines *baselines; /* NULL on `host` */
    struct held table, result, host_list, gpu_list, fetched;
    uint64_t table_size;

    /* The case at hand. */
    struct gpustage_transfer transfer;
    const struct held *list;
    uint64_t first, entries; /* in the list: this call's first, and all that are there */
    unsigned blocks;         /* of the baseline */
    bool through_daemon;
};

int scene_open(struct worker *, uint64_t table_size, struct scene *);
void auto_scene_close(struct scene *);
/* The large table takes seconds to make, so this scene stays until the worker ends. */
int large_scene(struct worker *, struct scene **);

static inline int64_t *host_indices(const struct scene *scene) {
    return (int64_t *)scene->host_list.data;
}

/* Goes on to the list's next stretch, or for a copy to the source's. */
void scene_advance(struct scene *);
/* Runs a scene's transfer to its end. */
int scene_run(void *scene);

/* The path of a file in this program's folder. It lasts until the next call. */
const char *beside_program(const char *name);
