/* A private MPS server, which the processes that we start use while it runs. */
#pragma once

#include "proto/base.h"

struct mps;

/* -ENOENT if MPS is not installed. */
int mps_start(struct mps **);
/* End its clients first. */
void mps_stop(struct mps *);
DEFINE_AUTO(struct mps, mps_stop)
