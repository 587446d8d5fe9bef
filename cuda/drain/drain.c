/* Puts the routes together: `dma` is one leg, `relay` is two, and `kernel` falls back on either. */
#include "cuda/drain/drain.h"

#include "cuda/drain/leg.h"
#include "cuda/drain/resident.h"
#include "proto/error.h"

struct drain {
    struct drain_plan plan;
    struct drain_progress progress;
    struct leg *to_relay; /* NULL unless pages go by way of the host */
    struct leg *to_ring;
    struct resident *resident; /* NULL unless the route is `kernel` */
};

static int create_legs(struct drain *drain) {
    const struct drain_plan *plan = &drain->plan;
    bool relayed = plan->relay && plan->route != ROUTE_DMA;

    if (relayed)
        TRY(leg_create(plan, LEG_SLOTS_TO_RELAY, &drain->to_relay));
    return leg_create(plan, relayed ? LEG_RELAY_TO_RING : LEG_SLOTS_TO_RING, &drain->to_ring);
}

int drain_create(const struct drain_plan *plan, struct drain_progress start, struct drain **out) {
    AUTO(drain_free) struct drain *drain = calloc(1, sizeof *drain);
    if (!drain)
        return fail_memory();
    drain->plan = *plan;
    drain->progress = start;

    TRY(create_legs(drain));
    if (plan->route == ROUTE_KERNEL)
        TRY(resident_create(&drain->plan, &drain->resident));
    *out = TAKE(drain);
    return 0;
}

void drain_free(struct drain *drain) {
    if (!drain)
        return;
    resident_free(drain->resident);
    leg_free(drain->to_relay);
    leg_free(drain->to_ring);
    free(drain);
}

static int step_legs(struct drain *drain, uint64_t end) {
    struct drain_progress *progress = &drain->progress;

    if (!drain->to_relay) {
        TRY(leg_step(drain->to_ring, end, &progress->landed));
        progress->freed = progress->landed;
        return ROUTE_DMA;
    }
    /* A page's room in the relay buffer is reused only after its landing has been reported. */
    uint64_t room = progress->landed + drain->plan.shape->relay_pages;
    uint64_t relayed = progress->freed;
    TRY(leg_step(drain->to_relay, MIN(end, room), &progress->freed));
    TRY(leg_step(drain->to_ring, relayed, &progress->landed));
    return ROUTE_RELAY;
}

static bool legs_idle(const struct drain *drain) {
    return drain->progress.landed == drain->progress.freed && leg_idle(drain->to_ring) &&
           (!drain->to_relay || leg_idle(drain->to_relay));
}

static int step_resident(struct drain *drain, uint64_t end) {
    struct drain_progress *progress = &drain->progress;

    if (device_wants_quiet(drain->plan.device))
        TRY(resident_stop(drain->resident, &progress->landed));
    else
        TRY(resident_step(drain->resident, end, &progress->landed));
    progress->freed = progress->landed;
    return ROUTE_KERNEL;
}

/* The routes hand over only when nothing is in flight, so that pages land in order. */
static int step(struct drain *drain, uint64_t end) {
    if (!drain->resident)
        return step_legs(drain, end);
    if (resident_running(drain->resident))
        return step_resident(drain, end);
    if (device_wants_quiet(drain->plan.device))
        return step_legs(drain, end);
    if (!legs_idle(drain))
        return step_legs(drain, 0);
    if (end > drain->progress.landed)
        TRY(resident_start(drain->resident, drain->progress.landed));
    return resident_running(drain->resident) ? step_resident(drain, end) : ROUTE_KERNEL;
}

int drain_step(struct drain *drain, uint64_t end, struct drain_progress *progress) {
    int route = step(drain, end);
    *progress = drain->progress;
    return route;
}

int drain_rest(struct drain *drain) {
    if (!drain->resident || !resident_running(drain->resident))
        return 0;
    return resident_stop(drain->resident, &drain->progress.landed);
}
