#include "client/ctl/measure/flow.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cuda/memory.h"
#include "proto/error.h"
#include "proto/message.h"
#include "proto/text.h"

#define FEED "flow"
#define SEED 2
#define PATIENCE_MS 60000
#define WINDOW_PAGES 256
/* Longer than a 1 GiB ring can hide a slow reader at the link's rate. */
#define WARM_UP_MAX (40 * MILLISECOND)
#define ALONE_MAX (150 * MILLISECOND)

enum {
    SOURCE,
    FIRST_READER,
};

struct trial {
    struct flow_plan plan;
    unsigned batch;
    unsigned workers;
    word_t arrivals;
    uint64_t from, until; /* the span that counts */
    word_t copier_done;
    uint64_t pages_sent, pages_read[CREW_MAX];
    struct flow_result result;
};

/* The source's count of the pages that it got rid of while the clock ran. */
struct tally {
    uint64_t began, pages;
};

static void meet(struct trial *trial) {
    worker_meet(&trial->arrivals, trial->workers);
}

/* Every worker calls this once it is ready. The busy one first has the GPU to itself. */
static int start_together(struct worker *worker, struct trial *trial, double *speed_alone) {
    const struct flow_plan *plan = &trial->plan;

    meet(trial);
    if (plan->busy && worker->number == FIRST_READER) {
        TRY(worker_prepare_load(worker));
        TRY(load_time(worker->load, MIN(plan->duration / 2, ALONE_MAX), speed_alone));
    }
    if (worker->number == (plan->busy ? FIRST_READER : SOURCE)) {
        trial->from = now_ns() + MIN(plan->duration / 2, WARM_UP_MAX);
        trial->until = trial->from + plan->duration;
    }
    meet(trial);
    return 0;
}

/* Notes that `pages` slots came free at `now`. Returns false once the measurement is complete. */
static bool tally_note(struct tally *tally, struct trial *trial, uint64_t now, uint64_t pages) {
    if (!tally->began) {
        tally->began = now >= trial->from ? now : 0;
        return true;
    }
    tally->pages += pages;
    if (now < trial->until || tally->pages < trial->plan.slots)
        return true;
    trial->result.rate =
        (double)(tally->pages * FLOW_PAGE_SIZE) * SECOND / (double)(now - tally->began);
    return false;
}

static struct pattern_range pages_at(void *data, uint64_t first, uint64_t pages) {
    return (struct pattern_range){data, pages * FLOW_PAGE_SIZE, first * FLOW_PAGE_SIZE, SEED};
}

/* GPU slots are written from `staging`, since a kernel would wait for its turn. */
static int write_payload(struct worker *worker, const struct trial *trial,
                         const struct gpustage_span *span, const struct memory *staging) {
    char *host = staging ? staging->base + span->slot * FLOW_PAGE_SIZE : span->data;
    struct pattern_range range = pages_at(host, trial->pages_sent, span->pages);

    if (trial->plan.payload == PAYLOAD_CHECKED)
        pattern_fill_host(&range);
    return staging ? stream_copy(worker->device, worker->stream, span->data, host, range.size) : 0;
}

static int send_pages(struct worker *worker, struct trial *trial, gpustage_producer *producer,
                      const struct memory *staging) {
    const struct flow_plan *plan = &trial->plan;
    bool writes = plan->payload != PAYLOAD_NONE;
    /* A writer leaves half of the slots to the drain meanwhile. */
    uint32_t most = writes ? MAX(plan->slots / 2, 1) : plan->slots;
    AUTO_FREE uint64_t *committed_at = calloc(plan->slots, sizeof *committed_at);
    struct tally tally = {0};
    struct gpustage_span span;

    if (!committed_at)
        return fail_memory();
    for (bool more = true; more; trial->pages_sent += span.pages) {
        TRY(gpustage_producer_acquire(producer, most, PATIENCE_MS, &span));
        uint64_t now = now_ns();
        if (writes)
            TRY(write_payload(worker, trial, &span, staging));
        TRY(gpustage_producer_commit(producer, &span, span.pages * FLOW_PAGE_SIZE, NULL,
                                     staging ? worker->stream : GPUSTAGE_NO_GPU_WORK));

        for (uint32_t slot = span.slot; slot < span.slot + span.pages && !writes; slot++) {
            if (tally.began && committed_at[slot])
                histogram_add(&trial->result.held, now - committed_at[slot]);
            committed_at[slot] = now;
        }
        more = tally_note(&tally, trial, now, span.pages);
    }
    return gpustage_producer_stop_run(producer, false, PATIENCE_MS);
}

