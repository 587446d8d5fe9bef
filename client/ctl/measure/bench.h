/* gpustagectl bench. Each part measures one thing, and adds its sheets and advice to the report. */
#pragma once

#include "client/ctl/command.h"
#include "client/ctl/measure/copies.h"
#include "client/ctl/measure/report/report.h"
#include "client/ctl/measure/rig.h"

extern const struct command bench_command;

struct bench {
    uint64_t duration;       /* of one measurement, in ns */
    uint64_t small_size;     /* of the copies whose latency is measured */
    uint64_t large_size;     /* enough to fill the link, and more than any cache holds */
    struct crew *everywhere; /* worker n is on GPU n of the report */
    struct rig *rig;         /* on the first GPU */
    struct report report;
};

/* report_enter() for the first GPU. */
static inline void bench_enter(struct bench *bench, struct sheet_row *row, size_t column,
                               double value, double link_use) {
    report_enter(&bench->report, &bench->report.gpus[0], row, column, value, link_use);
}

int bench_copy(struct bench *);
int bench_latency(struct bench *);
int bench_mapped(struct bench *);
int bench_drain(struct bench *);
int bench_gather(struct bench *);
int bench_gpus(struct bench *);
