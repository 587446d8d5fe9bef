/* Whether several GPUs share the bus: each alone, then all at once, from a process each. */
#include "client/ctl/measure/bench.h"

/* A GPU that keeps less than this beside the others shares something with them. */
#define OWN_LINK_SHARE 0.85

enum column {
    ALONE,
    AT_ONCE,
    COLUMNS_EACH_WAY,
};

static const struct sheet_form form = {
    "gpus",     "Pinned copies on each GPU",
    "GPU",      "GB/s",
    CHART_BARS, {"up, alone", "up, all at once", "down, alone", "down, all at once"},
};

static int measure_way(struct bench *bench, struct sheet *sheet, enum direction direction) {
    struct report *report = &bench->report;
    unsigned count = (unsigned)report->gpu_count;
    struct copy_plan plan = {bench->large_size, direction, .duration = bench->duration};
    AUTO_FREE struct copy_result *results = calloc(CREW_MAX, sizeof *results);

    if (!results)
        return fail_memory();
    for (enum column column = ALONE; column <= (count > 1 ? AT_ONCE : ALONE); column++) {
        unsigned together = column == ALONE ? 1 : count;
        for (unsigned i = 0; i < count; i += together)
            TRY(copies_measure(bench->everywhere, i, together, &plan, &results[i]));
        for (unsigned i = 0; i < count; i++)
            report_enter(report, &report->gpus[i], &sheet->rows[i],
                         direction * COLUMNS_EACH_WAY + column, results[i].rate / GB,
                         results[i].rate);
    }
    return 0;
}

static void advise(struct report *report, const struct sheet *sheet, enum direction direction) {
    double alone = 0;
    double at_once = 0;
    double least_share = INFINITY;
    const char *slowed = NULL;

    for (const struct sheet_row *row = sheet->rows; row < sheet->rows + sheet->row_count; row++) {
        const double *rates = row->values + direction * COLUMNS_EACH_WAY;
        alone += rates[ALONE];
        at_once += rates[AT_ONCE];
        if (rates[AT_ONCE] / rates[ALONE] < least_share) {
            least_share = rates[AT_ONCE] / rates[ALONE];
            slowed = row->label;
        }
    }
    if (isnan(alone + at_once))
        return;
    if (least_share >= OWN_LINK_SHARE)
        report_advise(report,
                      "On the way %s the GPUs do not slow each other: together they move %s GB/s.",
                      direction_names[direction], DIGITS(at_once));
    else
        report_advise(report,
                      "On the way %s the GPUs share a bus or the host's memory: together they move "
                      "%s GB/s, where their rates alone add up to %s, and %s keeps only %.0f%%. "
                      "Plan for the smaller sum, or try other sets with --gpu.",
                      direction_names[direction], DIGITS(at_once), DIGITS(alone), slowed,
                      100 * least_share);
}

int bench_gpus(struct bench *bench) {
    struct report *report = &bench->report;
    struct sheet *sheet = report_add_sheet(report, &form);

    for (size_t i = 0; i < report->gpu_count; i++)
        sheet_add_row(sheet, "%.12s (#%zu)", report->gpus[i].id, i + 1);
    for (enum direction direction = DIRECTION_UP; direction <= DIRECTION_DOWN; direction++) {
        TRY(measure_way(bench, sheet, direction));
        advise(report, sheet, direction);
    }
    if (report->gpu_count == 1)
        report_advise(report, "Only one GPU was measured, so nothing shows whether GPUs share the "
                              "bus.");
    return 0;
}
