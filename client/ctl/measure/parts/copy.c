/* Bandwidth by size and direction, from pinned and from pageable memory. */
#include "client/ctl/measure/bench.h"

#define SMALLEST (4 * KIB)
#define SIZE_STEP 4

enum column {
    PINNED_UP,
    PINNED_DOWN,
    PAGEABLE_UP,
    PAGEABLE_DOWN,
    BOTH_WAYS,
    COLUMN_COUNT,
};

static const struct sheet_form form = {
    "copy",      "Copy bandwidth",
    "size",      "GB/s",
    CHART_LINES, {"pinned up", "pinned down", "pageable up", "pageable down", "pinned, both ways"},
};

static const struct copy_plan plans[COLUMN_COUNT] = {
    [PINNED_UP] = {.direction = DIRECTION_UP},
    [PINNED_DOWN] = {.direction = DIRECTION_DOWN},
    [PAGEABLE_UP] = {.direction = DIRECTION_UP, .pageable = true},
    [PAGEABLE_DOWN] = {.direction = DIRECTION_DOWN, .pageable = true},
    [BOTH_WAYS] = {.both_ways = true},
};

static void advise_on_size(struct report *report, const struct sheet *sheet) {
    double best = sheet->rows[sheet->row_count - 1].values[PINNED_UP];
    double link = (double)report->gpus[0].link_rate / GB;
    const struct sheet_row *enough = sheet->rows;

    if (isnan(best))
        return;
    while (!(enough->values[PINNED_UP] >= 0.8 * best))
        enough++;
    report_advise(report,
                  "Large pinned copies reach %s GB/s to the GPU. Copy at least %s at a time to get "
                  "80%% of that.",
                  DIGITS(best), enough->label);
    if (best < link / 2)
        report_advise(report,
                      "That is less than half of the %s GB/s that the link could carry: "
                      "gpustagectl doctor looks for the cause.",
                      DIGITS(link));
}

static void advise_on_kinds(struct report *report, const double *largest) {
    double up = largest[PINNED_UP] / largest[PAGEABLE_UP];
    double down = largest[PINNED_DOWN] / largest[PAGEABLE_DOWN];
    double both = largest[BOTH_WAYS] / fmax(largest[PINNED_UP], largest[PINNED_DOWN]);

    if (isfinite(up + down))
        report_advise(report,
                      "Pinned memory is %.1f times as fast as pageable on the way up, and %.1f "
                      "times on the way down. %s",
                      up, down,
                      fmax(up, down) > 1.2 ? "Keep what you copy in a host buffer, which is pinned."
                                           : "Pinning gains little here.");
    if (isfinite(both))
        report_advise(report, "Copying both ways at once moves %.1f times as much as one way. %s",
                      both,
                      both > 1.2 ? "Give uploads and downloads a stream each."
                                 : "Overlapping uploads with downloads gains little here.");
}

int bench_copy(struct bench *bench) {
    struct sheet *sheet = report_add_sheet(&bench->report, &form);
    struct copy_result result;

    for (uint64_t size = SMALLEST; size <= bench->large_size; size *= SIZE_STEP) {
        struct sheet_row *row = sheet_add_row(sheet, "%s", SIZE_TEXT(size));
        for (size_t column = 0; column < COLUMN_COUNT; column++) {
            struct copy_plan plan = plans[column];
            plan.size = size;
            plan.duration = bench->duration / 4;
            TRY(copies_measure(bench->rig->crew, 0, 1, &plan, &result));
            bench_enter(bench, row, column, result.rate / GB,
                        plan.both_ways ? result.rate / 2 : result.rate);
        }
    }
    advise_on_size(&bench->report, sheet);
    advise_on_kinds(&bench->report, sheet->rows[sheet->row_count - 1].values);
    return 0;
}
