#include "cuda/transfer/launch.h"

#include <string.h>

#define SCRATCHES 8
/* Sorting pays once a list is long enough for its rows to have neighbours. */
#define SORT_LEAST 4096
/* Cutting takes the CPU a while, so a launch is short enough to hide the next one's cut. */
#define CUT_PIECES 16384
#define WARP 32
/* Small rows cross the link faster with four to a warp than with more. */
#define LINK_TEAM 8

/* A launch has either a list from the CPU, which the CPU checks, or one that the kernel checks. */
union pinned {
    struct piece pieces[CUT_PIECES];
    int64_t indices[LAUNCH_ENTRIES];
    struct bad_indices bad;
};

struct scratch {
    enum {
        SCRATCH_FREE,
        SCRATCH_TAKEN,
        SCRATCH_LEFT,
    } state;
    uint64_t number;       /* in the order of leaving */
    struct stream *stream; /* that it was left on */
    struct marker *marker;
    struct memory *pinned, *sort;
    uint64_t first_entry, table_rows; /* of its last slice */
};

#define FINDINGS 64

/* A stream's first error that has not been reported. */
struct finding {
    struct failure failure;
    struct stream *stream;
    uint64_t number; /* of the scratch */
    bool passed_on;  /* a call on another stream has reported it, but none on its own has */
};

struct launcher {
    struct device *device;
    pthread_mutex_t lock;
    struct function *functions[KERNEL_COUNT];
    struct scratch scratches[SCRATCHES];
    uint64_t last_left;
    struct finding findings[FINDINGS];
};

int launcher_create(struct engine *engine, struct launcher **out) {
    struct launcher *launcher = *out = calloc(1, sizeof *launcher);
    if (!launcher)
        return fail_memory();
    launcher->device = engine->device;
    pthread_mutex_init(&launcher->lock, NULL);
    return 0;
}

void launcher_free(struct launcher *launcher) {
    if (!launcher)
        return;
    for (struct scratch *at = launcher->scratches; at < launcher->scratches + SCRATCHES; at++) {
        if (at->state == SCRATCH_LEFT)
            marker_wait(launcher->device, at->marker);
        marker_free(launcher->device, at->marker);
        memory_free(at->pinned);
        memory_free(at->sort);
    }
    pthread_mutex_destroy(&launcher->lock);
    free(launcher);
}

static int load_kernels(struct launcher *launcher) {
    LOCKED(&launcher->lock);
    for (size_t i = 0; i < KERNEL_COUNT; i++)
        if (!launcher->functions[i])
            TRY(device_load(launcher->device, &transfer_kernels[i], &launcher->functions[i]));
    return 0;
}

/* Frees a scratch whose launches have ended. */
static void collect(struct scratch *scratch, struct failure *failure) {
    struct bad_indices *bad = &((union pinned *)scratch->pinned->base)->bad;

    scratch->state = SCRATCH_FREE;
    if (!bad->any)
        return;
    size_t first = (size_t)((uint8_t *)rawmemchr(bad->marks, 1) - bad->marks);
    uint64_t entry = scratch->first_entry + first;
    failure_note(failure, fail_index(entry, bad->values[first], scratch->table_rows), entry);
    memset(bad->marks, 0, sizeof bad->marks);
    bad->any = 0;
}

static struct finding *finding_of(struct launcher *launcher, const struct stream *stream) {
    for (struct finding *at = launcher->findings; at < launcher->findings + FINDINGS; at++)
        if (at->failure.code && at->stream == stream)
            return at;
    return NULL;
}

/* There is room, since a transfer is queued only when every finding has been reported. */
static void keep_finding(struct launcher *launcher, const struct finding *found) {
    struct finding *kept = finding_of(launcher, found->stream);

    for (size_t i = 0; !kept && i < FINDINGS; i++)
        if (!launcher->findings[i].failure.code)
            kept = &launcher->findings[i];
    for (size_t i = 0; !kept && i < FINDINGS; i++)
        if (launcher->findings[i].passed_on)
            kept = &launcher->findings[i];
    if (kept &&
        (!kept->failure.code || kept->stream != found->stream || found->number < kept->number))
        *kept = *found;
}

/* Newest first: if a stream passes several meanwhile, none is seen without those before it. */
static int collect_left(struct launcher *launcher) {
    for (uint64_t below = UINT64_MAX;;) {
        struct scratch *newest = NULL;
        for (struct scratch *at = launcher->scratches; at < launcher->scratches + SCRATCHES; at++)
            if (at->state == SCRATCH_LEFT && at->number < below &&
                (!newest || at->number > newest->number))
                newest = at;
        if (!newest)
            return 0;
        below = newest->number;

        struct failure failure = {0};
        int done = marker_done(launcher->device, newest->marker);
        TRY(done);
        if (done)
            collect(newest, &failure);
        if (failure.code)
            keep_finding(launcher, &(struct finding){failure, newest->stream, below});
    }
}

int scratch_take(struct launcher *launcher, struct scratch **out) {
    LOCKED(&launcher->lock);
    *out = NULL;
    TRY(collect_left(launcher));
    for (struct scratch *at = launcher->scratches; at < launcher->scratches + SCRATCHES; at++) {
        if (at->state != SCRATCH_FREE)
            continue;
        if (!at->marker)
            TRY(marker_create(launcher->device, &at->marker));
        if (!at->pinned)
            TRY(memory_create(launcher->device, MEMORY_PINNED, sizeof(union pinned), &at->pinned));
        at->state = SCRATCH_TAKEN;
        *out = at;
        break;
    }
    return 0;
}

