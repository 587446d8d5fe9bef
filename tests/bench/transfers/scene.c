#include "tests/bench/transfers/scene.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>

void auto_scene_close(struct scene *scene) {
    auto_held_close(&scene->table);
    auto_held_close(&scene->result);
    auto_held_close(&scene->host_list);
    auto_held_close(&scene->gpu_list);
    auto_held_close(&scene->fetched);
}

const char *beside_program(const char *name) {
    static char path[PATH_MAX];
    char program[PATH_MAX] = "";

    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return name;
    snprintf(path, sizeof path, "%s/%s", dirname(program), name);
    return path;
}

static int load_baselines(struct scene *scene) {
    void *library = dlopen(beside_program("baselines.so"), RTLD_NOW);

    scene->baselines = library ? dlsym(library, "cuda_baselines") : NULL;
    return scene->baselines ? 0 : fail(-ENOENT, "%s", dlerror());
}

int scene_open(struct worker *worker, uint64_t table_size, struct scene *scene) {
    *scene = (struct scene){worker, .table_size = table_size};
    TRY(held_create(worker, false, table_size, &scene->table));
    TRY(held_create(worker, true, (uint64_t)ROWS_MAX * ROW_SIZE_MAX, &scene->result));
    TRY(held_create(worker, false, INDICES * sizeof(struct gpustage_range), &scene->host_list));
    TRY(held_create(worker, true, INDICES * sizeof(int64_t), &scene->gpu_list));
    TRY(held_create(worker, false, MIN(table_size, CHECK_SIZE), &scene->fetched));
    if (!on_host())
        TRY(load_baselines(scene));
    TRY(pattern_fill(worker->pattern, worker->stream,
                     &(struct pattern_range){scene->table.on_device, table_size}));
    return stream_wait(worker->device, worker->stream);
}

int large_scene(struct worker *worker, struct scene **out) {
    static struct scene scene;

    *out = &scene;
    return scene.worker ? 0 : scene_open(worker, TABLE_SIZE, &scene);
}

void scene_advance(struct scene *scene) {
    uint64_t last = scene->first;

    scene->first += scene->transfer.count;
    if (scene->first + scene->transfer.count > scene->entries)
        scene->first = 0;
    if (scene->transfer.operation == GPUSTAGE_COPY)
        scene->transfer.from.offset += scene->first - last;
}

int scene_run(void *context) {
    struct scene *scene = context;
    struct gpustage_transfer *transfer = &scene->transfer;
    struct worker *worker = scene->worker;
    uint64_t entry_size =
        transfer->operation == GPUSTAGE_BATCH ? sizeof(struct gpustage_range) : sizeof(int64_t);

    if (transfer->operation != GPUSTAGE_COPY)
        transfer->list = (struct gpustage_region){scene->list->buffer, scene->first * entry_size};
    return scene->through_daemon ? through_daemon(worker->connection, transfer)
                                 : on_stream(worker->connection, transfer, worker->stream);
}
