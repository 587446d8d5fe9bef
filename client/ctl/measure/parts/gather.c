/* The routes for random rows of a pinned table, on the caller's stream, by row size. */
#include "client/ctl/measure/bench.h"

#define SEED 5
#define TABLE_SIZE_IN_LARGE 8
#define ROWS_MAX 200000
/* `dma` makes a call for each row, so this many are enough to time it. */
#define DMA_ROWS_MAX 4000
/* Each gather takes the next indices of these, so that no cache has its rows. */
#define INDICES (1 << 21)

static const enum route routes[] = {ROUTE_DMA, ROUTE_PACK, ROUTE_KERNEL, ROUTE_AUTO};
enum column {
    DMA,
    PACK,
    KERNEL,
    CHOSEN,
};

static const struct sheet_form form = {
    "gather",    "Gathering random rows",           "row size", "GB/s",
    CHART_LINES, {"dma", "pack", "kernel", "auto"},
};

static const uint64_t row_sizes[] = {64, 256, KIB, 4 * KIB, 16 * KIB};

struct trial {
    uint64_t table_size, batch_size, duration;
    double rates[COUNT_OF(row_sizes)][COUNT_OF(routes)];
};

struct gatherer {
    struct worker *worker;
    struct engine *engine;
    struct memory *table, *indices, *rows, *rows_on_host;
    uint64_t next_index;
};

static void auto_gatherer_clear(struct gatherer *gatherer) {
    engine_free(gatherer->engine);
    memory_free(gatherer->table);
    memory_free(gatherer->indices);
    memory_free(gatherer->rows);
    memory_free(gatherer->rows_on_host);
}

static int prepare(struct gatherer *gatherer, const struct trial *trial) {
    struct device *device = gatherer->worker->device;

    TRY(memory_create(device, MEMORY_PINNED, trial->table_size, &gatherer->table));
    TRY(memory_create(device, MEMORY_PINNED, INDICES * sizeof(uint32_t), &gatherer->indices));
    TRY(memory_create(device, MEMORY_GPU, trial->batch_size, &gatherer->rows));
    TRY(memory_create(device, MEMORY_PINNED, trial->batch_size, &gatherer->rows_on_host));
    pattern_fill_host(
        &(struct pattern_range){gatherer->table->base, trial->table_size, .seed = SEED});
    return engine_create(device, &(struct engine_options){.auto_kernels = true}, &gatherer->engine);
}

static void draw_indices(const struct gatherer *gatherer, uint64_t table_rows) {
    uint32_t *indices = (uint32_t *)gatherer->indices->base;
    unsigned short state[3] = {SEED};

    for (size_t i = 0; i < INDICES; i++)
        indices[i] = (uint32_t)(erand48(state) * (double)table_rows);
}

static int gather_once(struct gatherer *gatherer, struct transfer *transfer) {
    uint64_t bad_entry;

    if (gatherer->next_index + transfer->count > INDICES)
        gatherer->next_index = 0;
    transfer->list = region_of(gatherer->indices, gatherer->next_index * sizeof(uint32_t),
                               transfer->count * sizeof(uint32_t));
    gatherer->next_index += transfer->count;
    TRY(transfer_on_stream(gatherer->engine, transfer, gatherer->worker->stream, NULL));
    return transfer_stream_wait(gatherer->engine, gatherer->worker->stream, &bad_entry);
}

static int check_rows(const struct gatherer *gatherer, const struct transfer *transfer) {
    const struct worker *worker = gatherer->worker;
    const uint32_t *indices = (const uint32_t *)transfer->list.base;
    char *rows = gatherer->rows_on_host->base;
    uint64_t size = transfer->row_size;
    struct pattern_verdict verdict = {0};

    TRY(stream_copy(worker->device, worker->stream, rows, transfer->to.base, transfer->to.size));
    TRY(stream_wait(worker->device, worker->stream));
    for (uint64_t i = 0; i < transfer->count; i++)
        pattern_check_host(&(struct pattern_range){rows + i * size, size, indices[i] * size, SEED},
                           &verdict);
    return check_verdict(verdict);
}

