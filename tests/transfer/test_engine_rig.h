/* For the engine's tests: memory of each kind, and a transfer beside what plain memcpy makes of it.
 */
#pragma once

#include "cuda/transfer/transfer.h"
#include "tests/support/support.h"

/* Memory, and a picture of what it should hold. */
struct area {
    struct memory *memory;
    struct region region;
    char *expected;
};

struct rig {
    struct device *device;
    struct engine *engine;
    struct stream *stream;
    word_t feeds_flowing;
    uint64_t seed;
    struct area to[3], from[3], list[3]; /* by enum region_kind */
};

#define AREA_SIZE (5 * MIB)
#define LIST_SIZE (9 * MIB)

static inline void copy_and_wait(struct rig *rig, void *to, const void *from, size_t size) {
    ok(stream_copy(rig->device, rig->stream, to, from, size));
    ok(stream_wait(rig->device, rig->stream));
}

/* Gives the memory its picture. */
static inline void area_write(struct rig *rig, const struct area *area, size_t size) {
    if (area->region.kind == REGION_GPU)
        copy_and_wait(rig, area->region.base, area->expected, size);
    else
        memcpy(area->region.base, area->expected, size);
}

/* The first byte that differs from the picture, or `size`. */
static inline size_t area_difference(struct rig *rig, const struct area *area, size_t size) {
    AUTO_FREE char *fetched = area->region.kind == REGION_GPU ? malloc(size + 1) : NULL;
    const char *actual = fetched ? fetched : area->region.base;
    size_t at = 0;

    if (fetched)
        copy_and_wait(rig, fetched, area->region.base, size);
    if (memcmp(actual, area->expected, size) == 0)
        return size;
    while (actual[at] == area->expected[at])
        at++;
    return at;
}

static inline void area_create(struct rig *rig, struct area *area, enum region_kind kind,
                               size_t size) {
    static const unsigned flags[] = {[REGION_PINNED] = MEMORY_PINNED, [REGION_GPU] = MEMORY_GPU};

    ok(memory_create(rig->device, flags[kind], size, &area->memory));
    area->region = region_of(area->memory, 0, size);
    area->expected = malloc(size);
    for (size_t word = 0; word < size / sizeof(uint64_t); word++)
        ((uint64_t *)area->expected)[word] = random_next(&rig->seed);
    area_write(rig, area, size);
}

static inline void area_free(struct area *area) {
    memory_free(area->memory);
    free(area->expected);
}

static inline struct region part_of(const struct area *area, uint64_t offset, uint64_t size) {
    return region_of(area->memory, offset, size);
}

static inline void rig_restart(struct rig *rig, bool auto_kernels, unsigned threads) {
    engine_free(rig->engine);
    ok(engine_create(rig->device, &(struct engine_options){auto_kernels, threads}, &rig->engine));
}

static inline int rig_setup(void **state) {
    struct rig *rig = *state = calloc(1, sizeof *rig);

    rig->seed = 3;
    ok(device_open(test_gpu(), &rig->device));
    rig->device->feeds_flowing = &rig->feeds_flowing;
    ok(stream_create(rig->device, &rig->stream));
    rig_restart(rig, true, 3);
    for (enum region_kind kind = REGION_PAGEABLE; kind <= REGION_GPU; kind++) {
        area_create(rig, &rig->to[kind], kind, AREA_SIZE);
        area_create(rig, &rig->from[kind], kind, AREA_SIZE);
        area_create(rig, &rig->list[kind], kind, LIST_SIZE);
    }
    return 0;
}

static inline int rig_teardown(void **state) {
    struct rig *rig = *state;

    engine_free(rig->engine);
    for (enum region_kind kind = REGION_PAGEABLE; kind <= REGION_GPU; kind++) {
        area_free(&rig->to[kind]);
        area_free(&rig->from[kind]);
        area_free(&rig->list[kind]);
    }
    stream_free(rig->device, rig->stream);
    device_close(rig->device);
    free(rig);
    return 0;
}

static inline void set_index(void *list, unsigned index_size, uint64_t entry, int64_t index) {
    if (index_size == 4)
        ((int32_t *)list)[entry] = (int32_t)index;
    else
        ((int64_t *)list)[entry] = index;
}

/* Runs it one of the two ways, to its end. */
static inline int rig_run(struct rig *rig, const struct transfer *transfer, bool on_stream,
                          struct outcome *outcome) {
    uint64_t late_entry;

    if (!on_stream)
        return transfer_run(rig->engine, transfer, outcome);
    int r = transfer_on_stream(rig->engine, transfer, rig->stream, outcome);
    if (r < 0) {
        ok(stream_wait(rig->device, rig->stream));
        return r;
    }
    r = transfer_stream_wait(rig->engine, rig->stream, &late_entry);
    outcome->bad_entry = late_entry;
    return r;
}

static const enum route transfer_routes[] = {ROUTE_AUTO, ROUTE_DMA, ROUTE_PACK, ROUTE_KERNEL};
