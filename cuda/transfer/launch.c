#include "cuda/transfer/launch.h"

#include <string.h>

/* Sorting pays once a list is long enough for its rows to have neighbours. */
#define SORT_LEAST 4096
#define WARP 32
/* Small rows cross the link faster with four to a warp than with more. */
#define LINK_TEAM 8

static int load_missing(struct device *device, struct function *functions[KERNEL_COUNT]) {
    for (size_t i = 0; i < KERNEL_COUNT; i++)
        if (!functions[i])
            TRY(device_load(device, &transfer_kernels[i], &functions[i]));
    return 0;
}

int transfer_load_kernels(struct device *device) {
    return load_missing(device, (struct function *[KERNEL_COUNT]){0});
}

static int load_kernels(struct engine *engine) {
    LOCKED(&engine->lock);
    return load_missing(engine->device, engine->functions);
}

/* Enough threads to take a piece in one access each, and so few that small pieces share a warp. */
static uint32_t team_for(uint64_t size, uint64_t alignment) {
    uint64_t word = UINT64_C(1) << __builtin_ctzll(alignment | 16);
    uint32_t team = 1;

    while (team < WARP && team * word < size)
        team *= 2;
    return team;
}

static float pace_for(const struct plan *plan, uint64_t size) {
    return plan->most_rate ? (float)(round_up(size, LINE) * SECOND) / (float)plan->most_rate : 0;
}

static int launch(struct engine *engine, enum transfer_kernel kernel, uint64_t threads,
                  unsigned sms, const void *arguments, size_t size, struct stream *stream) {
    unsigned blocks = (unsigned)MIN(divide_up(threads, KERNEL_THREADS), sms);
    return stream_launch(
        engine->device, stream,
        &(struct launch){engine->functions[kernel], blocks, KERNEL_THREADS, arguments, size});
}

int launch_pieces(struct engine *engine, const struct plan *plan, const struct piece *on_device,
                  const struct cut *cut, struct stream *stream) {
    if (!cut->count)
        return 0;
    struct pieces_arguments arguments = {
        on_device, (uint32_t)cut->count, team_for(cut->bytes / cut->count, cut->alignment),
        plan->direction == DIRECTION_DOWN, pace_for(plan, cut->bytes / cut->count)};
    TRY(load_kernels(engine));
    return launch(engine, KERNEL_PIECES, cut->count * arguments.team, plan->sms, &arguments,
                  sizeof arguments, stream);
}

/* Launches the three kernels that fill `order`. */
static int sort_rows(struct engine *engine, struct scratch *scratch, unsigned sms,
                     struct rows_arguments *arguments, struct stream *stream) {
    uint64_t most = MIN(MAX(arguments->count / 4, 4096), BUCKETS_MAX);

    if (!scratch->sort)
        TRY(memory_create(engine->device, MEMORY_GPU, sizeof(struct sort_space), &scratch->sort));
    arguments->sort = (struct sort_space *)scratch->sort->base;
    while (arguments->table_rows >> arguments->bucket_shift >= most)
        arguments->bucket_shift++;
    arguments->buckets = (uint32_t)(arguments->table_rows >> arguments->bucket_shift) + 1;

    size_t size = sizeof *arguments;
    TRY(launch(engine, KERNEL_COUNT_ROWS, arguments->count, sms, arguments, size, stream));
    TRY(launch(engine, KERNEL_SUM_BUCKETS, 1, sms, arguments, size, stream));
    return launch(engine, KERNEL_PLACE_ROWS, arguments->count, sms, arguments, size, stream);
}

