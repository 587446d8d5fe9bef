#include "cuda/transfer/engine.h"

#include <stdio.h>

#include "cuda/pin.h"
#include "cuda/transfer/pool.h"
#include "cuda/transfer/scratch.h"
#include "proto/thread.h"

/* More than this many threads gain nothing: the link or the memory is the limit by then. */
#define THREADS_MAX 16
/* Each call of the driver's takes about 3 µs, so this many keep a step short. */
#define DMA_PIECES 32

/* Two CPUs are left for the thread that waits for the transfer, and for a mover. */
unsigned engine_default_threads(void) {
    int cpus = (int)thread_cpus(THREADS_MAX);
    return (unsigned)MIN(MAX(cpus - 2, MIN(cpus, 2)), THREADS_MAX);
}

int engine_create(struct device *device, const struct engine_options *options,
                  struct engine **out) {
    AUTO(engine_free) struct engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return fail_memory();
    engine->device = device;
    engine->options = *options;
    if (!options->threads)
        engine->options.threads = engine_default_threads();
    engine->gates[DIRECTION_UP].device = device;
    engine->gates[DIRECTION_DOWN].device = device;
    pthread_mutex_init(&engine->lock, NULL);
    TRY(contests_create(&engine->contests));
    TRY(scratches_create(device, &engine->scratches));
    TRY(pool_create(engine, &engine->pool));
    *out = TAKE(engine);
    return 0;
}

void engine_free(struct engine *engine) {
    if (!engine)
        return;
    pool_free(engine->pool);
    scratches_free(engine->scratches);
    contests_free(engine->contests);
    while (!SLIST_EMPTY(&engine->free_streams)) {
        struct job_stream *own = SLIST_FIRST(&engine->free_streams);
        SLIST_REMOVE_HEAD(&engine->free_streams, link);
        stream_free(engine->device, own->stream);
        free(own);
    }
    if (engine->spare_on_gpu)
        device_synchronize(engine->device);
    memory_free(engine->spare_on_host);
    memory_free(engine->spare_on_gpu);
    memory_free(engine->beacons);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

int job_stream_take(struct engine *engine, struct job_stream **out) {
    LOCKED(&engine->lock);
    *out = SLIST_FIRST(&engine->free_streams);
    if (*out)
        SLIST_REMOVE_HEAD(&engine->free_streams, link);
    if (*out || engine->job_streams == JOB_STREAMS_MAX)
        return 0;

    if (!engine->beacons)
        TRY(memory_create(engine->device, MEMORY_PINNED, JOB_STREAMS_MAX * CACHE_LINE,
                          &engine->beacons));
    AUTO_FREE struct job_stream *own = calloc(1, sizeof *own);
    if (!own)
        return fail_memory();
    TRY(stream_create(engine->device, &own->stream));
    own->beacon = beacon_at(engine->beacons, engine->job_streams++ * CACHE_LINE);
    *out = TAKE(own);
    return 0;
}

void job_stream_give_back(struct engine *engine, struct job_stream *own) {
    LOCKED(&engine->lock);
    SLIST_INSERT_HEAD(&engine->free_streams, own, link);
}

int dma_queue_piece(struct device *device, struct piece piece, enum direction direction,
                    struct stream *stream) {
    struct copy copy = {piece.to, piece.from, piece.size, 1};

    return direction == DIRECTION_WITHIN_GPU
               ? stream_copy_rows(device, stream, &copy)
               : stream_copy_in_pieces(device, stream, &copy, direction == DIRECTION_UP);
}

int dma_queue(struct engine *engine, struct cursor *cursor, uint64_t most_bytes,
              struct stream *stream, uint64_t *bytes) {
    enum direction direction = transfer_direction(cursor->transfer);
    struct piece pieces[DMA_PIECES];
    struct cut cut = {pieces, DMA_PIECES, most_bytes, most_bytes};

    TRY(cursor_cut(cursor, &cut));
    for (uint64_t i = 0; i < cut.count; i++)
        TRY(dma_queue_piece(engine->device, pieces[i], direction, stream));
    *bytes += cut.bytes;
    return 0;
}

void failure_note(struct failure *failure, int code, uint64_t entry) {
    if (code >= 0 || (failure->code && entry >= failure->entry))
        return;
    failure->code = code;
    failure->entry = entry;
    snprintf(failure->sentence, sizeof failure->sentence, "%s", error_message());
}

int failure_raise(const struct failure *failure) {
    return failure->code ? fail(failure->code, "%s", failure->sentence) : 0;
}
