/* What the kernels of load.cu are given. Both C and CUDA compile this. */
#pragma once

#include <stdint.h>

#define LOAD_THREADS 256

struct spin_arguments {
    float *sink; /* never written, but the compiler cannot know */
    uint32_t turns;
};
