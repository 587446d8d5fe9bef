#include "daemon/transfer/task.h"

#include <stdio.h>

static struct region *region_in_role(struct transfer *transfer, enum role role) {
    struct region *regions[ROLE_COUNT] = {&transfer->to, &transfer->from, &transfer->list};
    return regions[role];
}

int task_use(struct task *task, enum role role, struct buffer *buffer, uint64_t offset,
             uint64_t size) {
    /* So that a refused transfer is counted under its direction. */
    if (buffer->state->spec.on_gpu)
        region_in_role(&task->transfer, role)->kind = REGION_GPU;
    TRY(buffer_check_region(buffer->state, role_names[role], offset, &size));
    task->extents[role] = (struct extent){buffer_keep(buffer), NULL, offset, size};
    if (role != ROLE_TO)
        return 0;

    /* We count ourselves in and then look, and a freeze does the reverse, so one sees the other. */
    task->writing = true;
    word_add(&buffer->writers, 1);
    word_fence();
    return word_load(&buffer->sealed) ? buffer_fail_frozen(buffer->state) : 0;
}

/* How much of a region the transfer can touch. Lists may name any byte of a table. */
static uint64_t reach(const struct task *task, enum role role) {
    const struct transfer *transfer = &task->transfer;
    uint64_t size = task->extents[role].size;
    uint64_t unit;

    if (transfer->kind == TRANSFER_COPY)
        unit = 1;
    else if (role == ROLE_LIST)
        unit =
            transfer->kind == TRANSFER_BATCH ? sizeof(struct transfer_range) : transfer->index_size;
    else if (transfer->kind == (role == ROLE_TO ? TRANSFER_GATHER : TRANSFER_SCATTER))
        unit = transfer->row_size;
    else
        return size;
    return unit && transfer->count <= size / unit ? transfer->count * unit : size;
}

static bool writes_into(const struct task *writer, const struct task *other) {
    const struct extent *to = &writer->extents[ROLE_TO];

    for (enum role role = 0; to->buffer && role < ROLE_COUNT; role++) {
        const struct extent *extent = &other->extents[role];
        if (extent->buffer == to->buffer && extent->offset < to->offset + reach(writer, ROLE_TO) &&
            to->offset < extent->offset + reach(other, role))
            return true;
    }
    return false;
}

bool tasks_conflict(const struct task *a, const struct task *b) {
    return writes_into(a, b) || writes_into(b, a);
}

void task_end(struct task *task, int result) {
    task->ended = true;
    task->result = MIN(result, 0);
    if (result < 0)
        snprintf(task->error, sizeof task->error, "%s", error_message());
    if (task->job)
        task->outcome = transfer_outcome(task->job);
    if (task->job)
        transfer_free(TAKE(task->job));
    if (task->writing)
        word_add(&task->extents[ROLE_TO].buffer->writers, -1);
    for (enum role role = 0; role < ROLE_COUNT; role++)
        buffer_drop(TAKE(task->extents[role].buffer));
}

static const void *hot_rows_for(const struct task *task) {
    const struct extent *table = &task->extents[ROLE_FROM];
    const struct buffer_state *state = table->buffer ? table->buffer->state : NULL;

    bool usable = task->transfer.kind == TRANSFER_GATHER && state && word_load(&state->hot_rows) &&
                  state->hot_row_size == task->transfer.row_size && table->size == state->spec.size;
    return usable ? table->buffer->hot->base : NULL;
}

/* Leaves `job` NULL while a buffer is being pinned again after a restart. */
static int start(struct task *task, struct engine *engine) {
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        const struct extent *extent = &task->extents[role];
        if (extent->buffer && !word_load(&extent->buffer->ready))
            return 0;
        *region_in_role(&task->transfer, role) =
            extent->buffer ? region_of(extent->buffer->memory, extent->offset, extent->size)
                           : region_pageable(extent->data, extent->size);
    }
    task->transfer.hot = hot_rows_for(task);
    return transfer_start(engine, &task->transfer, &task->job);
}

bool task_step(struct task *task, struct engine *engine, bool cancel) {
    int r = 0;

    if (task->ended)
        return true;
    if (!task->job)
        r = cancel ? fail(-ECANCELED, "the transfer was cancelled") : start(task, engine);
    else if (cancel)
        transfer_cancel(task->job);
    if (r == 0 && task->job)
        r = transfer_step(task->job);
    if (r != 0)
        task_end(task, r);
    return task->ended;
}

struct sample task_sample(const struct task *task) {
    return (struct sample){
        .route = task->outcome.route,
        .direction = transfer_direction(&task->transfer),
        .bytes = task->outcome.bytes,
        .latency = excess(now_ns(), task->submitted_at),
        .failed = task->result < 0,
    };
}
