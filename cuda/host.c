/*
 * The `host` device. "GPU" memory is a memfd, and a stream is a thread with a queue, so work is as
 * asynchronous as on a GPU, and code that forgets to wait fails here too.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/queue.h>

#include "cuda/memfd.h"
#include "proto/error.h"
#include "proto/thread.h"

/* CUDA's names for the default streams are the values below this one. */
#define FIRST_REAL_STREAM 3

/* One recording of a marker. Those who wait for it keep it, even if the marker is recorded anew. */
struct mark {
    unsigned references;
    bool reached;
};

struct marker {
    struct mark *mark;
};

struct work {
    STAILQ_ENTRY(work) link;
    enum {
        WORK_COPY,
        WORK_ZERO,
        WORK_STORE,
        WORK_KERNEL,
        WORK_REACH,
        WORK_FOLLOW,
    } kind;
    uint64_t number; /* in the order of queueing, over all streams */
    struct copy copy;
    word_t *word;
    uint64_t value;
    struct mark *mark;
    const struct kernel *kernel;
    unsigned blocks;
    max_align_t arguments[];
};

struct stream {
    LIST_ENTRY(stream) link;
    STAILQ_HEAD(, work) queue;
    uint64_t queued, ended;
    bool closing;
    pthread_cond_t work_queued;
    pthread_t thread;
};

/* Like a GPU's primary context, these belong to the process. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_ended = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, stream) streams;
static uint64_t next_number;

struct host {
    struct device device;
    struct stream *default_stream;
};

static struct stream *resolve(struct device *device, struct stream *stream) {
    struct host *host = CONTAINER_OF(device, struct host, device);
    return (uintptr_t)stream < FIRST_REAL_STREAM ? host->default_stream : stream;
}

static void mark_drop(struct mark *mark) {
    if (mark && --mark->references == 0)
        free(mark);
}

static void perform(const struct work *work) {
    const struct copy *copy = &work->copy;

    if (work->kind == WORK_COPY)
        for (size_t row = 0; row < copy->rows && copy->width; row++)
            memcpy((char *)copy->to + row * copy->to_pitch,
                   (const char *)copy->from + row * copy->from_pitch, copy->width);
    else if (work->kind == WORK_ZERO)
        memset(copy->to, 0, copy->width);
    else if (work->kind == WORK_STORE)
        word_store(work->word, work->value);
    else if (work->kind == WORK_KERNEL)
        work->kernel->on_host(work->arguments, work->blocks);
}

static void *stream_run(void *argument) {
    struct stream *stream = argument;

    LOCKED(&lock);
    while (!stream->closing || !STAILQ_EMPTY(&stream->queue)) {
        struct work *work = STAILQ_FIRST(&stream->queue);
        if (!work) {
            pthread_cond_wait(&stream->work_queued, &lock);
            continue;
        }
        pthread_mutex_unlock(&lock);
        perform(work);
        pthread_mutex_lock(&lock);

        while (work->kind == WORK_FOLLOW && !work->mark->reached)
            pthread_cond_wait(&work_ended, &lock);
        if (work->kind == WORK_REACH)
            work->mark->reached = true;
        STAILQ_REMOVE_HEAD(&stream->queue, link);
        mark_drop(work->mark);
        free(work);
        stream->ended++;
        pthread_cond_broadcast(&work_ended);
    }
    return NULL;
}

/* The caller holds the lock. */
static int enqueue_locked(struct stream *stream, const struct work *wanted, const void *arguments,
                          size_t arguments_size) {
    struct work *work = malloc(sizeof *work + arguments_size);
    if (!work)
        return fail_memory();
    *work = *wanted;
    work->number = next_number++;
    if (arguments_size)
        memcpy(work->arguments, arguments, arguments_size);
    if (work->mark)
        work->mark->references++;
    STAILQ_INSERT_TAIL(&stream->queue, work, link);
    stream->queued++;
    pthread_cond_signal(&stream->work_queued);
    return 0;
}

static int enqueue(struct device *device, struct stream *stream, const struct work *work) {
    LOCKED(&lock);
    return enqueue_locked(resolve(device, stream), work, NULL, 0);
}

static int host_stream_create(struct device *device, struct stream **out) {
    AUTO_FREE struct stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return fail_memory();
    STAILQ_INIT(&stream->queue);
    pthread_cond_init(&stream->work_queued, NULL);
    TRY(thread_start(&stream->thread, "host-stream", stream_run, stream));

    LOCKED(&lock);
    LIST_INSERT_HEAD(&streams, stream, link);
    *out = TAKE(stream);
    return 0;
}

static void host_stream_free(struct device *device, struct stream *stream) {
    pthread_mutex_lock(&lock);
    stream->closing = true;
    pthread_cond_signal(&stream->work_queued);
    pthread_mutex_unlock(&lock);
    pthread_join(stream->thread, NULL);

    LOCKED(&lock);
    LIST_REMOVE(stream, link);
    pthread_cond_destroy(&stream->work_queued);
    free(stream);
}

static int host_stream_done(struct device *device, struct stream *stream) {
    LOCKED(&lock);
    return STAILQ_EMPTY(&resolve(device, stream)->queue);
}

static int host_stream_wait(struct device *device, struct stream *stream) {
    LOCKED(&lock);
    stream = resolve(device, stream);
    for (uint64_t queued = stream->queued; stream->ended < queued;)
        pthread_cond_wait(&work_ended, &lock);
    return 0;
}

static bool work_older_than(uint64_t number) {
    const struct stream *stream;
    LIST_FOREACH(stream, &streams, link)
        if (!STAILQ_EMPTY(&stream->queue) && STAILQ_FIRST(&stream->queue)->number < number)
            return true;
    return false;
}

