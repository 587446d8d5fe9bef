/* One transfer between buffers, from its acceptance to its result. It runs on the carrier. */
#pragma once

#include "daemon/transfer/buffer.h"

/* Bytes in a buffer; or without one, in the daemon's own memory. */
struct extent {
    struct buffer *buffer;
    void *data;
    uint64_t offset, size;
};

struct task {
    struct transfer transfer; /* its regions are set when it starts */
    struct extent extents[ROLE_COUNT];
    uint64_t submitted_at;
    struct transfer_job *job;
    struct outcome outcome;
    bool writing, ended;
    int result;
    char error[RESULT_TEXT_SIZE];
};

/* Takes a reference to the buffer. A size of 0 is all the rest. */
int task_use(struct task *, enum role, struct buffer *, uint64_t offset, uint64_t size);
/* Whether one of the two writes what the other touches. */
bool tasks_conflict(const struct task *, const struct task *);

/* Starts it or moves it on, and returns whether it has ended. By then it holds nothing. */
bool task_step(struct task *, struct engine *, bool cancel);
/* Ends a task that has not started. If `result` is negative, the present error is its error. */
void task_end(struct task *, int result);

/* What the statistics count of a task that has just ended. */
struct sample task_sample(const struct task *);
