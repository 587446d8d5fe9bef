/* What bounds any gather by the CPU: its parts, each alone, on as many threads as pack. */
#pragma once

#include "tests/bench/transfers/scene.h"

/* Prints G1's rows for the scene's gather. */
int print_cpu_limits(struct scene *, double baseline);
