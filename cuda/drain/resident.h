/* The CPU's half of the `kernel` route: it cuts pages into jobs for a kernel that stays resident.
 */
#pragma once

#include "cuda/drain/drain.h"

struct resident;

int resident_load(struct device *);
int resident_create(const struct drain_plan *, struct resident **);
void resident_free(struct resident *);

/* Launches the kernel to drain from `position` on, unless the device wants quiet. */
int resident_start(struct resident *, uint64_t position);
bool resident_running(const struct resident *);

/* Hands out the pages before `end`, and advances `*landed` past those that are finished. */
int resident_step(struct resident *, uint64_t end, uint64_t *landed);
/* Whether no job is out. A page that is partly copied starts anew with the next start. */
bool resident_idle(const struct resident *);
/* Ends the kernel, if it runs. It must be idle. */
int resident_stop(struct resident *);
