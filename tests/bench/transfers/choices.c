/* S5: `auto` beside each route that it may take, on shapes that nothing was tuned to. */
#include <stdio.h>

#include "tests/bench/transfers/workload.h"

/* `dma` makes a call for each piece, and none takes under this many ns. */
#define CALL_LEAST 1000

/* By then the threads of the last route have gone to sleep. */
#define LEAD (400 * MICROSECOND)

#define GATHER GPUSTAGE_GATHER
#define SCATTER GPUSTAGE_SCATTER
#define BATCH GPUSTAGE_BATCH
#define COPY GPUSTAGE_COPY

/* Each runs on a stream, and through the daemon. */
static const struct workload workloads[] = {
    {GATHER, LARGE_TABLE, 1, 300000},    {GATHER, LARGE_TABLE, 7, 30},
    {GATHER, LARGE_TABLE, 33, 3000},     {GATHER, LARGE_TABLE, 33, 700000, .gpu_indices = true},
    {GATHER, LARGE_TABLE, 100, 20000},   {GATHER, LARGE_TABLE, 100, 300000},
    {GATHER, LARGE_TABLE, 520, 70000},   {GATHER, LARGE_TABLE, 1001, 3},
    {GATHER, LARGE_TABLE, 1001, 700},    {GATHER, LARGE_TABLE, 1001, 50000},
    {GATHER, LARGE_TABLE, 8448, 10},     {GATHER, LARGE_TABLE, 8448, 7000},
    {GATHER, LARGE_TABLE, 40000, 1500},  {GATHER, LARGE_TABLE, 300001, 200},
    {GATHER, SMALL_TABLE, 7, 700000},    {GATHER, SMALL_TABLE, 100, 300000},
    {GATHER, SMALL_TABLE, 1001, 20000},  {GATHER, PAGEABLE_TABLE, 100, 300000},
    {GATHER, GPU_TABLE, 33, 50},         {GATHER, GPU_TABLE, 100, 300000},
    {GATHER, GPU_TABLE, 8448, 3000},     {GATHER, WITHIN_GPU, 100, 100000},
    {GATHER, WITHIN_GPU, 1001, 3000},    {SCATTER, LARGE_TABLE, 7, 300000},
    {SCATTER, LARGE_TABLE, 100, 3000},   {SCATTER, LARGE_TABLE, 192, 200000},
    {SCATTER, LARGE_TABLE, 1001, 50000}, {SCATTER, LARGE_TABLE, 40000, 1500},
    {SCATTER, SMALL_TABLE, 520, 70000},  {SCATTER, PAGEABLE_TABLE, 1001, 50000},
    {SCATTER, GPU_TABLE, 33, 3000},      {SCATTER, GPU_TABLE, 40000, 1500},
    {BATCH, LARGE_TABLE, 1000, 200000},  {BATCH, LARGE_TABLE, 40000, 20},
    {BATCH, LARGE_TABLE, 40000, 10000},  {BATCH, LARGE_TABLE, 40000, 10000, .inward = true},
    {BATCH, LARGE_TABLE, 1000000, 500},  {BATCH, GPU_TABLE, 40000, 3000},
    {COPY, LARGE_TABLE, 1001},           {COPY, LARGE_TABLE, 300001, .inward = true},
    {COPY, LARGE_TABLE, 50000017},       {COPY, PAGEABLE_TABLE, 3000017},
    {COPY, WITHIN_GPU, 50000017},        {COPY, LARGE_TABLE, 50000017, .uncached = true},
};

static void take_route(void *context, unsigned rival) {
    struct scene *scene = context;

    scene->transfer.route = rival;
    scene_advance(scene);
}