static int time_route(struct gatherer *gatherer, const struct trial *trial, uint64_t row_size,
                      enum route route, double *rate) {
    uint64_t count =
        MIN(trial->batch_size / row_size, route == ROUTE_DMA ? DMA_ROWS_MAX : ROWS_MAX);
    struct transfer transfer = {
        .kind = TRANSFER_GATHER,
        .to = region_of(gatherer->rows, 0, count * row_size),
        .from = region_of(gatherer->table, 0, trial->table_size),
        .count = count,
        .row_size = row_size,
        .index_size = sizeof(uint32_t),
        .route = route,
        .sms = SMS_AUTO,
    };
    uint64_t bytes = 0;

    TRY(gather_once(gatherer, &transfer));
    uint64_t start = now_ns();
    for (; !bytes || now_ns() - start < trial->duration; bytes += transfer.to.size)
        TRY(gather_once(gatherer, &transfer));
    *rate = (double)bytes * SECOND / (double)(now_ns() - start);
    return check_rows(gatherer, &transfer);
}

static int gather_job(struct worker *worker, void *shared) {
    struct trial *trial = shared;
    AUTO(gatherer_clear) struct gatherer gatherer = {worker};

    TRY(worker_open(worker));
    TRY(prepare(&gatherer, trial));
    for (size_t size = 0; size < COUNT_OF(row_sizes); size++) {
        draw_indices(&gatherer, trial->table_size / row_sizes[size]);
        for (size_t i = 0; i < COUNT_OF(routes); i++)
            TRY(time_route(&gatherer, trial, row_sizes[size], routes[i], &trial->rates[size][i]));
    }
    return 0;
}

static enum column fastest(const double *rates, enum column last) {
    enum column best = DMA;

    for (enum column column = PACK; column <= last; column++)
        if (rates[column] > rates[best])
            best = column;
    return best;
}

static void advise(struct report *report, const struct sheet_row *row) {
    const double *rates = row->values;
    enum column best = fastest(rates, KERNEL);
    enum column without_sms = fastest(rates, PACK);
    char cost[96] = "It takes no SMs.";

    if (isnan(rates[DMA] + rates[PACK] + rates[KERNEL] + rates[CHOSEN]))
        return;
    if (best != without_sms)
        snprintf(cost, sizeof cost, "If you can spare no SMs, %s gives %s GB/s.",
                 form.columns[without_sms], DIGITS(rates[without_sms]));
    report_advise(report, "Rows of size %s gather fastest by %s, at %s GB/s. %s %s", row->label,
                  form.columns[best], DIGITS(rates[best]), cost,
                  rates[CHOSEN] > 0.85 * rates[best]
                      ? "Leave the route on auto."
                      : "Name that route, since auto is slower here.");
}

int bench_gather(struct bench *bench) {
    struct trial *trial = crew_share(bench->rig->crew, sizeof *trial);

    *trial = (struct trial){TABLE_SIZE_IN_LARGE * bench->large_size, bench->large_size / 2,
                            bench->duration / 2};
    TRY(crew_run(bench->rig->crew, 0, gather_job));

    struct sheet *sheet = report_add_sheet(&bench->report, &form);
    for (size_t size = 0; size < COUNT_OF(row_sizes); size++) {
        struct sheet_row *row = sheet_add_row(sheet, "%s", SIZE_TEXT(row_sizes[size]));
        for (size_t i = 0; i < COUNT_OF(routes); i++)
            bench_enter(bench, row, i, trial->rates[size][i] / GB, trial->rates[size][i]);
    }
    advise(&bench->report, &sheet->rows[0]);
    advise(&bench->report, &sheet->rows[sheet->row_count - 2]);
    return 0;
}