static int produce(struct worker *worker, struct trial *trial) {
    const struct flow_plan *plan = &trial->plan;
    AUTO(memory_free) struct memory *staging = NULL;
    AUTO(gpustage_producer_close) gpustage_producer *producer = NULL;

    if (plan->slots_on_gpu && plan->payload != PAYLOAD_NONE)
        TRY(memory_create(worker->device, MEMORY_PINNED, plan->slots * FLOW_PAGE_SIZE, &staging));
    TRY(gpustage_producer_open(worker->connection, FEED, 0, &producer));
    TRY(start_together(worker, trial, NULL));
    TRY(send_pages(worker, trial, producer, staging));
    meet(trial);
    return 0;
}

static int note_route(struct worker *worker, struct flow_result *result) {
    AUTO_FREE char *reply = NULL;
    const char *route = NULL;

    TRY(worker_ask(worker, &reply, "{\"op\": \"status\"}"));
    AUTO_JSON json_t *status = json_loads(reply, 0, NULL);
    TRY(field_string(json_array_get(json_object_get(status, "feeds"), 0), "route", REQUIRED,
                     &route));
    int chosen = parse_choice(route, route_names);
    TRY(chosen);
    result->route = (enum route)chosen;
    return field_bool(json_object_get(status, "gpu"), "mps", REQUIRED, &result->mps);
}

static int producer_job(struct worker *worker, void *shared) {
    struct trial *trial = shared;
    const struct flow_plan *plan = &trial->plan;

    if (plan->slots_on_gpu)
        TRY(worker_open(worker));
    TRY(worker_ask(worker, NULL,
                   "{\"op\": \"feed.add\", \"feed\": \"" FEED "\", \"settings\": {"
                   "\"page-size\": \"%" PRIu64 "\", \"ring-size\": \"%" PRIu64 "\", "
                   "\"slots\": \"%u\", \"slot-memory\": \"%s\", \"route\": \"%s\"}}",
                   FLOW_PAGE_SIZE, plan->ring_size, plan->slots,
                   plan->slots_on_gpu ? "gpu" : "host", route_names[plan->route]));
    meet(trial);
    TRY(produce(worker, trial));
    TRY(note_route(worker, &trial->result));
    meet(trial);
    return worker_ask(worker, NULL, "{\"op\": \"feed.remove\", \"feed\": \"" FEED "\"}");
}

/* A busy reader takes what has come between its kernels. Returns 1 after the run's last window. */
static int read_window(struct worker *worker, struct trial *trial, gpustage_reader *reader,
                       bool busy) {
    uint32_t most = (uint32_t)(trial->plan.ring_size / FLOW_PAGE_SIZE / 2);
    uint64_t *pages_read = &trial->pages_read[worker->number];
    bool checks = trial->plan.payload == PAYLOAD_CHECKED;
    struct gpustage_window window;

    int r = gpustage_reader_acquire_some(reader, busy ? 1 : MIN(WINDOW_PAGES, most), most,
                                         busy ? 0 : PATIENCE_MS, &window);
    if (r < 0)
        return busy && r == -ETIMEDOUT ? 0 : r;
    struct pattern_range range = pages_at(window.data, *pages_read, window.pages);
    if (checks)
        TRY(pattern_check(worker->pattern, worker->stream, &range));
    TRY(gpustage_reader_release(reader, &window, window.pages,
                                busy || checks ? worker->stream : GPUSTAGE_NO_GPU_WORK));
    *pages_read += window.pages;
    return (window.flags & GPUSTAGE_WINDOW_LAST) != 0;
}

/* With no reader it only keeps the GPU busy, until the copier is done. */
static int consume(struct worker *worker, struct trial *trial, gpustage_reader *reader) {
    bool busy = trial->plan.busy && worker->number == FIRST_READER;
    double speed_alone = NAN;

    TRY(start_together(worker, trial, &speed_alone));
    struct load_pace pace = {.from = trial->from, .until = trial->until};
    for (int done = 0; !done;) {
        if (busy) {
            TRY(load_step(worker->load));
            load_pace_note(&pace);
        }
        done =
            reader ? read_window(worker, trial, reader, busy) : (int)word_load(&trial->copier_done);
        TRY(done);
    }
    if (busy)
        trial->result.kept = load_pace_speed(&pace) / speed_alone;
    TRY(worker_verdict(worker));
    meet(trial);
    return 0;
}

