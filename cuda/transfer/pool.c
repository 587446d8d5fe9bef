#include "cuda/transfer/pool.h"

#include "cuda/transfer/pack.h"
#include "proto/thread.h"

/* Up to this, doing the work takes less time than waking a thread for it. */
#define DIRECT_BYTES (128 * KIB)
#define DIRECT_ROWS 512
#define CHUNK_LEAST (64 * KIB)
/* Chunks shrink below this only so that each thread gets one. */
#define CHUNK_USUAL (512 * KIB)
/* The copies that a chunk may queue where each piece needs its own. */
#define CHUNK_COPIES 256
/* A program that transfers in a loop finds the threads awake. */
#define LINGER (200 * MICROSECOND)
/* While one tray crosses the link, its thread works on the other. */
#define TRAYS 2
/* The threads share these. With more, the copy engine loses time in switching. */
#define STREAMS 2

struct worker {
    struct pool *pool;
    pthread_t thread;
    bool running;
    struct stream *stream; /* one of the crew's */
    struct tray trays[TRAYS];
    struct task *tasks[TRAYS]; /* whose chunk is in that tray */
};

struct crew {
    struct memory *staging;
    struct stream *streams[STREAMS];
    unsigned size;
    struct worker workers[];
};

struct pool {
    struct engine *engine;

    pthread_mutex_t direct_lock;
    struct crew *direct; /* of one, with no thread: callers do its work */

    pthread_mutex_t lock; /* of what follows, and of the tasks */
    pthread_cond_t woken;
    struct crew *crew;
    TAILQ_HEAD(, task) tasks; /* that have chunks left */
    word_t listed;            /* how many, for those who look without the lock */
    bool closing;
};

static void unlist(struct pool *pool, struct task *task) {
    if (task->listed) {
        TAILQ_REMOVE(&pool->tasks, task, link);
        word_add(&pool->listed, -1);
    }
    task->listed = false;
}

/* After this the task's owner may free it. */
static void end_if_done(struct task *task) {
    if (!task->listed && !task->chunks_out)
        word_store(&task->ended, 1);
}

/* Chunks are taken in order and each is read whole, so the earliest failure is the first entry's.
 */
static void end_chunk(struct pool *pool, struct task *task, uint64_t bytes, int r, uint64_t entry) {
    LOCKED(&pool->lock);
    failure_note(&task->failure, r, entry);
    if (r < 0)
        unlist(pool, task);
    else
        task->bytes += bytes;
    task->chunks_out--;
    end_if_done(task);
}

static void finish_tray(struct worker *worker, unsigned which) {
    struct task *task = TAKE(worker->tasks[which]);
    struct tray *tray = &worker->trays[which];

    if (task)
        end_chunk(worker->pool, task, tray->cut.bytes,
                  tray_finish(worker->pool->engine, tray, task->plan), NO_ENTRY);
}

static void finish_trays(struct worker *worker) {
    for (unsigned which = 0; which < TRAYS; which++)
        finish_tray(worker, which);
}

/*
 * Chunks start small and grow, so that the link has work early and gets it evenly. They shrink
 * again toward the end, so that the threads end together.
 */
static uint64_t chunk_size(const struct pool *pool, const struct task *task) {
    uint64_t threads = pool->crew->size;
    uint64_t least = MIN(MAX(divide_up(task->plan->bytes, threads), CHUNK_LEAST), CHUNK_USUAL);
    uint64_t rising = least / 2 + task->chunks_taken * TRAY_SIZE / threads;
    uint64_t falling = MAX(excess(task->plan->bytes, task->bytes_taken) / threads, least);

    return round_up(MIN(MIN(rising, falling), TRAY_SIZE), 4 * KIB);
}

static void prepare_cut(struct tray *tray, const struct task *task, uint64_t size) {
    const struct transfer *transfer = task->cursor.transfer;
    bool many_copies =
        has_rows(transfer) && table_of(transfer)->kind == REGION_GPU && !task->by_kernel;

    tray->cut = (struct cut){tray->pieces, many_copies ? CHUNK_COPIES : TRAY_PIECES, size,
                             task->by_kernel ? SEGMENT : size};
}

/* A chunk that is taken. Whole rows are left unread, so that threads read them side by side. */
struct chunk {
    struct task *task;
    struct cursor cursor;
    bool unread;
    int result;
};

static struct chunk take_chunk(struct pool *pool, struct tray *tray) {
    LOCKED(&pool->lock);
    struct task *task = TAILQ_FIRST(&pool->tasks);
    if (!task)
        return (struct chunk){0};

