/* A test pattern that is a function of a seed and the byte offset, to write and to check. */
#pragma once

#include "cuda/device.h"
#include "cuda/pattern/words.h"

/* On the CPU, for host memory. The check adds to `verdict`. */
void pattern_fill_host(const struct pattern_range *);
void pattern_check_host(const struct pattern_range *, struct pattern_verdict *verdict);

/* The kernels, loaded on a device. Use one on one stream at a time. */
struct pattern;

int pattern_create(struct device *, struct pattern **);
void pattern_free(struct pattern *);
DEFINE_AUTO(struct pattern, pattern_free)

/* These queue a kernel on the stream. The range's data is a device pointer. */
int pattern_fill(struct pattern *, struct stream *, const struct pattern_range *);
int pattern_check(struct pattern *, struct stream *, const struct pattern_range *);

/* What the checks have found since the last call. Wait for their stream first. */
struct pattern_verdict pattern_take_verdict(struct pattern *);
