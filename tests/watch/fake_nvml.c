/*
 * Stands in for libnvidia-ml.so.1. Each answer comes from a variable FAKE_NVML_NAME, and one that
 * is unset is "not supported". GPU n is at bus 3 + n.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    NOT_SUPPORTED = 3,
    DRIVER_NOT_LOADED = 9,
};

struct process {
    unsigned pid;
    unsigned long long memory;
    unsigned instances[2];
};

static unsigned buses[] = {3, 4};

static int small(const char *name, unsigned *value) {
    const char *text = getenv(name);
    *value = text ? (unsigned)strtoul(text, NULL, 10) : 0;
    return text ? 0 : NOT_SUPPORTED;
}

static int memory(const char *name, unsigned long long *total_free_used) {
    unsigned mebibytes;
    int code = small(name, &mebibytes);
    total_free_used[0] = total_free_used[1] = (uint64_t)mebibytes << 20;
    return code;
}

int nvmlInit_v2(void) {
    return getenv("FAKE_NVML_GPUS") ? 0 : DRIVER_NOT_LOADED;
}

int nvmlShutdown(void) {
    return 0;
}

const char *nvmlErrorString(int code) {
    return "Driver Not Loaded";
}

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    return snprintf(version, size, "999.1") < 0;
}

int nvmlSystemGetCudaDriverVersion(int *version) {
    return small("FAKE_NVML_CUDA", (unsigned *)version);
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    return small("FAKE_NVML_GPUS", count);
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **gpu) {
    *gpu = &buses[index];
    return 0;
}

int nvmlDeviceGetPciInfo_v3(const unsigned *gpu, unsigned *words) {
    words[5] = *gpu; /* after 16 bytes of text and the domain */
    return 0;
}

int nvmlDeviceGetUUID(const unsigned *gpu, char *uuid, unsigned size) {
    return snprintf(uuid, size, "GPU-fake-%u", *gpu) < 0;
}

int nvmlDeviceGetMaxPcieLinkGeneration(void *gpu, unsigned *value) {
    return small("FAKE_NVML_GENERATION", value);
}

int nvmlDeviceGetGpuMaxPcieLinkGeneration(void *gpu, unsigned *value) {
    return small("FAKE_NVML_BEST_GENERATION", value);
}

int nvmlDeviceGetCurrPcieLinkWidth(void *gpu, unsigned *value) {
    return small("FAKE_NVML_WIDTH", value);
}

int nvmlDeviceGetMaxPcieLinkWidth(void *gpu, unsigned *value) {
    return small("FAKE_NVML_BEST_WIDTH", value);
}

int nvmlDeviceGetMemoryInfo(void *gpu, unsigned long long *sizes) {
    return memory("FAKE_NVML_MEMORY", sizes);
}

int nvmlDeviceGetBAR1MemoryInfo(void *gpu, unsigned long long *sizes) {
    return memory("FAKE_NVML_BAR1", sizes);
}

/* Process 0 stands for none. */
int nvmlDeviceGetComputeRunningProcesses_v3(void *gpu, unsigned *count, struct process *list) {
    int code = small("FAKE_NVML_PROCESS", &list->pid);
    *count = list->pid != 0;
    return code;
}
