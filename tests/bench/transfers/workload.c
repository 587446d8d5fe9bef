#include "tests/bench/transfers/workload.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* The scene's room on the GPU has a table, and then the other side. */
#define GPU_TABLE_SIZE (on_host() ? 2 * MIB : GIB)
#define DENSE_SIZE (on_host() ? MIB : GIB)
#define SMALL_TABLE_SIZE (GPU_TABLE_SIZE / 16)
#define PAGEABLE_SIZE (GPU_TABLE_SIZE / 2)
/* A list has this many stretches, or as many as fit. */
#define STRETCHES 64

/* It stays until the worker ends, as the large table does. */
static int pageable_table(struct gpustage_region *region) {
    static char *table;

    if (!table) {
        if (!(table = malloc(PAGEABLE_SIZE)))
            return fail_memory();
        pattern_fill_host(&(struct pattern_range){table, PAGEABLE_SIZE});
    }
    *region = (struct gpustage_region){.data = table, .size = PAGEABLE_SIZE};
    return 0;
}

static int find_sides(const struct scene *scene, enum place place, struct gpustage_region *table,
                      struct gpustage_region *dense) {
    *dense = place == GPU_TABLE
                 ? (struct gpustage_region){scene->table.buffer, 0, DENSE_SIZE}
                 : (struct gpustage_region){scene->result.buffer, GPU_TABLE_SIZE, DENSE_SIZE};
    if (place == PAGEABLE_TABLE)
        return pageable_table(table);
    if (place == GPU_TABLE || place == WITHIN_GPU)
        *table = (struct gpustage_region){scene->result.buffer, 0, GPU_TABLE_SIZE};
    else
        *table = (struct gpustage_region){
            scene->table.buffer, 0, place == LARGE_TABLE ? scene->table_size : SMALL_TABLE_SIZE};
    return 0;
}

static bool writes_table(const struct workload *work) {
    return work->operation == GPUSTAGE_SCATTER || work->inward;
}

static uint64_t table_size(const struct scene *scene, const struct workload *work) {
    return writes_table(work) ? scene->transfer.to.size : scene->transfer.from.size;
}

/* A range has the same size in every stretch. Each of ten powers of two is as likely as the next.
 */
static uint64_t range_size(const struct workload *work, uint64_t entry) {
    uint64_t most = MAX(work->size >> draw(&entry) % 10, 1);
    return most - draw(&entry) % divide_up(most, 2);
}

/*
 * Lists a stretch, and returns its bytes. With `in_order` each entry keeps to its own part of the
 * table, so that no two meet.
 */
static uint64_t draw_stretch(const struct scene *scene, const struct workload *work, uint64_t first,
                             bool in_order, uint64_t *seed) {
    struct gpustage_range *ranges = (struct gpustage_range *)scene->host_list.data + first;
    uint64_t count = scene->transfer.count;
    uint64_t part = table_size(scene, work) / work->size / (in_order ? count : 1);
    uint64_t bytes = 0;

    for (uint64_t i = 0; i < count; i++) {
        uint64_t row = (in_order ? i * part : 0) + draw(seed) % part;
        uint64_t size = work->size;
        if (work->operation == GPUSTAGE_BATCH) {
            size = range_size(work, i);
            uint64_t far = row * work->size + draw(seed) % (work->size - size + 1);
            ranges[i] = work->inward ? (struct gpustage_range){far, bytes, size}
                                     : (struct gpustage_range){bytes, far, size};
        } else {
            host_indices(scene)[first + i] = (int64_t)row;
        }
        bytes += size;
    }
    return bytes;
}

static int draw_list(struct scene *scene, const struct workload *work, bool in_order,
                     uint64_t *bytes) {
    uint64_t count = scene->transfer.count;
    uint64_t seed = work->size + count;

    scene->first = 0;
    scene->entries = in_order ? count : count * MIN(INDICES / count, STRETCHES);
    for (uint64_t first = 0; first < scene->entries; first += count)
        *bytes = draw_stretch(scene, work, first, in_order, &seed);
    scene->list = work->gpu_indices ? &scene->gpu_list : &scene->host_list;
    if (!work->gpu_indices)
        return 0;
    return gpustage_memcpy(scene->worker->connection, scene->gpu_list.data, scene->host_list.data,
                           scene->entries * sizeof(int64_t));
}

static void skip_bytes(struct gpustage_region *region, uint64_t bytes) {
    region->offset += bytes;
    region->size -= bytes;
}

int workload_set(struct scene *scene, const struct workload *work, uint64_t *bytes) {
    struct gpustage_transfer *transfer = &scene->transfer;
    struct gpustage_region table;
    struct gpustage_region dense;

    TRY(find_sides(scene, work->place, &table, &dense));
    scene->through_daemon = work->through_daemon;
    *transfer = (struct gpustage_transfer){sizeof *transfer, work->operation,
                                           writes_table(work) ? table : dense,
                                           writes_table(work) ? dense : table};
    if (work->operation == GPUSTAGE_COPY) {
        skip_bytes(&transfer->to, 3);
        skip_bytes(&transfer->from, 17);
        *bytes = transfer->count = MIN(work->size, MIN(transfer->to.size, transfer->from.size));
        scene->first = 0;
        scene->entries = work->uncached ? transfer->from.size : 0;
        transfer->from.size = transfer->count;
        return 0;
    }
    if (work->size > MIN(table.size, dense.size))
        return fail(-E2BIG, "a piece of %s does not fit the scene", SIZE_TEXT(work->size));
    transfer->count = MIN(MIN(work->count, INDICES), MIN(table.size, dense.size) / work->size);
    if (work->operation != GPUSTAGE_BATCH) {
        transfer->row_size = work->size;
        transfer->index_size = sizeof(int64_t);
    }
    return draw_list(scene, work, false, bytes);
}