    const struct transfer *transfer = task->cursor.transfer;
    uint64_t size = chunk_size(pool, task);
    prepare_cut(tray, task, size);
    /* The same for all of a task's chunks, since a cursor in mid-row cannot be split. */
    struct chunk chunk = {task, .unread = has_rows(transfer) && transfer->row_size <= SEGMENT};
    if (chunk.unread) {
        uint64_t rows = size / transfer->row_size;
        if (!pack_gathers(transfer, task->plan))
            rows = MIN(rows, tray->cut.most_pieces);
        chunk.cursor = cursor_split(&task->cursor, rows);
        task->bytes_taken += rows * transfer->row_size;
    } else {
        chunk.result = cursor_cut(&task->cursor, &tray->cut);
        chunk.cursor = task->cursor;
        task->bytes_taken += tray->cut.bytes;
    }
    task->chunks_taken++;
    task->chunks_out++;
    if (chunk.result < 0 || cursor_ended(&task->cursor)) {
        unlist(pool, task);
    } else {
        TAILQ_REMOVE(&pool->tasks, task, link);
        TAILQ_INSERT_TAIL(&pool->tasks, task, link);
    }
    return chunk;
}

/* Kernels all go to one stream, where they run one after another and so keep to the SM cap. */
static int send_tray(struct worker *worker, struct tray *tray, const struct task *task) {
    struct pool *pool = worker->pool;
    return tray_send(pool->engine, tray, task->plan, task->by_kernel,
                     task->by_kernel ? pool->crew->streams[0] : worker->stream);
}

static int send_in_turn(struct worker *worker, struct tray *tray, const struct task *task,
                        struct gate *gate) {
    struct turn turn = {0};
    int r = 0;

    /* The wait may be long, and must not keep another task from ending. */
    finish_trays(worker);
    for (uint64_t start = now_ns(); r == 0 && !gate_enter(gate, &turn); spin_turn(now_ns() - start))
        if (word_load(&task->cancelled))
            r = fail(-ECANCELED, "the transfer was cancelled");
    if (r == 0)
        r = send_tray(worker, tray, task);
    if (r == 0)
        r = beacon_wait(worker->pool->engine->device, &tray->beacon);
    gate_leave(gate, &turn);
    return r;
}

static int load_tray(struct tray *tray, struct chunk *chunk) {
    if (chunk->unread && pack_gathers(chunk->cursor.transfer, chunk->task->plan))
        return tray_gather(tray, &chunk->cursor);
    TRY(chunk->unread ? cursor_cut(&chunk->cursor, &tray->cut) : chunk->result);
    tray_fill(tray, chunk->task->plan);
    return 0;
}

static void begin_chunk(struct worker *worker, unsigned which, struct chunk *chunk) {
    struct tray *tray = &worker->trays[which];
    struct task *task = chunk->task;
    struct gate *gate = gate_of(worker->pool->engine, task->plan);
    int r = load_tray(tray, chunk);

    if (r == 0)
        r = gate_is_narrow(gate) ? send_in_turn(worker, tray, task, gate)
                                 : send_tray(worker, tray, task);
    if (r < 0)
        end_chunk(worker->pool, task, 0, r, chunk->cursor.bad_entry);
    else
        worker->tasks[which] = task;
}

/* Returns false when the pool closes. */
static bool await_task(struct pool *pool) {
    for (uint64_t start = now_ns(), waited = 0; waited < LINGER; waited = now_ns() - start) {
        if (word_load(&pool->listed))
            return true;
        spin_turn(waited);
    }
    LOCKED(&pool->lock);
    while (TAILQ_EMPTY(&pool->tasks) && !pool->closing)
        pthread_cond_wait(&pool->woken, &pool->lock);
    return !pool->closing;
}

static void *work(void *argument) {
    struct worker *worker = argument;

    for (unsigned which = 0;; which = (which + 1) % TRAYS) {
        finish_tray(worker, which);
        struct chunk chunk = take_chunk(worker->pool, &worker->trays[which]);
        if (chunk.task) {
            begin_chunk(worker, which, &chunk);
            continue;
        }
        finish_trays(worker);
        if (!await_task(worker->pool))
            return NULL;
    }
}

static void crew_free(struct device *device, struct crew *crew) {
    if (!crew)
        return;
    for (struct worker *worker = crew->workers; worker < crew->workers + crew->size; worker++)
        if (worker->running)
            pthread_join(worker->thread, NULL);
    for (unsigned i = 0; i < STREAMS; i++)
        stream_free(device, crew->streams[i]);
    memory_free(crew->staging);
    free(crew);
}

