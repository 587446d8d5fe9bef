#include "cuda/transfer/pool.h"

#include "cuda/transfer/chunk.h"
#include "proto/spinlock.h"
#include "proto/thread.h"

/* Up to this, doing the work takes less time than waking a thread for it. */
#define DIRECT_BYTES (128 * KIB)
#define DIRECT_ROWS 512
/* Each may need a call of its own. */
#define DIRECT_RANGES 32
/* A program that transfers in a loop finds the threads awake. */
#define LINGER (200 * MICROSECOND)
/* While one tray crosses the link, its thread works on the other. */
#define TRAYS 2
/* Packings take turns, and each turn is worth a tray. */
#define LOTS_PER_TURN (TRAY_SIZE / LOT_SIZE)
/* The threads share these. One fills the pauses of the other, and more gain nothing. */
#define STREAMS 2

/* How long a thread that needs its tray back leaves the sending to pool_help(). */
#define HELP_PATIENCE (20 * MICROSECOND)
/* And one that needs a lot. They come back many at a time, after a longer copy. */
#define BELT_PATIENCE (200 * MICROSECOND)

/* A tray, and the chunk that is in it. */
struct berth {
    struct packing *packing; /* NULL if it is empty */
    struct stream *stream;   /* one of the crew's */
    struct berth *next_ready;
    word_t ready; /* loaded, and for any thread to send */
    struct failure failure;
    struct tray tray;
};

struct packer {
    struct pool *pool;
    pthread_t thread;
    bool running;
    struct berth berths[TRAYS];
    struct transfer_range ranges[TRAY_PIECES]; /* of the chunk that it took last */
};

struct crew {
    struct memory *staging;
    struct stream *streams[STREAMS];
    unsigned size;
    struct packer packers[];
};

struct pool {
    struct engine *engine;

    _Atomic(struct berth *) ready; /* a stack */
    _Atomic(struct belt *) belt;   /* from the first packing that suits it on */
    pthread_mutex_t calls_lock;    /* for many calls in a row, which a rival would slow */

    pthread_mutex_t direct_lock;
    struct crew *direct; /* of one, with no thread: callers do its work */

    pthread_mutex_t crew_lock; /* to start the threads, and for their sleep */
    pthread_cond_t woken;
    struct crew *crew;
    bool closing;
    word_t listed; /* how many packings, for those who look without the lock */

    struct spinlock lock;           /* of the list, and of the packings */
    TAILQ_HEAD(, packing) packings; /* that have chunks left */
};

static void unlist(struct pool *pool, struct packing *packing) {
    if (packing->listed) {
        TAILQ_REMOVE(&pool->packings, packing, link);
        word_add(&pool->listed, -1);
    }
    packing->listed = false;
}

/* After this the packing's owner may free it. */
static void end_if_done(struct packing *packing) {
    if (!packing->listed && !packing->chunks_out)
        word_store(&packing->ended, 1);
}

/* Chunks are taken in order and each is read whole, so the earliest failure is the first entry's.
 */
static void end_chunks(struct pool *pool, struct delivery delivery, uint64_t entry) {
    struct packing *packing = delivery.packing;

    SPIN_LOCKED(&pool->lock);
    failure_note(&packing->failure, delivery.result, entry);
    if (delivery.result < 0)
        unlist(pool, packing);
    else
        packing->bytes += delivery.bytes;
    packing->chunks_out -= delivery.chunks;
    end_if_done(packing);
}

/* Kernels all go to one stream, where they run one after another and so keep to the SM cap. */
static int send_tray(struct pool *pool, struct berth *berth) {
    struct tray *tray = &berth->tray;
    const struct plan *plan = berth->packing->plan;

    if (tray->crossing.size || plan->direction == DIRECTION_WITHIN_HOST)
        return tray_send(pool->engine, tray, plan, berth->stream);
    LOCKED(&pool->calls_lock);
    return tray_send(pool->engine, tray, plan,
                     tray->by_kernel ? pool->crew->streams[0] : berth->stream);
}

static void leave_ready(struct pool *pool, struct berth *berth) {
    word_store(&berth->ready, 1);
    berth->next_ready = atomic_load(&pool->ready);
    while (!atomic_compare_exchange_weak(&pool->ready, &berth->next_ready, berth))
        continue;
}

void pool_help(struct pool *pool) {
    struct belt *belt = atomic_load(&pool->belt);

    for (struct delivery delivery; belt && belt_step(belt, &delivery);)
        end_chunks(pool, delivery, NO_ENTRY);
    if (!atomic_load(&pool->ready))
        return;
    for (struct berth *berth = atomic_exchange(&pool->ready, NULL), *next; berth; berth = next) {
        next = berth->next_ready;
        failure_note(&berth->failure, send_tray(pool, berth), NO_ENTRY);
        word_store(&berth->ready, 0);
    }
}

