/* Kernels that stand in for a user's work in the benchmarks. */
#include "cuda/load/arguments.h"

/* Counts turns, not time, so that it ends later when another process takes the SMs. */
extern "C" __global__ void __launch_bounds__(LOAD_THREADS)
    load_spin_kernel(spin_arguments arguments) {
    float value = threadIdx.x;

    for (uint32_t turn = 0; turn < arguments.turns; turn++)
        value = fmaf(value, 0.999f, 1.0f);
    if (value < 0)
        *arguments.sink = value;
}