/* The part of a region on the GPU that was fetched last. */
struct view {
    const struct gpustage_region *region;
    char *fetched;
    uint64_t room, start, end;
};

static int look_at(const struct scene *scene, struct view *view, uint64_t offset, uint64_t size,
                   const char **out) {
    const struct gpustage_region *region = view->region;

    if (region->buffer != scene->result.buffer) {
        *out = (region->buffer ? scene->table.data : region->data) + region->offset + offset;
        return 0;
    }
    if (offset < view->start || offset + size > view->end) {
        view->start = offset;
        view->end = MIN(offset + view->room, region->size);
        TRY(gpustage_memcpy(scene->worker->connection, view->fetched,
                            scene->result.data + region->offset + offset, view->end - offset));
    }
    *out = view->fetched + (offset - view->start);
    return 0;
}

static struct gpustage_range entry_range(const struct scene *scene, uint64_t entry) {
    const struct gpustage_transfer *transfer = &scene->transfer;
    uint64_t size = transfer->row_size;

    if (transfer->operation == GPUSTAGE_COPY)
        return (struct gpustage_range){.size = transfer->count};
    if (transfer->operation == GPUSTAGE_BATCH)
        return ((const struct gpustage_range *)scene->host_list.data)[entry];
    uint64_t row = (uint64_t)host_indices(scene)[entry];
    return transfer->operation == GPUSTAGE_GATHER
               ? (struct gpustage_range){entry * size, row * size, size}
               : (struct gpustage_range){row * size, entry * size, size};
}

static int compare_entries(const struct scene *scene) {
    uint64_t room = MIN(scene->table_size, CHECK_SIZE) / 2;
    struct view to = {&scene->transfer.to, scene->fetched.data, room};
    struct view from = {&scene->transfer.from, scene->fetched.data + room, room};
    uint64_t entries = scene->transfer.operation == GPUSTAGE_COPY ? 1 : scene->transfer.count;

    for (uint64_t entry = 0; entry < entries; entry++) {
        struct gpustage_range range = entry_range(scene, entry);
        for (uint64_t at = 0; at < range.size; at += room) {
            uint64_t size = MIN(range.size - at, room);
            const char *arrived;
            const char *source;
            TRY(look_at(scene, &to, range.to + at, size, &arrived));
            TRY(look_at(scene, &from, range.from + at, size, &source));
            if (memcmp(arrived, source, size) != 0)
                return fail(-EILSEQ, "entry %" PRIu64 " arrived wrong", entry);
        }
    }
    return 0;
}

int workload_check(struct scene *scene, const struct workload *work) {
    const struct worker *worker = scene->worker;
    uint64_t bytes;

    if (options.quick)
        return 0;
    if (work->operation != GPUSTAGE_COPY)
        TRY(draw_list(scene, work, true, &bytes));
    /* The timed calls have made the two sides alike. */
    TRY(pattern_fill(
        worker->pattern, worker->stream,
        &(struct pattern_range){scene->result.data, GPU_TABLE_SIZE + DENSE_SIZE, 0, now_ns()}));
    TRY(stream_wait(worker->device, worker->stream));
    scene->transfer.route = GPUSTAGE_ROUTE_AUTO;
    TRY(scene_run(scene));
    int r = compare_entries(scene);
    return r < 0 ? fail_in(r, "%s", workload_name(scene, work)) : 0;
}

const char *workload_name(const struct scene *scene, const struct workload *work) {
    static const char *const places[] = {"pinned", "pinned", "malloc", "GPU", "GPU, within it"};
    static char name[160];
    uint64_t count = scene->transfer.count;
    char pieces[64];

    if (work->operation == GPUSTAGE_COPY)
        snprintf(pieces, sizeof pieces, "%" PRIu64 " B unaligned%s", count,
                 work->uncached ? " and uncached" : "");
    else
        snprintf(pieces, sizeof pieces, "%" PRIu64 " %s %" PRIu64 " B", count,
                 work->operation == GPUSTAGE_BATCH ? "ranges of up to" : "rows of", work->size);
    /* A copy's source is only as long as the copy. */
    bool sized = work->operation != GPUSTAGE_COPY;
    snprintf(name, sizeof name, "%s: %s %s %s%s%s%s",
             work->through_daemon ? "through the daemon" : "on a stream", pieces,
             writes_table(work) ? "to" : "from",
             sized ? SIZE_TEXT(round_up(table_size(scene, work), KIB)) : "", sized ? " " : "",
             places[work->place], work->gpu_indices ? ", GPU indices" : "");
    return name;
}
