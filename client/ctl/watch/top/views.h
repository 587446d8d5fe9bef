/* What `top` shows. Each view has a list, of which one entry is chosen and shown in detail. */
#pragma once

#include "client/ctl/watch/figures.h"
#include "client/ctl/watch/top/draw.h"

struct scene {
    const json_t *status, *problems;
    const json_t *history; /* by feed: a list of rates, the newest last; null for an outage */
    size_t chosen;
};

struct view {
    const char *name;
    size_t (*entries)(const struct scene *);
    void (*draw)(const struct scene *, struct area);
};

#define VIEW_COUNT 4
extern const struct view views[VIEW_COUNT];