/* Leaves out the routes that `auto` may not take, and `dma` where its calls alone would lose. */
static int choose_rivals(struct scene *scene, const struct workload *work, struct timed *rivals) {
    bool kernels = !work->through_daemon || scene->worker->device->mps;
    struct durations times;

    for (unsigned route = GPUSTAGE_ROUTE_AUTO; route <= GPUSTAGE_ROUTE_KERNEL; route++)
        rivals[route] = (struct timed){options.quick && route ? NULL : scene_run, scene, take_route,
                                       .lead = LEAD};
    rivals[GPUSTAGE_ROUTE_AUTO].warm_ups = AUTO_WARM_UPS;
    if (!kernels)
        rivals[GPUSTAGE_ROUTE_KERNEL].run = NULL;
    TRY(time_calls(rivals[GPUSTAGE_ROUTE_AUTO], 0, &times));
    double calls = work->operation == COPY ? 1 : (double)scene->transfer.count;
    /* Within the GPU the driver copies with a kernel of its own. */
    if (calls * CALL_LEAST > durations_percentile(&times, 50) * MICROSECOND ||
        (work->place == WITHIN_GPU && !kernels))
        rivals[GPUSTAGE_ROUTE_DMA].run = NULL;
    return 0;
}

static int compare_routes(struct scene *scene, const struct workload *work) {
    struct timed rivals[GPUSTAGE_ROUTE_KERNEL + 1];
    double rates[COUNT_OF(rivals)];
    unsigned best = GPUSTAGE_ROUTE_PACK;
    uint64_t bytes;

    TRY(workload_set(scene, work, &bytes));
    TRY(choose_rivals(scene, work, rivals));
    TRY(time_rivals(rivals, COUNT_OF(rivals), options.duration / 32, bytes, rates));
    TRY(workload_check(scene, work));
    for (unsigned route = GPUSTAGE_ROUTE_DMA; route < COUNT_OF(rivals); route++)
        if (rates[route] > rates[best])
            best = route;
    if (getenv("GPUSTAGE_BENCH_LOG"))
        fprintf(stderr, "%s: auto %.3g, dma %.3g, pack %.3g, kernel %.3g GB/s\n",
                workload_name(scene, work), rates[0], rates[1], rates[2], rates[3]);
    bench_print((struct bench_row){"S5", "GB/s", rates[GPUSTAGE_ROUTE_AUTO], rates[best], 0.9},
                "%s", workload_name(scene, work));
    return 0;
}

static int choices_job(struct worker *worker, void *shared) {
    struct scene *scene;

    TRY(large_scene(worker, &scene));
    for (size_t i = 0; i < 2 * COUNT_OF(workloads); i++) {
        struct workload work = workloads[i / 2];
        work.through_daemon = i % 2;
        if (on_host()) {
            work.size = MIN(work.size, 40000);
            work.count = MIN(work.count, 100);
        }
        TRY(compare_routes(scene, &work));
    }
    return 0;
}

/* These should wait for no turn among another process's kernels. */
static const struct workload small_workloads[] = {
    {COPY, LARGE_TABLE, 64, .through_daemon = true},
    {COPY, LARGE_TABLE, 64, .inward = true, .through_daemon = true},
    {COPY, LARGE_TABLE, 4096, .through_daemon = true},
    {COPY, LARGE_TABLE, 4096, .inward = true, .through_daemon = true},
    {GATHER, LARGE_TABLE, 33, 31, .through_daemon = true},
    {SCATTER, GPU_TABLE, 100, 30, .through_daemon = true},
};

static int time_small(struct scene *scene, const struct workload *work, double *rate) {
    uint64_t bytes;

    TRY(workload_set(scene, work, &bytes));
    return time_rivals(&(struct timed){scene_run, scene, take_route, AUTO_WARM_UPS}, 1,
                       options.duration / 16, bytes, rate);
}

static int busy_choices_job(struct worker *worker, void *shared) {
    double idle[COUNT_OF(small_workloads)];
    struct scene *scene;

    TRY(large_scene(worker, &scene));
    for (size_t i = 0; i < COUNT_OF(small_workloads); i++)
        TRY(time_small(scene, &small_workloads[i], &idle[i]));
    busy_begin(shared);
    for (size_t i = 0; i < COUNT_OF(small_workloads); i++) {
        struct bench_row row = {"S5", "GB/s", .baseline = idle[i], .at_least = 0.5};
        TRY(time_small(scene, &small_workloads[i], &row.ours));
        TRY(workload_check(scene, &small_workloads[i]));
        bench_print(row, "busy GPU against idle, %s", workload_name(scene, &small_workloads[i]));
    }
    busy_end(shared);
    return 0;
}

int measure_choices(struct rig *rig) {
    TRY(run_job(rig, choices_job));
    return run_job_beside_busy(rig, busy_choices_job);
}