static void empty_berth(struct pool *pool, struct berth *berth) {
    if (!berth->packing)
        return;
    for (uint64_t start = now_ns(); word_load(&berth->ready);) {
        uint64_t waited = now_ns() - start;
        if (waited > HELP_PATIENCE)
            pool_help(pool);
        spin_turn(waited);
    }
    int r = failure_raise(&berth->failure);
    if (r == 0)
        r = tray_finish(pool->engine, &berth->tray, berth->packing->plan);
    berth->failure.code = 0;
    end_chunks(pool, (struct delivery){TAKE(berth->packing), 1, berth->tray.cut.bytes, r},
               NO_ENTRY);
}

/* While the gate is narrow, trays take turns there instead. */
static bool wants_lot(struct pool *pool, const struct packing *packing) {
    return chunks_suit_belt(packing) && !gate_is_narrow(gate_of(pool->engine, packing->plan));
}

/* Gives no packing if none is listed, or if the one whose turn it is finds the belt full. */
static struct chunk take_chunk(struct packer *packer, struct tray *tray) {
    struct pool *pool = packer->pool;

    SPIN_LOCKED(&pool->lock);
    struct packing *packing = TAILQ_FIRST(&pool->packings);
    if (!packing)
        return (struct chunk){0};

    struct chunk chunk = {packing, tray};
    if (wants_lot(pool, packing) && !(chunk.lot = belt_take(pool->belt)))
        return (struct chunk){0};
    chunk_take(&chunk, pool->crew->size, packer->ranges);
    packing->chunks_out++;
    bool turn_over = !chunk.lot || packing->chunks_taken % LOTS_PER_TURN == 0;
    if (chunk.result < 0 || cursor_ended(&packing->cursor)) {
        unlist(pool, packing);
    } else if (turn_over && TAILQ_NEXT(packing, link)) {
        TAILQ_REMOVE(&pool->packings, packing, link);
        TAILQ_INSERT_TAIL(&pool->packings, packing, link);
    }
    return chunk;
}

static int send_in_turn(struct packer *packer, struct berth *berth, struct gate *gate) {
    struct gate_pass turn = {0};
    int r = 0;

    /* The wait may be long, and must not keep another packing from ending. */
    for (struct berth *other = packer->berths; other < packer->berths + TRAYS; other++)
        if (other != berth)
            empty_berth(packer->pool, other);
    for (uint64_t start = now_ns(); r == 0 && !gate_enter(gate, &turn); spin_turn(now_ns() - start))
        if (word_load(&berth->packing->cancelled))
            r = fail(-ECANCELED, "the transfer was cancelled");
    if (r == 0)
        r = send_tray(packer->pool, berth);
    if (r == 0)
        r = beacon_wait(packer->pool->engine->device, &berth->tray.beacon);
    gate_leave(gate, &turn);
    return r;
}

static int begin_tray(struct packer *packer, struct berth *berth, struct chunk *chunk) {
    struct gate *gate = gate_of(packer->pool->engine, chunk->packing->plan);

    berth->packing = chunk->packing;
    if (gate_is_narrow(gate))
        return send_in_turn(packer, berth, gate);
    if (!berth->tray.crossing.size)
        return send_tray(packer->pool, berth);
    leave_ready(packer->pool, berth);
    return 0;
}

static void begin_chunk(struct packer *packer, struct berth *berth, struct chunk *chunk) {
    int r = chunk_load(chunk);

    if (r == 0 && chunk->lot)
        belt_load(chunk->lot);
    else if (chunk->lot)
        belt_drop(packer->pool->belt, chunk->lot);
    else if (r == 0)
        r = begin_tray(packer, berth, chunk);
    if (r < 0) {
        berth->packing = NULL;
        end_chunks(packer->pool, (struct delivery){chunk->packing, 1, 0, r},
                   chunk->cursor.bad_entry);
    }
}

static void await_lot(struct pool *pool) {
    struct belt *belt = atomic_load(&pool->belt);

    for (uint64_t start = now_ns(); belt && belt_is_full(belt) && word_load(&pool->listed);) {
        uint64_t waited = now_ns() - start;
        if (waited > BELT_PATIENCE)
            pool_help(pool);
        spin_turn(waited);
    }
}

/* Returns false when the pool closes. */
static bool await_packing(struct pool *pool) {
    for (uint64_t start = now_ns(), waited = 0; waited < LINGER; waited = now_ns() - start) {
        if (word_load(&pool->listed))
            return true;
        spin_turn(waited);
    }
    LOCKED(&pool->crew_lock);
    while (!word_load(&pool->listed) && !pool->closing)
        pthread_cond_wait(&pool->woken, &pool->crew_lock);
    return !pool->closing;
}

static void *work(void *argument) {
    struct packer *packer = argument;
    struct pool *pool = packer->pool;

    for (unsigned which = 0;; which = (which + 1) % TRAYS) {
        struct berth *berth = &packer->berths[which];
        empty_berth(pool, berth);
        struct chunk chunk = take_chunk(packer, &berth->tray);
        if (chunk.packing) {
            begin_chunk(packer, berth, &chunk);
            continue;
        }
        for (unsigned other = 0; other < TRAYS; other++)
            empty_berth(pool, &packer->berths[other]);
        await_lot(pool);
        if (!await_packing(pool))
            return NULL;
    }
}