static int reader_job(struct worker *worker, void *shared) {
    struct trial *trial = shared;
    AUTO(gpustage_reader_close) gpustage_reader *reader = NULL;

    TRY(worker_open(worker));
    TRY(worker_connect(worker));
    meet(trial);
    TRY(gpustage_reader_open(worker->connection, FEED, NULL, 0, &reader));
    TRY(consume(worker, trial, reader));
    TRY(gpustage_reader_close(TAKE(reader)));
    meet(trial);
    return 0;
}

static struct trial *share_trial(struct rig *rig, const struct flow_plan *plan, unsigned readers) {
    struct trial *trial = crew_share(rig->crew, sizeof *trial);

    trial->plan = *plan;
    trial->workers = FIRST_READER + readers;
    trial->result.kept = NAN;
    return trial;
}

int flow_through_feed(struct rig *rig, const struct flow_plan *plan, struct flow_result *result) {
    struct trial *trial = share_trial(rig, plan, plan->readers);

    for (unsigned i = 0; i < trial->workers; i++)
        TRY(crew_begin(rig->crew, i, i == SOURCE ? producer_job : reader_job));
    TRY(rig_finish(rig));
    for (unsigned i = FIRST_READER; i < trial->workers; i++)
        if (trial->pages_read[i] != trial->pages_sent)
            return fail(-EILSEQ, "a reader got %" PRIu64 " of %" PRIu64 " pages",
                        trial->pages_read[i], trial->pages_sent);
    if (plan->payload == PAYLOAD_CHECKED)
        trial->result.bytes_checked = plan->readers * trial->pages_sent * FLOW_PAGE_SIZE;
    *result = trial->result;
    return 0;
}

static int copy_pages(struct worker *worker, struct trial *trial, const struct memory *slots,
                      const struct memory *ring) {
    uint64_t size = trial->batch * FLOW_PAGE_SIZE;
    uint64_t slots_size = trial->plan.slots * FLOW_PAGE_SIZE;
    uint64_t ring_size = ring->size / slots_size * slots_size;
    struct tally tally = {0};

    for (uint64_t at = 0, last = now_ns();; at += size) {
        TRY(stream_copy(worker->device, worker->stream, ring->base + at % ring_size,
                        slots->base + at % slots_size, size));
        TRY(stream_wait(worker->device, worker->stream));
        uint64_t now = now_ns();
        if (tally.began)
            histogram_add(&trial->result.held, now - last);
        last = now;
        if (!tally_note(&tally, trial, now, trial->batch))
            return 0;
    }
}

static int copier_job(struct worker *worker, void *shared) {
    struct trial *trial = shared;
    const struct flow_plan *plan = &trial->plan;
    AUTO(memory_free) struct memory *slots = NULL;
    AUTO(memory_free) struct memory *ring = NULL;

    TRY(worker_open(worker));
    TRY(worker_connect(worker)); /* a daemon that is still starting would disturb us */
    TRY(memory_create(worker->device, plan->slots_on_gpu ? MEMORY_GPU : MEMORY_PINNED,
                      plan->slots * FLOW_PAGE_SIZE, &slots));
    TRY(memory_create(worker->device, MEMORY_GPU, plan->ring_size, &ring));
    struct pattern_range range = pages_at(slots->on_device, 0, plan->slots);
    TRY(pattern_fill(worker->pattern, worker->stream, &range));
    TRY(stream_wait(worker->device, worker->stream));

    TRY(start_together(worker, trial, NULL));
    TRY(copy_pages(worker, trial, slots, ring));
    word_store(&trial->copier_done, 1);
    meet(trial);

    range.data = ring->base;
    TRY(pattern_check(worker->pattern, worker->stream, &range));
    trial->result.bytes_checked = range.size;
    trial->result.mps = worker->device->mps;
    return worker_verdict(worker);
}

static int rival_job(struct worker *worker, void *shared) {
    TRY(worker_open(worker));
    return consume(worker, shared, NULL);
}

int flow_by_memcpy(struct rig *rig, const struct flow_plan *plan, unsigned batch,
                   struct flow_result *result) {
    struct trial *trial = share_trial(rig, plan, plan->busy);

    trial->batch = batch;
    TRY(crew_begin(rig->crew, SOURCE, copier_job));
    if (plan->busy)
        TRY(crew_begin(rig->crew, FIRST_READER, rival_job));
    TRY(rig_finish(rig));
    *result = trial->result;
    return 0;
}
