/* G1 to G4: rows and ranges from a large host table, on a stream. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cuda/transfer/transfer.h"
#include "tests/bench/transfers/cpu_limits.h"
#include "tests/bench/transfers/graph.h"
#include "tests/bench/transfers/scene.h"

static int set_rows(struct scene *scene, uint64_t row_size, uint64_t entries) {
    scene->entries = entries;
    scene->first = 0;
    scene->through_daemon = false;
    scene->list = &scene->host_list;
    scene->transfer = (struct gpustage_transfer){
        sizeof scene->transfer, GPUSTAGE_GATHER,      whole(&scene->result),
        whole(&scene->table),   .row_size = row_size, .index_size = sizeof(int64_t)};
    return gpustage_memcpy(scene->worker->connection, scene->gpu_list.data, scene->host_list.data,
                           entries * sizeof(int64_t));
}

static int draw_rows(struct scene *scene, uint64_t row_size) {
    uint64_t rows = scene->table_size / row_size;
    uint64_t seed = row_size;

    for (uint64_t i = 0; i < INDICES; i++)
        host_indices(scene)[i] = (int64_t)(draw(&seed) % rows);
    return set_rows(scene, row_size, INDICES);
}

/* The baseline runs as the first two rivals: on few SMs, and on all. */
static void next_stretch(void *context, unsigned rival) {
    struct scene *scene = context;

    scene->blocks = rival ? scene->worker->device->sms : 16;
    scene_advance(scene);
}

static int finish_baseline(const struct scene *scene, const char *error) {
    if (error)
        return fail(-EIO, "the baseline failed: %s", error);
    return stream_wait(scene->worker->device, scene->worker->stream);
}

static int run_sorted(void *context) {
    const struct scene *scene = context;
    struct sorted_gather gather = {scene->result.data,
                                   scene->table.on_device,
                                   (int64_t *)scene->list->on_device + scene->first,
                                   scene->table_size / scene->transfer.row_size,
                                   scene->transfer.row_size,
                                   scene->transfer.count,
                                   scene->blocks};

    return finish_baseline(scene, scene->baselines->sorted_gather(&gather, scene->worker->stream));
}

/* Compares the last call's result with the table: row n of it should be row `rows[n]`. */
static int check_rows(const struct scene *scene, const int64_t *rows, uint64_t count,
                      uint64_t size) {
    uint64_t step = MIN(scene->table_size, CHECK_SIZE) / size;

    for (uint64_t n = 0; n < count && !options.quick; n++) {
        if (n % step == 0)
            TRY(gpustage_memcpy(scene->worker->connection, scene->fetched.data,
                                scene->result.data + n * size, MIN(step, count - n) * size));
        if (memcmp(scene->fetched.data + n % step * size,
                   scene->table.data + (uint64_t)rows[n] * size, size) != 0)
            return fail(-EILSEQ, "row %" PRIu64 " of %" PRIu64 " arrived wrong", n, count);
    }
    return 0;
}

static int check_gather(struct scene *scene, int (*run)(void *)) {
    if (options.quick || !run)
        return 0;
    next_stretch(scene, 0);
    TRY(run(scene));
    return check_rows(scene, host_indices(scene) + scene->first, scene->transfer.count,
                      scene->transfer.row_size);
}

/* Fills in ours and, if asked, the sorted kernel's rate on the better of its two grids. */
static int time_gather(struct scene *scene, bool with_sorted, uint64_t duration,
                       struct bench_row *row) {
    struct timed sorted = {with_sorted && scene->baselines && !options.quick ? run_sorted : NULL,
                           scene, next_stretch};
    struct timed rivals[] = {sorted, sorted, {scene_run, scene, next_stretch, AUTO_WARM_UPS}};
    double rates[COUNT_OF(rivals)];

    TRY(time_rivals(rivals, COUNT_OF(rivals), duration,
                    scene->transfer.count * scene->transfer.row_size, rates));
    row->ours = rates[2];
    if (with_sorted)
        row->baseline = fmax(rates[0], rates[1]);
    if (scene->transfer.count * scene->transfer.row_size < CHECK_SIZE)
        TRY(check_gather(scene, sorted.run));
    return check_gather(scene, scene_run);
}

/* ---- G1 ---- */

static const uint64_t small_rows[] = {64, 400, 512};

