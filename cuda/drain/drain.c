/*
 * Puts the routes together: `dma` is one leg, `relay` is two, and `kernel` is the resident kernel.
 * They hand over only when nothing is in flight, so that pages land in order.
 */
#include "cuda/drain/drain.h"

#include "cuda/drain/leg.h"
#include "cuda/drain/probe.h"
#include "cuda/drain/resident.h"
#include "proto/error.h"

/* What no route of this drain needs is NULL. */
struct drain {
    struct drain_plan plan;
    struct drain_progress progress;
    enum route running;
    struct leg *direct, *to_relay, *from_relay;
    struct resident *resident;
};

int drain_load_kernels(struct device *device) {
    TRY(resident_load(device));
    return probe_load(device);
}

static int create_routes(struct drain *drain) {
    const struct drain_plan *plan = &drain->plan;

    if (plan->relay) {
        TRY(leg_create(plan, LEG_SLOTS_TO_RELAY, &drain->to_relay));
        TRY(leg_create(plan, LEG_RELAY_TO_RING, &drain->from_relay));
    }
    if (!plan->relay || plan->route == ROUTE_DMA || plan->any_route)
        TRY(leg_create(plan, LEG_SLOTS_TO_RING, &drain->direct));
    if (plan->route == ROUTE_KERNEL || (plan->any_route && plan->sms))
        TRY(resident_create(plan, &drain->resident));
    return 0;
}

int drain_create(const struct drain_plan *plan, struct drain_progress start, struct drain **out) {
    AUTO(drain_free) struct drain *drain = calloc(1, sizeof *drain);
    if (!drain)
        return fail_memory();
    drain->plan = *plan;
    drain->progress = start;
    drain->running = start.freed > start.landed ? ROUTE_RELAY : plan->route;

    TRY(create_routes(drain));
    *out = TAKE(drain);
    return 0;
}

void drain_free(struct drain *drain) {
    if (!drain)
        return;
    resident_free(drain->resident);
    leg_free(drain->direct);
    leg_free(drain->to_relay);
    leg_free(drain->from_relay);
    free(drain);
}

static int step_relay(struct drain *drain, uint64_t end) {
    struct drain_progress *progress = &drain->progress;
    /* A page's room in the relay buffer is reused only after its landing has been reported. */
    uint64_t room = progress->landed + drain->plan.shape->relay_pages;
    uint64_t relayed = progress->freed;

    TRY(leg_step(drain->to_relay, MIN(end, room), &progress->freed));
    return leg_step(drain->from_relay, relayed, &progress->landed);
}

static int step_kernel(struct drain *drain, uint64_t end) {
    uint64_t *landed = &drain->progress.landed;

    if (!resident_running(drain->resident) && end > *landed)
        TRY(resident_start(drain->resident, *landed));
    return resident_running(drain->resident) ? resident_step(drain->resident, end, landed) : 0;
}

static int step_running(struct drain *drain, uint64_t end) {
    struct drain_progress *progress = &drain->progress;

    if (drain->running == ROUTE_RELAY)
        return step_relay(drain, end);
    TRY(drain->running == ROUTE_KERNEL ? step_kernel(drain, end)
                                       : leg_step(drain->direct, end, &progress->landed));
    progress->freed = progress->landed;
    return 0;
}

static bool in_flight(const struct drain *drain) {
    if (drain->running == ROUTE_RELAY)
        return drain->progress.landed != drain->progress.freed || !leg_idle(drain->to_relay);
    return drain->running == ROUTE_KERNEL ? !resident_idle(drain->resident)
                                          : !leg_idle(drain->direct);
}

int drain_step(struct drain *drain, enum route route, uint64_t end,
               struct drain_progress *progress) {
    if (route == ROUTE_KERNEL && device_wants_quiet(drain->plan.device))
        route = drain->plan.relay ? ROUTE_RELAY : ROUTE_DMA;
    if (route != drain->running && !in_flight(drain)) {
        TRY(drain_rest(drain));
        drain->running = route;
    }
    TRY(step_running(drain, route == drain->running ? end : 0));
    *progress = drain->progress;
    return (int)drain->running;
}

int drain_rest(struct drain *drain) {
    return drain->running == ROUTE_KERNEL ? resident_stop(drain->resident) : 0;
}
