/* Hot rows: the part of a frozen host table that is kept on the GPU too. */
#include <inttypes.h>

#include "cuda/transfer/launch.h"

uint64_t hot_rows_size(uint64_t table_size, uint64_t row_size, uint64_t count) {
    uint64_t rows = row_size ? table_size / row_size : 0;
    return hot_map_size(rows) + MIN(count, rows) * row_size;
}

static int copy_whole(struct engine *engine, struct region to, struct region from, uint64_t size) {
    return transfer_run(
        engine, &(struct transfer){.kind = TRANSFER_COPY, .to = to, .from = from, .count = size},
        NULL);
}

static int mark_rows(const struct transfer *gather, const void *list, struct hot_word *map) {
    uint64_t rows = table_rows(gather);

    for (uint64_t entry = 0; entry < gather->count; entry++) {
        int64_t index = index_at(list, gather->index_size, entry);
        if ((uint64_t)index >= rows)
            return fail_index(entry, index, rows);
        map[index / 32].marks |= 1U << index % 32;
    }
    return 0;
}

/* Fills in the map's counts, and lists its rows. Returns how many there are. */
static uint64_t list_marked(struct hot_word *map, uint64_t rows, int64_t *list) {
    uint64_t count = 0;

    for (uint64_t word = 0; word < divide_up(rows, 32); word++) {
        map[word].before = (uint32_t)count;
        for (uint32_t marks = map[word].marks; marks; marks &= marks - 1)
            list[count++] = (int64_t)word * 32 + __builtin_ctz(marks);
    }
    return count;
}

static int check_request(const struct transfer *gather) {
    if (gather->kind != TRANSFER_GATHER || !gather->row_size || gather->to.kind != REGION_GPU ||
        (gather->index_size != 4 && gather->index_size != 8))
        return fail(-EINVAL, "hot rows need a row size, indices of 4 or 8 bytes, and GPU memory");
    if (gather->count >= TRANSFER_ENTRIES_MAX ||
        gather->count > gather->list.size / gather->index_size)
        return fail(-ERANGE, "%" PRIu64 " hot rows are out of bounds for their list",
                    gather->count);
    if (gather->to.size < hot_rows_size(gather->from.size, gather->row_size, gather->count))
        return fail(-ERANGE, "%" PRIu64 " hot rows are out of bounds for their memory",
                    gather->count);
    return 0;
}

int hot_rows_fill(struct engine *engine, const struct transfer *gather) {
    TRY(check_request(gather));
    uint64_t map_size = hot_map_size(table_rows(gather));
    uint64_t list_size = gather->count * sizeof(int64_t);
    AUTO_FREE struct hot_word *map = calloc(1, MAX(map_size, 1));
    AUTO_FREE int64_t *list = malloc(MAX(list_size, 1));
    if (!map || !list)
        return fail_memory();

    struct transfer fill = *gather;
    fill.list = region_pageable(list, list_size);
    TRY(copy_whole(engine, fill.list, gather->list, gather->count * gather->index_size));
    TRY(mark_rows(gather, list, map));
    fill.count = list_marked(map, table_rows(gather), list);
    fill.index_size = sizeof *list;
    fill.hot = NULL;
    fill.to.base += map_size;
    fill.to.on_device += map_size;
    fill.to.size -= map_size;
    TRY(copy_whole(engine, gather->to, region_pageable(map, map_size), map_size));
    return transfer_run(engine, &fill, NULL);
}