static void crew_free(struct device *device, struct crew *crew) {
    if (!crew)
        return;
    for (struct packer *packer = crew->packers; packer < crew->packers + crew->size; packer++)
        if (packer->running)
            pthread_join(packer->thread, NULL);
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
        struct packer *packer = &crew->packers[i];
        packer->pool = pool;
        for (unsigned which = 0; which < TRAYS; which++) {
            struct berth *berth = &packer->berths[which];
            tray_init(&berth->tray, crew->staging, TRAY_MEMORY * (i * TRAYS + which));
            berth->stream = crew->streams[i % STREAMS];
        }
    }
    return 0;
}

static int crew_create(struct pool *pool, unsigned size, struct crew **out) {
    struct crew *crew = calloc(1, sizeof *crew + size * sizeof(struct packer));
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
        struct packer *packer = &pool->crew->packers[i];
        if (!packer->running)
            TRY(thread_start(&packer->thread, "pack", work, packer));
        packer->running = true;
    }
    return 0;
}

static int start_belt(struct pool *pool) {
    struct belt *belt;

    TRY(belt_create(pool->engine->device, pool->crew->size, &belt));
    atomic_store(&pool->belt, belt);
    return 0;
}

int pool_create(struct engine *engine, struct pool **out) {
    struct pool *pool = *out = calloc(1, sizeof *pool);
    if (!pool)
        return fail_memory();
    pool->engine = engine;
    pthread_mutex_init(&pool->crew_lock, NULL);
    pthread_mutex_init(&pool->calls_lock, NULL);
    pthread_mutex_init(&pool->direct_lock, NULL);
    pthread_cond_init(&pool->woken, NULL);
    TAILQ_INIT(&pool->packings);
    return 0;
}

void pool_free(struct pool *pool) {
    if (!pool)
        return;
    pthread_mutex_lock(&pool->crew_lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->woken);
    pthread_mutex_unlock(&pool->crew_lock);
    crew_free(pool->engine->device, pool->crew);
    crew_free(pool->engine->device, pool->direct);
    belt_free(pool->belt);
    pthread_cond_destroy(&pool->woken);
    pthread_mutex_destroy(&pool->direct_lock);
    pthread_mutex_destroy(&pool->calls_lock);
    pthread_mutex_destroy(&pool->crew_lock);
    free(pool);
}

bool pool_runs_direct(const struct transfer *transfer, const struct plan *plan) {
    if (plan->bytes > DIRECT_BYTES)
        return false;
    if (transfer->kind == TRANSFER_BATCH)
        return transfer->count <= DIRECT_RANGES;
    return transfer->kind == TRANSFER_COPY ||
           (table_of(transfer)->kind != REGION_GPU && transfer->count <= DIRECT_ROWS);
}

static int run_direct(struct pool *pool, struct packing *packing) {
    LOCKED(&pool->direct_lock);
    if (!pool->direct)
        TRY(crew_create(pool, 1, &pool->direct));
    struct berth *berth = pool->direct->packers->berths;
    struct tray *tray = &berth->tray;

    tray->cut = (struct cut){tray->pieces, TRAY_PIECES, DIRECT_BYTES, DIRECT_BYTES};
    TRY(cursor_cut(&packing->cursor, &tray->cut));
    tray_load(tray, packing->plan, false);
    gate_bypass(gate_of(pool->engine, packing->plan));
    TRY(tray_send(pool->engine, tray, packing->plan, berth->stream));
    TRY(tray_finish(pool->engine, tray, packing->plan));
    packing->bytes = tray->cut.bytes;
    return 0;
}

int pool_submit(struct pool *pool, struct packing *packing) {
    if (pool_runs_direct(packing->cursor.transfer, packing->plan)) {
        int r = run_direct(pool, packing);
        failure_note(&packing->failure, r, packing->cursor.bad_entry);
        /* A batch may have grown since it was measured, and then the threads take the rest. */
        if (r < 0 || cursor_ended(&packing->cursor)) {
            word_store(&packing->ended, 1);
            return 0;
        }
    }

    packing->by_kernel = tray_uses_kernel(packing->cursor.transfer, packing->plan);
    {
        LOCKED(&pool->crew_lock);
        TRY(start_threads(pool));
        if (!pool->belt && chunks_suit_belt(packing))
            TRY(start_belt(pool));
        SPIN_LOCKED(&pool->lock);
        packing->listed = true;
        TAILQ_INSERT_TAIL(&pool->packings, packing, link);
        word_add(&pool->listed, 1);
    }
    pthread_cond_broadcast(&pool->woken);
    return 0;
}

void pool_cancel(struct pool *pool, struct packing *packing) {
    SPIN_LOCKED(&pool->lock);
    word_store(&packing->cancelled, 1);
    unlist(pool, packing);
    end_if_done(packing);
}
