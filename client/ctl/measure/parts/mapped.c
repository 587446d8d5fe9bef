/*
 * A kernel reads host memory in place, or a copy of it on the GPU. The kernel is the pattern's
 * check, so each byte that is timed is also checked.
 */
#include "client/ctl/measure/bench.h"

#define SEED 4
/* Reuse is counted in these parts of the data. */
#define PARTS 16

enum column {
    MAPPED,
    COPIED,
    COLUMN_COUNT,
};

static const struct sheet_form form = {
    "mapped",        "Reading host data in place or after a copy",
    "times read",    "ms per GB",
    CHART_LOG_LINES, {"mapped", "copied first"},
};

static const unsigned parts_read[] = {1, 4, PARTS, 2 * PARTS, 4 * PARTS, 8 * PARTS, 16 * PARTS};

struct trial {
    uint64_t size, duration;
    double seconds[COUNT_OF(parts_read)][COLUMN_COUNT];
};

struct data {
    struct memory *host, *gpu;
    unsigned next_part; /* so that no cache has the part that is read next */
};

static int use_once(struct worker *worker, struct data *data, enum column how, unsigned parts) {
    uint64_t part_size = data->host->size / PARTS;
    char *base = how == MAPPED ? data->host->on_device : data->gpu->base;

    if (how == COPIED)
        TRY(stream_copy(worker->device, worker->stream, base, data->host->base, data->host->size));
    while (parts) {
        unsigned first = parts < PARTS ? data->next_part : 0;
        unsigned count = MIN(parts, PARTS - first);
        TRY(pattern_check(worker->pattern, worker->stream,
                          &(struct pattern_range){base + first * part_size, count * part_size,
                                                  first * part_size, SEED}));
        data->next_part = (first + count) % PARTS;
        parts -= count;
    }
    return stream_wait(worker->device, worker->stream);
}

static int time_use(struct worker *worker, struct data *data, enum column how, unsigned parts,
                    uint64_t duration, double *seconds) {
    uint64_t uses = 0;

    TRY(use_once(worker, data, how, MIN(parts, PARTS)));
    uint64_t start = now_ns();
    for (; !uses || now_ns() - start < duration; uses++)
        TRY(use_once(worker, data, how, parts));
    *seconds = (double)(now_ns() - start) / SECOND / (double)uses;
    return worker_verdict(worker);
}

static int mapped_job(struct worker *worker, void *shared) {
    struct trial *trial = shared;
    AUTO(memory_free) struct memory *host = NULL;
    AUTO(memory_free) struct memory *gpu = NULL;

    TRY(worker_open(worker));
    TRY(memory_create(worker->device, MEMORY_PINNED, trial->size, &host));
    TRY(memory_create(worker->device, MEMORY_GPU, trial->size, &gpu));
    pattern_fill_host(&(struct pattern_range){host->base, host->size, .seed = SEED});

    struct data data = {host, gpu};
    for (size_t i = 0; i < COUNT_OF(parts_read); i++)
        for (enum column how = MAPPED; how < COLUMN_COUNT; how++)
            TRY(time_use(worker, &data, how, parts_read[i], trial->duration,
                         &trial->seconds[i][how]));
    return 0;
}

static void advise(struct report *report, const struct sheet *sheet) {
    const struct sheet_row *last = &sheet->rows[sheet->row_count - 1];
    const struct sheet_row *row = last + 1; /* from which on a copy pays */

    for (const struct sheet_row *each = sheet->rows; each <= last; each++)
        if (each->refused[MAPPED] || each->refused[COPIED])
            return;
    while (row > sheet->rows && row[-1].values[MAPPED] > 1.1 * row[-1].values[COPIED])
        row--;
    if (row > last)
        report_advise(report,
                      "Read host buffers in place: a copy did not pay even for %s readings.",
                      last->label);
    else if (row == sheet->rows)
        report_advise(report, "Copy data to the GPU first: reading it in place was always slower.");
    else
        report_advise(
            report,
            "Read a host buffer in place while the times that your kernels read it are %s or "
            "fewer, and copy it first from %s on. At %s the copy is %.1f times as fast.",
            row[-1].label, row->label, last->label, last->values[MAPPED] / last->values[COPIED]);
}

int bench_mapped(struct bench *bench) {
    struct trial *trial = crew_share(bench->rig->crew, sizeof *trial);
    double size = (double)bench->large_size;

    *trial = (struct trial){bench->large_size, bench->duration / 4};
    TRY(crew_run(bench->rig->crew, 0, mapped_job));

    struct sheet *sheet = report_add_sheet(&bench->report, &form);
    for (size_t i = 0; i < COUNT_OF(parts_read); i++) {
        unsigned parts = parts_read[i];
        const double *seconds = trial->seconds[i];
        struct sheet_row *row = parts < PARTS ? sheet_add_row(sheet, "1/%u", PARTS / parts)
                                              : sheet_add_row(sheet, "%u", parts / PARTS);
        bench_enter(bench, row, MAPPED, 1e3 * seconds[MAPPED] * GB / size,
                    size * parts / PARTS / seconds[MAPPED]);
        bench_enter(bench, row, COPIED, 1e3 * seconds[COPIED] * GB / size, size / seconds[COPIED]);
    }
    advise(&bench->report, sheet);
    return 0;
}
