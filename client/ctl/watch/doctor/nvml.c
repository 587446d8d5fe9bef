/* nvml.h is no part of a minimal toolkit, so the few types and functions in use are declared here.
 */
#include "client/ctl/watch/doctor/nvml.h"

#include <dlfcn.h>
#include <stdio.h>

#include "proto/error.h"

struct nvml_pci {
    char legacy_address[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char address[32];
};

/* Of both the GPU's memory and BAR1. */
struct nvml_memory {
    unsigned long long total, free, used;
};

struct nvml_process {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
};

/* Whether the library has the function, and it succeeds. Each argument's type must be exact. */
#define NVML(name, parameters, ...)                                                                \
    __extension__({                                                                                \
        int(*function) parameters = dlsym(library, name);                                          \
        function &&function(__VA_ARGS__) == 0;                                                     \
    })

static unsigned ask_number(void *library, const char *name, void *gpu) {
    unsigned value = 0;
    return NVML(name, (void *, unsigned *), gpu, &value) ? value : 0;
}

static struct nvml_memory ask_memory(void *library, const char *name, void *gpu) {
    struct nvml_memory memory = {0};
    return NVML(name, (void *, struct nvml_memory *), gpu, &memory) ? memory
                                                                    : (struct nvml_memory){0};
}

static bool add_processes(void *library, const char *name, void *gpu, struct gpu_facts *facts) {
    struct nvml_process list[GPU_PROCESSES_MAX];
    unsigned count = (unsigned)(GPU_PROCESSES_MAX - facts->process_count);

    if (!NVML(name, (void *, unsigned *, struct nvml_process *), gpu, &count, list))
        return false;
    for (unsigned i = 0; i < count; i++) {
        size_t at = 0;
        while (at < facts->process_count && facts->processes[at] != (pid_t)list[i].pid)
            at++;
        if (at == facts->process_count)
            facts->processes[facts->process_count++] = (pid_t)list[i].pid;
    }
    return true;
}

static void survey_gpu(void *library, void *gpu, struct gpu_facts *facts) {
    struct nvml_pci pci = {0};

    if (NVML("nvmlDeviceGetPciInfo_v3", (void *, struct nvml_pci *), gpu, &pci))
        snprintf(facts->pci_address, sizeof facts->pci_address, "%04x:%02x:%02x.0", pci.domain,
                 pci.bus, pci.device);
    (void)NVML("nvmlDeviceGetUUID", (void *, char *, unsigned), gpu, facts->uuid,
               sizeof facts->uuid);
    (void)NVML("nvmlDeviceGetName", (void *, char *, unsigned), gpu, facts->name,
               sizeof facts->name);
    facts->generation = ask_number(library, "nvmlDeviceGetMaxPcieLinkGeneration", gpu);
    facts->best_generation = ask_number(library, "nvmlDeviceGetGpuMaxPcieLinkGeneration", gpu);
    facts->width = ask_number(library, "nvmlDeviceGetCurrPcieLinkWidth", gpu);
    facts->best_width = ask_number(library, "nvmlDeviceGetMaxPcieLinkWidth", gpu);
    facts->memory = ask_memory(library, "nvmlDeviceGetMemoryInfo", gpu).total;

    struct nvml_memory bar1 = ask_memory(library, "nvmlDeviceGetBAR1MemoryInfo", gpu);
    facts->bar1 = bar1.total;
    facts->bar1_free = bar1.free;
    facts->processes_known =
        add_processes(library, "nvmlDeviceGetComputeRunningProcesses_v3", gpu, facts);
    add_processes(library, "nvmlDeviceGetGraphicsRunningProcesses_v3", gpu, facts);
}

int nvml_survey(struct driver_facts *facts) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    unsigned count = 0;

    if (!library)
        return fail(-ENODEV, "libnvidia-ml.so.1 is not installed");
    int (*start)(void) = dlsym(library, "nvmlInit_v2");
    int (*stop)(void) = dlsym(library, "nvmlShutdown");
    const char *(*explain)(int) = dlsym(library, "nvmlErrorString");
    if (!start || !stop || !explain)
        return fail(-ENODEV, "libnvidia-ml.so.1 is not NVML");
    int code = start();
    if (code)
        return fail(-ENODEV, "NVML does not start: %s", explain(code));

    (void)NVML("nvmlSystemGetDriverVersion", (char *, unsigned), facts->version,
               sizeof facts->version);
    (void)NVML("nvmlSystemGetCudaDriverVersion", (int *), &facts->cuda_version);
    (void)NVML("nvmlDeviceGetCount_v2", (unsigned *), &count);
    for (unsigned i = 0; i < MIN(count, GPUS_MAX); i++) {
        void *gpu = NULL;
        if (NVML("nvmlDeviceGetHandleByIndex_v2", (unsigned, void **), i, &gpu))
            survey_gpu(library, gpu, &facts->gpus[facts->gpu_count++]);
    }
    stop();
    return 0;
}