static struct rows_arguments describe_rows(const struct plan *plan, const struct cursor *part) {
    const struct transfer *transfer = part->transfer;
    struct rows_arguments arguments = {
        .table = table_of(transfer)->on_device,
        .dense = dense_of(transfer)->on_device + part->next * transfer->row_size,
        .table_rows = table_rows(transfer),
        .row_size = transfer->row_size,
        .index_size = transfer->index_size,
        .count = (uint32_t)(part->end - part->next),
        .scatter = transfer->kind == TRANSFER_SCATTER,
        .writes_host = plan->direction == DIRECTION_DOWN,
        .team = team_for(transfer->row_size, transfer->row_size | (uintptr_t)transfer->to.base |
                                                 (uintptr_t)transfer->from.base),
        .pace = pace_for(plan, transfer->row_size / divide_up(transfer->row_size, SEGMENT)),
    };

    if (table_of(transfer)->kind != REGION_GPU)
        arguments.team = MAX(arguments.team, LINK_TEAM);
    if (transfer->hot && !arguments.scatter) {
        arguments.hot_map = transfer->hot;
        arguments.hot_rows = (const char *)transfer->hot + hot_map_size(arguments.table_rows);
    }
    return arguments;
}

static int check_indices(const void *list, const struct rows_arguments *arguments,
                         uint64_t first_entry, uint64_t *bad_entry) {
    for (uint32_t i = 0; i < arguments->count; i++) {
        int64_t index = index_at(list, arguments->index_size, i);
        if ((uint64_t)index >= arguments->table_rows) {
            *bad_entry = first_entry + i;
            return fail_index(*bad_entry, index, arguments->table_rows);
        }
    }
    return 0;
}

static int launch_rows(struct engine *engine, struct scratch *scratch, const struct plan *plan,
                       struct cursor *part, struct stream *stream) {
    const struct transfer *transfer = part->transfer;
    struct rows_arguments arguments = describe_rows(plan, part);
    uint64_t offset = part->next * transfer->index_size;
    uint64_t segments = divide_up(transfer->row_size, SEGMENT);
    bool pageable = transfer->list.kind == REGION_PAGEABLE;

    scratch->first_entry = part->next;
    scratch->table_rows = arguments.table_rows;
    if (pageable) {
        memcpy(scratch->pinned->base, transfer->list.base + offset,
               (size_t)arguments.count * transfer->index_size);
        arguments.list = scratch->pinned->on_device;
    } else {
        arguments.list = transfer->list.on_device + offset;
        arguments.bad = (struct bad_indices *)scratch->pinned->on_device;
    }

    TRY(load_kernels(engine));
    if (segments > 1 || (table_of(transfer)->kind != REGION_GPU && arguments.count >= SORT_LEAST))
        TRY(sort_rows(engine, scratch, plan->sms, &arguments, stream));
    TRY(launch(engine, KERNEL_ROWS, arguments.count * segments * arguments.team, plan->sms,
               &arguments, sizeof arguments, stream));
    /* The kernel skips bad rows by itself, so this check can run beside it. */
    return pageable ? check_indices(scratch->pinned->base, &arguments, part->next, &part->bad_entry)
                    : 0;
}

int launch_slice(struct engine *engine, struct scratch *scratch, const struct plan *plan,
                 struct cursor *cursor, uint64_t most_bytes, struct stream *stream,
                 uint64_t *bytes) {
    const struct transfer *transfer = cursor->transfer;

    if (has_rows(transfer)) {
        uint64_t entries = MIN(MAX(most_bytes / transfer->row_size, 1), LAUNCH_ENTRIES);
        struct cursor part = cursor_split(cursor, entries);
        int r = launch_rows(engine, scratch, plan, &part, stream);
        cursor->bad_entry = part.bad_entry;
        *bytes += (part.end - part.next) * transfer->row_size;
        return r;
    }

    union scratch_pinned *pinned = (union scratch_pinned *)scratch->pinned->base;
    struct cut cut = {pinned->pieces, CUT_PIECES, most_bytes, SEGMENT, .on_device = true};
    TRY(cursor_cut(cursor, &cut));
    *bytes += cut.bytes;
    return launch_pieces(engine, plan, (struct piece *)scratch->pinned->on_device, &cut, stream);
}
