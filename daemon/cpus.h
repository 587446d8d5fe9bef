/* Which CPUs the threads that move data run on. */
#pragma once

#include <sched.h>

#include "cuda/device.h"

/* Reads a list such as "2,4-7". */
int cpus_parse(const char *text, cpu_set_t *);

/* Pins a thread to `cpus` or, if that is NULL or empty, to the allowed CPUs near the device. */
int cpus_pin(pthread_t, const cpu_set_t *cpus, const struct device *);
