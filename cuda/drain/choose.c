/* What `route = auto` means for a drain. */
#include "cuda/drain/drain.h"
#include "proto/error.h"

#define WARM_UP (2 * MILLISECOND)
#define TRIAL (5 * MILLISECOND)

/* Drains as if a producer refilled each slot at once, and gives the pages per nanosecond. */
static int time_route(struct drain_plan plan, enum route route, double *rate) {
    AUTO(drain_free) struct drain *drain = NULL;
    struct drain_progress progress = {0};

    plan.route = route;
    plan.table = NULL;
    TRY(drain_create(&plan, progress, &drain));
    const uint64_t spans[] = {WARM_UP, TRIAL};
    for (size_t i = 0; i < COUNT_OF(spans); i++) {
        uint64_t first = progress.landed;
        uint64_t start = now_ns();
        while (progress.landed == first || now_ns() - start < spans[i]) {
            uint64_t room = progress.landed + plan.shape->ring_pages;
            TRY(drain_step(drain, MIN(progress.freed + plan.shape->slots, room), &progress));
        }
        *rate = (double)(progress.landed - first) / (double)(now_ns() - start);
    }
    return 0;
}

int drain_choose(const struct drain_plan *plan) {
    if (plan->route != ROUTE_AUTO)
        return (int)plan->route;

    /* Without MPS a kernel or a copy within the GPU waits its turn behind other processes. */
    if (!plan->device->mps)
        return plan->relay ? ROUTE_RELAY : ROUTE_DMA;

    const bool allowed[ROUTE_COUNT] = {
        [ROUTE_DMA] = true, [ROUTE_RELAY] = plan->relay, [ROUTE_KERNEL] = plan->sms};
    enum route best = ROUTE_DMA;
    double best_rate = 0;
    for (enum route route = ROUTE_DMA; route < ROUTE_COUNT; route++) {
        double rate = 0;
        if (allowed[route])
            TRY(time_route(*plan, route, &rate));
        /* Later routes take the link or SMs from others, so they must win clearly. */
        if (rate > 1.05 * best_rate) {
            best = route;
            best_rate = rate;
        }
    }
    return (int)best;
}
