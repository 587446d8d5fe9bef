#include "cuda/drain/resident.h"

#include <string.h>

#include "cuda/drain/mailbox.h"
#include "proto/error.h"

/* More threads copy no faster, and leave less of the SM to others. */
#define THREADS 256
/* The kernel ends by itself after this, so that a stopped daemon cannot keep the GPU. */
#define LIFETIME (500 * MILLISECOND)
/* After this many steps without progress, ask the driver whether the kernel is alive. */
#define PATIENCE 100000

struct resident {
    const struct drain_plan *plan;
    struct function *function;
    struct stream *stream;
    struct memory *shared;
    struct resident_signals *signals;
    struct mailbox *mailboxes;
    unsigned blocks;
    uint64_t job_size;
    bool running;
    unsigned idle_steps;

    uint64_t position, offset; /* the next byte to hand out */
    uint64_t posted, finished; /* jobs; job n is number n / blocks of block n % blocks */
    uint64_t landed_after[];   /* for each job that is out: the pages that are whole with it */
};

static bool serve_mailbox(const struct resident_arguments *arguments, struct mailbox *box) {
    uint64_t number = word_load(&box->finished);
    const word_t *words = box->jobs[number % MAILBOX_JOBS];
    struct job job;

    if (!job_unpack(number, word_load(&words[0]), word_load(&words[1]), &job))
        return false;
    if (job.from == JOB_ZEROS)
        memset(arguments->ring + job.to, 0, job.size);
    else
        memcpy(arguments->ring + job.to, arguments->slots + job.from, job.size);
    word_store(&box->finished, number + 1);
    return true;
}

static void resident_on_host(const void *untyped, unsigned blocks) {
    const struct resident_arguments *arguments = untyped;
    uint64_t start = now_ns();
    uint64_t last_job = start;

    while (!word_load(&arguments->signals->stop)) {
        uint64_t now = now_ns();
        if (now - start > arguments->lifetime_ns) {
            word_store(&arguments->signals->expired, 1);
            return;
        }
        spin_turn(now - last_job);
        for (unsigned block = 0; block < blocks; block++)
            if (serve_mailbox(arguments, &arguments->mailboxes[block]))
                last_job = now;
    }
}

DECLARE_IMAGE(resident);
static const struct kernel kernel = {IMAGE(resident), "drain_resident", resident_on_host,
                                     .resident = true};

/* Small enough that full slots keep every block busy, large enough to outweigh the polling. */
static uint64_t job_size_for(const struct drain_plan *plan, unsigned blocks) {
    uint64_t share = plan->shape->slots * plan->shape->page_size / blocks;
    uint64_t size = 16 * KIB;

    /* With two jobs a block copies while it waits for the link, at a cost to whoever shares its SM.
     */
    if (!plan->device->mps && share >= 64 * KIB)
        share /= 2;
    while (size < 256 * KIB && 2 * size <= share)
        size *= 2;
    return size;
}

int resident_load(struct device *device) {
    return device_load(device, &kernel, &(struct function *){0});
}

int resident_create(const struct drain_plan *plan, struct resident **out) {
    unsigned blocks = MIN(plan->sms, plan->device->sms);
    struct resident *resident = *out =
        calloc(1, sizeof *resident + sizeof(uint64_t) * blocks * MAILBOX_JOBS);
    if (!resident)
        return fail_memory();
    resident->plan = plan;
    resident->blocks = blocks;

    resident->job_size = job_size_for(plan, blocks);

    TRY(device_load(plan->device, &kernel, &resident->function));
    TRY(stream_create(plan->device, &resident->stream));
    TRY(memory_create(plan->device, MEMORY_PINNED,
                      sizeof(struct resident_signals) + blocks * sizeof(struct mailbox),
                      &resident->shared));
    resident->signals = (struct resident_signals *)resident->shared->base;
    resident->mailboxes = (struct mailbox *)(resident->signals + 1);
    return 0;
}

