/* The CUDA device, as gpu_open.c finds it and gpu.c works it. */
#pragma once

#include "cuda/device.h"
#include "cuda/driver.h"

#define MODULES_MAX 16

struct gpu {
    struct device device;
    CUdevice handle;
    CUcontext context;
    CUcontext pinning; /* the same, or one apart: see device_prepare_drains() */
    CUmemAllocationProp allocation;
    bool remote_writes_ordered;

    pthread_mutex_t modules_lock;
    struct {
        const void *image;
        CUmodule module;
    } modules[MODULES_MAX];
};

extern const struct device_ops gpu_ops;