static int host_synchronize(struct device *device) {
    LOCKED(&lock);
    for (uint64_t number = next_number; work_older_than(number);)
        pthread_cond_wait(&work_ended, &lock);
    return 0;
}

static int host_copy(struct device *device, struct stream *stream, const struct copy *copy) {
    return enqueue(device, stream, &(struct work){.kind = WORK_COPY, .copy = *copy});
}

static int host_zero(struct device *device, struct stream *stream, void *to, size_t size) {
    return enqueue(device, stream,
                   &(struct work){.kind = WORK_ZERO, .copy = {.to = to, .width = size}});
}

static int host_store(struct device *device, struct stream *stream, word_t *word, uint64_t value) {
    return enqueue(device, stream,
                   &(struct work){.kind = WORK_STORE, .word = word, .value = value});
}

static int host_load(struct device *device, const struct kernel *kernel, struct function **out) {
    *out = (struct function *)kernel;
    return 0;
}

static int host_launch(struct device *device, struct stream *stream, const struct launch *launch) {
    struct work work = {.kind = WORK_KERNEL,
                        .kernel = (const struct kernel *)launch->function,
                        .blocks = launch->blocks};
    LOCKED(&lock);
    return enqueue_locked(resolve(device, stream), &work, launch->arguments,
                          launch->arguments_size);
}

static int host_follow(struct device *device, struct stream *stream, struct marker *marker) {
    LOCKED(&lock);
    struct work work = {.kind = WORK_FOLLOW, .mark = marker->mark};
    return marker->mark ? enqueue_locked(resolve(device, stream), &work, NULL, 0) : 0;
}

static int host_marker_create(struct device *device, struct marker **marker) {
    *marker = calloc(1, sizeof **marker);
    return *marker ? 0 : fail_memory();
}

static void host_marker_free(struct device *device, struct marker *marker) {
    LOCKED(&lock);
    mark_drop(marker->mark);
    free(marker);
}

static int host_marker_record(struct device *device, struct marker *marker, struct stream *stream) {
    struct mark *mark = calloc(1, sizeof *mark);
    if (!mark)
        return fail_memory();

    LOCKED(&lock);
    mark_drop(marker->mark);
    mark->references = 1;
    marker->mark = mark;
    int r = enqueue_locked(resolve(device, stream),
                           &(struct work){.kind = WORK_REACH, .mark = mark}, NULL, 0);
    mark->reached = r < 0;
    return r;
}

static int host_marker_done(struct device *device, struct marker *marker) {
    LOCKED(&lock);
    return !marker->mark || marker->mark->reached;
}

static int host_marker_wait(struct device *device, struct marker *marker) {
    LOCKED(&lock);
    while (marker->mark && !marker->mark->reached)
        pthread_cond_wait(&work_ended, &lock);
    return 0;
}

static int host_memory(struct device *device, uint64_t *free, uint64_t *total) {
    return host_memory_left(free, total);
}

/* A simulated device maps this descriptor, as a real one's driver would attach to a dma-buf. */
static int host_dma_buf(const struct memory *memory) {
    int fd = fcntl(memory->fd, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? fail_errno("cannot copy a descriptor") : fd;
}

static int host_pin(struct device *device, void *host, size_t size, bool read_only, void **out) {
    *out = host;
    return 0;
}

static void host_unpin(struct device *device, void *host) {
    /* Nothing was pinned: the CPU does the copying. */
}

static int host_locate(struct device *device, const void *pointer, size_t size,
                       struct location *location) {
    return 0;
}

static int host_stream_check_live(struct device *device, struct stream *stream) {
    return 0;
}

static int host_prepare_drains(struct device *device) {
    return 0;
}

static int host_flush(struct device *device) {
    word_fence();
    return 0;
}

static void host_close(struct device *device) {
    struct host *host = CONTAINER_OF(device, struct host, device);
    host_stream_free(device, host->default_stream);
    free(host);
}

static const struct device_ops host_ops = {
    .close = host_close,
    .prepare_drains = host_prepare_drains,
    .synchronize = host_synchronize,
    .memory_left = host_memory,
    .gpu_create = memfd_allocate,
    .gpu_map = memfd_map,
    .gpu_unmap = memfd_unmap,
    .dma_buf = host_dma_buf,
    .pin = host_pin,
    .unpin = host_unpin,
    .locate = host_locate,
    .flush_remote_writes = host_flush,
    .load = host_load,
    .stream_create = host_stream_create,
    .stream_free = host_stream_free,
    .stream_check_live = host_stream_check_live,
    .stream_done = host_stream_done,
    .stream_wait = host_stream_wait,
    .copy = host_copy,
    .zero = host_zero,
    .store = host_store,
    .launch = host_launch,
    .follow = host_follow,
    .marker_create = host_marker_create,
    .marker_free = host_marker_free,
    .marker_record = host_marker_record,
    .marker_done = host_marker_done,
    .marker_wait = host_marker_wait,
};

int host_device_open(struct device **out) {
    AUTO_FREE struct host *host = calloc(1, sizeof *host);
    if (!host)
        return fail_memory();
    host->device = (struct device){
        .ops = &host_ops,
        .is_host = true,
        .id = "host",
        .name = "the host back end",
        .index = -1,
        .numa_node = -1,
        .sms = 4,
        .granularity = (size_t)getpagesize(),
        .link_rate = 10 * GIB, /* about what one core copies */
    };
    TRY(host_stream_create(&host->device, &host->default_stream));
    *out = &TAKE(host)->device;
    return 0;
}