static int launch(struct resident *resident) {
    struct resident_signals *signals = (struct resident_signals *)resident->shared->on_device;
    struct resident_arguments arguments = {
        .signals = signals,
        .mailboxes = (struct mailbox *)(signals + 1),
        .slots = resident->plan->slots->on_device,
        .ring = resident->plan->ring->on_device,
        .lifetime_ns = LIFETIME,
    };

    word_store(&resident->signals->stop, 0);
    word_store(&resident->signals->expired, 0);
    return stream_launch(resident->plan->device, resident->stream,
                         &(struct launch){resident->function, resident->blocks, THREADS, &arguments,
                                          sizeof arguments});
}

static int end_kernel(struct resident *resident) {
    word_store(&resident->signals->stop, 1);
    return stream_wait(resident->plan->device, resident->stream);
}

int resident_stop(struct resident *resident) {
    if (!resident->running)
        return 0;
    int r = end_kernel(resident);
    resident->running = false;
    device_resident_end(resident->plan->device);
    return r;
}

void resident_free(struct resident *resident) {
    if (!resident)
        return;
    resident_stop(resident);
    stream_free(resident->plan->device, resident->stream);
    memory_free(resident->shared);
    free(resident);
}

bool resident_running(const struct resident *resident) {
    return resident->running;
}

int resident_start(struct resident *resident, uint64_t position) {
    resident->position = position;
    resident->offset = 0;
    resident->running = device_resident_begin(resident->plan->device);
    return resident->running ? launch(resident) : 0;
}

/* Takes the next stretch that is contiguous in both the slots and the ring. */
static struct job cut_job(struct resident *resident, uint64_t end) {
    const struct feed_shape *shape = resident->plan->shape;
    uint64_t length = drain_page_length(resident->plan, resident->position);
    bool zeros = resident->offset >= length;
    struct job job = {
        .from = zeros ? JOB_ZEROS : slot_payload(shape, resident->position) + resident->offset,
        .to = ring_offset(shape, resident->position) + resident->offset,
    };

    for (;;) {
        uint64_t left = (zeros ? shape->page_size : length) - resident->offset;
        uint64_t taken = MIN(left, resident->job_size - job.size);
        job.size += (uint32_t)taken;
        resident->offset += taken;
        if (resident->offset < shape->page_size)
            return job;
        resident->offset = 0;
        if (++resident->position == end || zeros || job.size == resident->job_size ||
            slot_payload(shape, resident->position) != job.from + job.size)
            return job;
        length = drain_page_length(resident->plan, resident->position);
    }
}

static int post_jobs(struct resident *resident, uint64_t end) {
    uint64_t capacity = (uint64_t)resident->blocks * MAILBOX_JOBS;

    if (resident->position < end && resident->plan->shape->slots_on_gpu)
        TRY(device_flush_remote_writes(resident->plan->device));
    while (resident->position < end && resident->posted - resident->finished < capacity) {
        struct job job = cut_job(resident, end);
        uint64_t number = resident->posted / resident->blocks;
        word_t *words =
            resident->mailboxes[resident->posted % resident->blocks].jobs[number % MAILBOX_JOBS];
        word_store(&words[0], job_word(number, job.from, job.size));
        word_store(&words[1], job_word(number, job.to, job.size >> 16));
        resident->landed_after[resident->posted++ % capacity] = resident->position;
    }
    return 0;
}

static int collect_jobs(struct resident *resident, uint64_t *landed) {
    uint64_t capacity = (uint64_t)resident->blocks * MAILBOX_JOBS;

    while (resident->finished < resident->posted) {
        const struct mailbox *box = &resident->mailboxes[resident->finished % resident->blocks];
        if (word_load(&box->finished) <= resident->finished / resident->blocks)
            break;
        *landed = resident->landed_after[resident->finished++ % capacity];
        resident->idle_steps = 0;
    }
    if (word_load(&resident->signals->expired)) {
        TRY(end_kernel(resident));
        return launch(resident);
    }
    if (++resident->idle_steps % PATIENCE == 0)
        TRY(stream_done(resident->plan->device, resident->stream));
    return 0;
}

int resident_step(struct resident *resident, uint64_t end, uint64_t *landed) {
    TRY(post_jobs(resident, end));
    return collect_jobs(resident, landed);
}

bool resident_idle(const struct resident *resident) {
    return resident->finished == resident->posted;
}
