/* What `bench` finds out before it measures: which GPUs there are, and whether it may take them. */
#pragma once

#include "client/ctl/measure/report/report.h"

/*
 * Enters the GPUs of a list with commas, or with NULL all, in the report. Worker n of the new crew
 * is on the report's GPU n, so the report must outlast it.
 */
int survey_gpus(const char *list, struct report *, struct crew **);

/*
 * Fails with -EBUSY if a feed is live on one of the report's GPUs, in a service's daemon or in that
 * of `runtime_dir` or the environment.
 */
int survey_check_unused(struct crew *, const struct report *, const char *runtime_dir);
