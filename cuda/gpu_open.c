/* Finds a GPU by its index or UUID, and learns what it can do. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "cuda/gpu.h"
#include "cuda/pci.h"
#include "proto/error.h"
#include "proto/text.h"

/* CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which cuda.h names from 12.3 on. */
#define ATTRIBUTE_MPS_ENABLED ((CUdevice_attribute)133)

/* Takes the GPU at `index`, and names it as nvidia-smi does. */
static int identify(struct gpu *gpu, int index) {
    CUuuid uuid;

    TRY(DRIVER(cuDeviceGet, &gpu->handle, index));
    TRY(DRIVER(cuDeviceGetUuid, &uuid, gpu->handle));
    char *at = stpcpy(gpu->device.id, "GPU");
    for (int i = 0; i < 16; i++) {
        bool dash = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        at += snprintf(at, 4, "%s%02x", dash ? "-" : "", (unsigned char)uuid.bytes[i]);
    }
    gpu->device.index = index;
    return 0;
}

static int find(struct gpu *gpu, const char *which) {
    uint64_t wanted = UINT64_MAX;
    int count;

    TRY(device_check_name(which));
    if (strncasecmp(which, "GPU-", 4) != 0)
        TRY(parse_number(which, 0, INT32_MAX, &wanted));
    TRY(driver_load());
    TRY(DRIVER(cuDeviceGetCount, &count));
    for (int index = 0; index < count; index++) {
        TRY(identify(gpu, index));
        if ((uint64_t)index == wanted || strcasecmp(which, gpu->device.id) == 0)
            return 0;
    }
    return fail(-ENODEV, "it is not among the %d that CUDA shows to this process", count);
}

/* An attribute that the driver does not know counts as 0. */
static int attribute(const struct gpu *gpu, CUdevice_attribute which) {
    int value = 0;
    driver.cuDeviceGetAttribute(&value, which, gpu->handle);
    return value;
}

static int describe(struct gpu *gpu) {
    struct device *device = &gpu->device;

    TRY(DRIVER(cuDeviceGetName, device->name, sizeof device->name, gpu->handle));
    TRY(DRIVER(cuDeviceGetPCIBusId, device->pci_address, sizeof device->pci_address, gpu->handle));
    for (char *at = device->pci_address; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    device->numa_node = pci_numa_node(device->pci_address);
    device->link_rate = pci_link_rate(device->pci_address);
    device->sms = (unsigned)attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    device->mps = attribute(gpu, ATTRIBUTE_MPS_ENABLED);

    if (!attribute(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        return fail(-ENODEV, "%s cannot share its memory between processes", device->name);
    gpu->allocation = (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->index},
        .allocFlags.gpuDirectRDMACapable =
            attribute(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0,
    };
    bool can_flush = attribute(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
                     CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
    gpu->remote_writes_ordered =
        !can_flush || attribute(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
                          CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
    return DRIVER(cuMemGetAllocationGranularity, &device->granularity, &gpu->allocation,
                  CU_MEM_ALLOC_GRANULARITY_MINIMUM);
}

static int take(struct gpu *gpu, const char *which) {
    TRY(find(gpu, which));
    TRY(describe(gpu));
    TRY(DRIVER(cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle));
    gpu->pinning = gpu->context;
    return 0;
}

int cuda_device_open(const char *which, struct device **out) {
    AUTO_FREE struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return fail_memory();
    gpu->device.ops = &gpu_ops;
    pthread_mutex_init(&gpu->modules_lock, NULL);

    int r = take(gpu, which);
    if (r < 0)
        return fail_in(r, "cannot use GPU %s", which);
    *out = &TAKE(gpu)->device;
    return 0;
}
