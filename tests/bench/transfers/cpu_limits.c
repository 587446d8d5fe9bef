#include "tests/bench/transfers/cpu_limits.h"

#include <inttypes.h>

#include "cuda/transfer/belt.h"
#include "cuda/transfer/pack.h"
#include "proto/team.h"
#include "proto/uncached.h"

struct part {
    const char *name;
    int (*work)(void *trial, uint64_t first, uint64_t count);
    bool beside_copy;
};

struct trial {
    struct scene *scene;
    struct team *team;
    const struct part *part;
    word_t sum;
};

static _Thread_local alignas(CACHE_LINE) char staging[LOT_SIZE];

/* A byte of each line. Of all the distances and depths that were tried, these read fastest. */
static int read_rows(void *context, uint64_t first, uint64_t count) {
    struct trial *trial = context;
    const struct scene *scene = trial->scene;
    const int64_t *rows = host_indices(scene) + scene->first + first;
    uint64_t size = scene->transfer.row_size;
    uint64_t ahead = size > CACHE_LINE ? 16 : 64;
    uint64_t sum = 0;

    for (uint64_t i = 0; i < count; i++) {
        const char *later = scene->table.data + (uint64_t)rows[MIN(i + ahead, count - 1)] * size;
        uint64_t start = (uint64_t)rows[i] * size;
        __builtin_prefetch(later);
        __builtin_prefetch(later + MIN(size - 1, CACHE_LINE));
        for (uint64_t line = start / CACHE_LINE; line * CACHE_LINE < start + size; line++)
            sum += (uint8_t)scene->table.data[line * CACHE_LINE];
    }
    word_add(&trial->sum, (int64_t)sum);
    return 0;
}

static int write_rows(void *context, uint64_t first, uint64_t count) {
    static const char line[CACHE_LINE] = {1};
    uint64_t size = count * ((struct trial *)context)->scene->transfer.row_size;

    for (uint64_t at = 0; at < size; at += CACHE_LINE)
        uncached_line(staging + at, line);
    uncached_fence();
    return 0;
}

static int read_and_write_rows(void *context, uint64_t first, uint64_t count) {
    const struct scene *scene = ((struct trial *)context)->scene;
    struct transfer gather = {
        TRANSFER_GATHER,
        .from = region_pageable(scene->table.data, scene->table_size),
        .list =
            region_pageable(host_indices(scene) + scene->first + first, count * sizeof(int64_t)),
        .count = count,
        .row_size = scene->transfer.row_size,
        .index_size = sizeof(int64_t),
    };
    struct cursor cursor = cursor_start(&gather);

    return pack_rows(staging, &cursor);
}

/* A team shares out bytes, in pieces that are larger than the staging. */
static int work_in_lots(void *context, uint64_t offset, uint64_t size) {
    struct trial *trial = context;
    uint64_t row_size = trial->scene->transfer.row_size;
    uint64_t end = (offset + size) / row_size;

    for (uint64_t first = offset / row_size, count; first < end; first += count) {
        count = MIN(end - first, LOT_SIZE / row_size);
        TRY(trial->part->work(trial, first, count));
    }
    return 0;
}

/* The copy has the gather's size and waits for nothing, as if handing rows over took no time. */
static int run_trial(void *context) {
    struct trial *trial = context;
    struct scene *scene = trial->scene;
    const struct worker *worker = scene->worker;
    uint64_t row_size = scene->transfer.row_size;
    uint64_t size = scene->transfer.count * row_size;
    struct gpustage_transfer copy = copy_of(whole(&scene->result), whole(&scene->table), size);

    scene_advance(scene);
    if (trial->part->beside_copy)
        TRY(gpustage_transfer_enqueue(worker->connection, &copy, worker->stream));
    TRY(team_run(trial->team, size, row_size, work_in_lots, trial));
    return stream_wait(worker->device, worker->stream);
}

int print_cpu_limits(struct scene *scene, double baseline) {
    static const struct part parts[] = {
        {"the CPUs only read", read_rows},
        {"the CPUs only write", write_rows},
        {"the CPUs pack, and nothing is sent", read_and_write_rows},
        {"the CPUs pack, beside an unrelated copy", read_and_write_rows, true},
    };
    const struct gpustage_transfer *gather = &scene->transfer;
    AUTO(team_free) struct team *team = NULL;

    TRY(team_create(engine_default_threads(), &team));
    for (const struct part *part = parts; part < parts + COUNT_OF(parts); part++) {
        struct bench_row row = {"G1", "GB/s", .baseline = baseline};
        TRY(time_rivals(&(struct timed){run_trial, &(struct trial){scene, team, part}}, 1,
                        options.duration / 4, gather->count * gather->row_size, &row.ours));
        bench_print(row, "%" PRIu64 " rows of %" PRIu64 " B, %s", gather->count, gather->row_size,
                    part->name);
    }
    return 0;
}
