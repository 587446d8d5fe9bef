/* What NVML knows of the driver and its GPUs. The library is loaded at run time. */
#pragma once

#include "proto/base.h"

#define GPUS_MAX 32
#define GPU_PROCESSES_MAX 256

/* A number that could not be read is 0, and a text "". */
struct gpu_facts {
    char pci_address[32], uuid[96], name[96];
    unsigned generation; /* the best that the GPU and its slot have in common */
    unsigned best_generation, width, best_width;
    uint64_t memory, bar1, bar1_free;
    bool processes_known;
    size_t process_count;
    pid_t processes[GPU_PROCESSES_MAX];
};

struct driver_facts {
    char version[80];
    int cuda_version; /* as in 12040 for 12.4 */
    size_t gpu_count;
    struct gpu_facts gpus[GPUS_MAX];
};

/* Fills `facts`, which start as zeros. Fails if there is no working driver. */
int nvml_survey(struct driver_facts *facts);