void scratch_give_back(struct launcher *launcher, struct scratch *scratch,
                       struct failure *failure) {
    LOCKED(&launcher->lock);
    collect(scratch, failure);
}

int scratch_leave(struct launcher *launcher, struct scratch *scratch, struct stream *stream) {
    int r = marker_record(launcher->device, scratch->marker, stream);

    LOCKED(&launcher->lock);
    scratch->state = SCRATCH_LEFT;
    scratch->stream = stream;
    scratch->number = ++launcher->last_left;
    return r;
}

int launcher_report(struct launcher *launcher, const struct stream *stream, uint64_t *bad_entry) {
    LOCKED(&launcher->lock);
    TRY(collect_left(launcher));
    struct finding *found = finding_of(launcher, stream);
    for (size_t i = 0; !found && i < FINDINGS; i++)
        if (launcher->findings[i].failure.code && !launcher->findings[i].passed_on)
            found = &launcher->findings[i];
    if (!found)
        return 0;
    int r = failure_raise(&found->failure);
    *bad_entry = found->failure.entry;
    found->passed_on = true;
    if (found->stream == stream)
        found->failure.code = 0;
    return r;
}

/* Enough threads to take a piece in one access each, and so few that small pieces share a warp. */
static uint32_t team_for(uint64_t size) {
    uint64_t word = MIN(size & -size, 16);
    uint32_t team = 1;

    while (team < WARP && team * word < size)
        team *= 2;
    return team;
}

static float pace_for(const struct plan *plan, uint64_t size) {
    return plan->most_rate ? (float)(round_up(size, LINE) * SECOND) / (float)plan->most_rate : 0;
}

static int launch(struct launcher *launcher, enum transfer_kernel kernel, uint64_t threads,
                  unsigned sms, const void *arguments, size_t size, struct stream *stream) {
    unsigned blocks = (unsigned)MIN(divide_up(threads, KERNEL_THREADS), sms);
    return stream_launch(
        launcher->device, stream,
        &(struct launch){launcher->functions[kernel], blocks, KERNEL_THREADS, arguments, size});
}

int launch_pieces(struct launcher *launcher, const struct plan *plan, const struct piece *on_device,
                  const struct cut *cut, struct stream *stream) {
    if (!cut->count)
        return 0;
    struct pieces_arguments arguments = {
        on_device, (uint32_t)cut->count, team_for(cut->bytes / cut->count),
        plan->direction == DIRECTION_DOWN, pace_for(plan, cut->bytes / cut->count)};
    TRY(load_kernels(launcher));
    return launch(launcher, KERNEL_PIECES, cut->count * arguments.team, plan->sms, &arguments,
                  sizeof arguments, stream);
}

/* Launches the three kernels that fill `order`. */
static int sort_rows(struct launcher *launcher, struct scratch *scratch, unsigned sms,
                     struct rows_arguments *arguments, struct stream *stream) {
    uint64_t most = MIN(MAX(arguments->count / 4, 4096), BUCKETS_MAX);

    if (!scratch->sort)
        TRY(memory_create(launcher->device, MEMORY_GPU, sizeof(struct sort_space), &scratch->sort));
    arguments->sort = (struct sort_space *)scratch->sort->base;
    while (arguments->table_rows >> arguments->bucket_shift >= most)
        arguments->bucket_shift++;
    arguments->buckets = (uint32_t)(arguments->table_rows >> arguments->bucket_shift) + 1;

    size_t size = sizeof *arguments;
    TRY(launch(launcher, KERNEL_COUNT_ROWS, arguments->count, sms, arguments, size, stream));
    TRY(launch(launcher, KERNEL_SUM_BUCKETS, 1, sms, arguments, size, stream));
    return launch(launcher, KERNEL_PLACE_ROWS, arguments->count, sms, arguments, size, stream);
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
        .team = team_for(transfer->row_size),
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

static int launch_rows(struct launcher *launcher, struct scratch *scratch, const struct plan *plan,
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

    TRY(load_kernels(launcher));
    if (segments > 1 || (table_of(transfer)->kind != REGION_GPU && arguments.count >= SORT_LEAST))
        TRY(sort_rows(launcher, scratch, plan->sms, &arguments, stream));
    TRY(launch(launcher, KERNEL_ROWS, arguments.count * segments * arguments.team, plan->sms,
               &arguments, sizeof arguments, stream));
    /* The kernel skips bad rows by itself, so this check can run beside it. */
    return pageable ? check_indices(scratch->pinned->base, &arguments, part->next, &part->bad_entry)
                    : 0;
}

int launch_slice(struct launcher *launcher, struct scratch *scratch, const struct plan *plan,
                 struct cursor *cursor, uint64_t most_bytes, struct stream *stream,
                 uint64_t *bytes) {
    const struct transfer *transfer = cursor->transfer;

    if (has_rows(transfer)) {
        uint64_t entries = MIN(MAX(most_bytes / transfer->row_size, 1), LAUNCH_ENTRIES);
        struct cursor part = cursor_split(cursor, entries);
        int r = launch_rows(launcher, scratch, plan, &part, stream);
        cursor->bad_entry = part.bad_entry;
        *bytes += (part.end - part.next) * transfer->row_size;
        return r;
    }

    union pinned *pinned = (union pinned *)scratch->pinned->base;
    struct cut cut = {pinned->pieces, CUT_PIECES, most_bytes, SEGMENT, .on_device = true};
    TRY(cursor_cut(cursor, &cut));
    *bytes += cut.bytes;
    return launch_pieces(launcher, plan, (struct piece *)scratch->pinned->on_device, &cut, stream);
}