/* Leaves NaN where PyTorch cannot be run. */
static void time_torch(const struct scene *scene, unsigned threads, double *rates) {
    char command[256];
    char line[64];

    for (size_t i = 0; i < COUNT_OF(small_rows); i++)
        rates[i] = NAN;
    if (on_host() || options.quick)
        return;
    setenv("SCRIPT", beside_program("torch_gather.py"), 1);
    snprintf(command, sizeof command,
             "python3 \"$SCRIPT\" %d %" PRIu64 " %d %u %" PRIu64 " %" PRIu64 " %" PRIu64,
             scene->worker->device->index, scene->table_size, ROWS_MAX / 2, threads, small_rows[0],
             small_rows[1], small_rows[2]);
    FILE *output = popen(command, "r");
    for (size_t i = 0; output && i < COUNT_OF(small_rows) && fgets(line, sizeof line, output); i++)
        rates[i] = strtod(line, NULL);
    if (!output || pclose(output) != 0)
        bench_skip("G1", "the baseline", "python3 cannot run PyTorch on this GPU");
}

static int without_sms_job(struct worker *worker, void *shared) {
    double baselines[COUNT_OF(small_rows)];
    struct scene *scene;

    TRY(large_scene(worker, &scene));
    time_torch(scene, engine_default_threads(), baselines);
    for (size_t i = 0; i < COUNT_OF(small_rows); i++) {
        struct bench_row row = {"G1", "GB/s", .baseline = baselines[i], .at_least = 2.5};
        TRY(draw_rows(scene, small_rows[i]));
        scene->transfer.count = ROWS_MAX / 2;
        scene->transfer.flags = GPUSTAGE_CAP_SMS;
        for (int daemon = 1; daemon >= 0; daemon--) {
            scene->through_daemon = daemon;
            TRY(time_gather(scene, false, options.duration / 4, &row));
            bench_print(row, "%d rows of %" PRIu64 " B, no SMs, %s", ROWS_MAX / 2, small_rows[i],
                        daemon ? "through the daemon" : "on a stream");
        }
        TRY(print_cpu_limits(scene, baselines[i]));
    }
    return 0;
}

/* ---- G2 ---- */

static int compare_gather(struct scene *scene, bool on_gpu) {
    const struct gpustage_transfer *gather = &scene->transfer;
    bool packs = !on_gpu && gather->row_size == 64 && gather->count >= 100000;
    struct bench_row row = {"G2", "GB/s", .at_least = packs ? 2 : 0.95};

    scene->list = on_gpu ? &scene->gpu_list : &scene->host_list;
    TRY(time_gather(scene, true, options.duration / 16, &row));
    bench_print(row, "%" PRIu64 " rows of %" PRIu64 " B, indices on the %s", gather->count,
                gather->row_size, on_gpu ? "GPU" : "host");
    return 0;
}

static int gathers_job(struct worker *worker, void *shared) {
    static const uint64_t row_sizes[] = {64, 400, 512, 1536, 2408, ROW_SIZE_MAX};
    struct scene *scene;

    TRY(large_scene(worker, &scene));
    for (size_t i = 0; i < COUNT_OF(row_sizes); i++) {
        TRY(draw_rows(scene, row_sizes[i]));
        for (int count = 1000; count <= ROWS_MAX; count *= 10) {
            scene->transfer.count = (uint64_t)count;
            TRY(compare_gather(scene, false));
            TRY(compare_gather(scene, true));
        }
    }
    return 0;
}

/* ---- G3 ---- */

/* Lists several samples, each cut to the size of the smallest. */
static int sample_graph(struct scene *scene, unsigned scale, uint64_t row_size) {
    enum {
        SAMPLES = 3
    };
    unsigned seeds = on_host() ? 1 : 1024;
    uint64_t stride = (uint64_t)seeds * GRAPH_SAMPLE_MAX;
    uint64_t least = ROWS_MAX;
    int64_t *nodes = host_indices(scene);

    for (uint64_t i = 0, count; i < SAMPLES; i++) {
        TRY(graph_sample(scale, seeds, i, nodes + i * stride, &count));
        least = MIN(least, count);
    }
    for (uint64_t i = 1; i < SAMPLES; i++)
        memmove(nodes + i * least, nodes + i * stride, least * sizeof *nodes);
    TRY(set_rows(scene, row_size, SAMPLES * least));
    scene->transfer.count = least;
    scene->list = &scene->gpu_list;
    return 0;
}