static int equip(struct pool *pool, struct crew *crew) {
    struct device *device = pool->engine->device;

    TRY(memory_create(device, MEMORY_PINNED, TRAY_MEMORY * TRAYS * crew->size, &crew->staging));
    for (unsigned i = 0; i < MIN(crew->size, STREAMS); i++)
        TRY(stream_create(device, &crew->streams[i]));
    for (unsigned i = 0; i < crew->size; i++) {
        struct worker *worker = &crew->workers[i];
        worker->pool = pool;
        for (unsigned which = 0; which < TRAYS; which++)
            tray_init(&worker->trays[which], crew->staging, TRAY_MEMORY * (i * TRAYS + which));
        worker->stream = crew->streams[i % STREAMS];
    }
    return 0;
}

static int crew_create(struct pool *pool, unsigned size, struct crew **out) {
    struct crew *crew = calloc(1, sizeof *crew + size * sizeof(struct worker));
    if (!crew)
        return fail_memory();
    crew->size = size;
    int r = equip(pool, crew);
    if (r < 0)
        crew_free(pool->engine->device, crew);
    else
        *out = crew;
    return r;
}

static int start_threads(struct pool *pool) {
    if (!pool->crew)
        TRY(crew_create(pool, pool->engine->options.threads, &pool->crew));
    for (unsigned i = 0; i < pool->crew->size; i++) {
        struct worker *worker = &pool->crew->workers[i];
        if (!worker->running)
            TRY(thread_start(&worker->thread, "pack", work, worker));
        worker->running = true;
    }
    return 0;
}

int pool_create(struct engine *engine, struct pool **out) {
    struct pool *pool = *out = calloc(1, sizeof *pool);
    if (!pool)
        return fail_memory();
    pool->engine = engine;
    /* It is held for moments, by threads that all start at once: spin before sleeping on it. */
    pool->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    pthread_mutex_init(&pool->direct_lock, NULL);
    pthread_cond_init(&pool->woken, NULL);
    TAILQ_INIT(&pool->tasks);
    return 0;
}

void pool_free(struct pool *pool) {
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->woken);
    pthread_mutex_unlock(&pool->lock);
    crew_free(pool->engine->device, pool->crew);
    crew_free(pool->engine->device, pool->direct);
    pthread_cond_destroy(&pool->woken);
    pthread_mutex_destroy(&pool->direct_lock);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

/* Whether the size of the transfer is certain, and its GPU side is one stretch. */
static bool is_direct(const struct task *task) {
    const struct transfer *transfer = task->cursor.transfer;

    return task->plan->bytes <= DIRECT_BYTES &&
           (transfer->kind == TRANSFER_COPY ||
            (has_rows(transfer) && table_of(transfer)->kind != REGION_GPU &&
             transfer->count <= DIRECT_ROWS));
}

static int run_direct(struct pool *pool, struct task *task) {
    LOCKED(&pool->direct_lock);
    if (!pool->direct)
        TRY(crew_create(pool, 1, &pool->direct));
    struct worker *worker = pool->direct->workers;
    struct tray *tray = worker->trays;

    tray->cut = (struct cut){tray->pieces, TRAY_PIECES, DIRECT_BYTES, DIRECT_BYTES};
    TRY(cursor_cut(&task->cursor, &tray->cut));
    tray_fill(tray, task->plan);
    gate_bypass(gate_of(pool->engine, task->plan));
    TRY(send_tray(worker, tray, task));
    TRY(tray_finish(pool->engine, tray, task->plan));
    task->bytes = tray->cut.bytes;
    return 0;
}

int pool_submit(struct pool *pool, struct task *task) {
    if (is_direct(task)) {
        int r = run_direct(pool, task);
        failure_note(&task->failure, r, task->cursor.bad_entry);
        word_store(&task->ended, 1);
        return 0;
    }

    task->by_kernel = pack_uses_kernel(task->cursor.transfer, task->plan);
    {
        LOCKED(&pool->lock);
        TRY(start_threads(pool));
        task->listed = true;
        TAILQ_INSERT_TAIL(&pool->tasks, task, link);
        word_add(&pool->listed, 1);
    }
    pthread_cond_broadcast(&pool->woken);
    return 0;
}

void pool_cancel(struct pool *pool, struct task *task) {
    LOCKED(&pool->lock);
    word_store(&task->cancelled, 1);
    unlist(pool, task);
    end_if_done(task);
}