static int hot_rows_job(struct worker *worker, void *shared) {
    const uint64_t row_size = 512;
    unsigned scale = on_host() ? 14 : 24;
    AUTO(scene_close) struct scene scene = {0};
    AUTO_FREE uint64_t *hubs = malloc((sizeof *hubs << scale) / 10);
    struct bench_row row = {"G3", "GB/s", .at_least = 2};

    if (!hubs)
        return fail_memory();
    TRY(scene_open(worker, row_size << scale, &scene));
    TRY(sample_graph(&scene, scale, row_size));
    TRY(gpustage_buffer_freeze(scene.table.buffer));
    TRY(gpustage_buffer_keep_hot(scene.table.buffer, row_size, hubs, graph_hubs(scale, hubs)));
    TRY(time_gather(&scene, true, options.duration / 4, &row));
    bench_print(row, "%" PRIu64 " nodes of an R-MAT graph of scale %u, a tenth kept hot",
                scene.transfer.count, scale);
    return 0;
}

/* ---- G4 ---- */

/* Both sides of each range lie anywhere. `sources` has, for each place in the result, its row. */
struct batch {
    struct scene *scene;
    uint64_t size, seed;
    void **to, **from;
    size_t *sizes;
    int64_t *sources;
};

static void auto_batch_free(struct batch *batch) {
    free(batch->to);
    free(batch->from);
    free(batch->sizes);
    free(batch->sources);
}

static void draw_ranges(void *context, unsigned rival) {
    struct batch *batch = context;
    const struct scene *scene = batch->scene;
    struct gpustage_range *ranges = (struct gpustage_range *)scene->host_list.data;

    for (uint64_t i = 0; i < scene->transfer.count; i++) {
        /* A prime that divides no count, so that each place comes once. */
        uint64_t place = i * 7919 % scene->transfer.count;
        uint64_t row = draw(&batch->seed) % (scene->table_size / batch->size);
        batch->sources[place] = (int64_t)row;
        ranges[i] = (struct gpustage_range){place * batch->size, row * batch->size, batch->size};
        batch->to[i] = scene->result.data + ranges[i].to;
        batch->from[i] = scene->table.data + ranges[i].from;
        batch->sizes[i] = batch->size;
    }
}

static int run_our_batch(void *context) {
    return scene_run(((struct batch *)context)->scene);
}

static int run_cuda_batch(void *context) {
    const struct batch *batch = context;
    const struct scene *scene = batch->scene;

    return finish_baseline(
        scene, scene->baselines->memcpy_batch(batch->to, batch->from, batch->sizes,
                                              scene->transfer.count, scene->worker->stream));
}

static int compare_batch(struct scene *scene, uint64_t count, uint64_t size, double least) {
    AUTO(batch_free)
    struct batch batch = {scene,
                          size,
                          size,
                          calloc(count, sizeof(void *)),
                          calloc(count, sizeof(void *)),
                          calloc(count, sizeof(size_t)),
                          calloc(count, sizeof(int64_t))};
    bool compared = scene->baselines && scene->baselines->memcpy_batch && !options.quick;
    struct timed rivals[] = {{compared ? run_cuda_batch : NULL, &batch, draw_ranges},
                             {run_our_batch, &batch, draw_ranges, AUTO_WARM_UPS}};
    double rates[COUNT_OF(rivals)];

    if (!batch.to || !batch.from || !batch.sizes || !batch.sources)
        return fail_memory();
    TRY(set_rows(scene, 0, 1));
    scene->transfer.operation = GPUSTAGE_BATCH;
    scene->transfer.count = count;
    TRY(time_rivals(rivals, COUNT_OF(rivals), options.duration / 4, count * size, rates));
    TRY(check_rows(scene, batch.sources, count, size));
    bench_print((struct bench_row){"G4", "GB/s", rates[1], rates[0], least},
                "%" PRIu64 " ranges of %s", count, SIZE_TEXT(size));
    return 0;
}

static int batches_job(struct worker *worker, void *shared) {
    struct scene *scene;

    TRY(large_scene(worker, &scene));
    TRY(compare_batch(scene, ROWS_MAX / 10, 4 * KIB, 10));
    return compare_batch(scene, ROWS_MAX / 100, 64 * KIB, 1);
}

int measure_gathers_without_sms(struct rig *rig) {
    return run_job(rig, without_sms_job);
}

int measure_gathers(struct rig *rig) {
    return run_job(rig, gathers_job);
}

int measure_hot_rows(struct rig *rig) {
    return run_job(rig, hot_rows_job);
}

int measure_batches(struct rig *rig) {
    return run_job(rig, batches_job);
}
