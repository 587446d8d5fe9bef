/* Checks of the driver, and of what it says and does for one GPU. */
#include <stdio.h>
#include <string.h>

#include "client/ctl/watch/doctor/exam.h"
#include "cuda/memory.h"
#include "proto/text.h"

#if HAVE_CUDA
#include <cuda.h>
#else
#define CUDA_VERSION 0
#endif

#define OLDEST_CUDA 12000
#define SMALL_BAR1 (256 * MIB)

/* The arguments of "%d.%d" for a version of CUDA. */
#define DOTTED(version) (version) / 1000, (version) % 1000 / 10

static int check_driver(struct exam *exam) {
    static const struct advice advice = {
        "gpustaged runs only with --gpu host.",
        "Install NVIDIA's driver, 525 or later, and reboot. Start a container with its GPUs."};
    const struct driver_facts *driver = &exam->driver;

    if (*exam->no_driver)
        return report_warning(exam, &advice, "no working NVIDIA driver: %s", exam->no_driver);
    if (!driver->cuda_version)
        return report_unknown(exam, &advice, "NVML does not say which CUDA the driver runs");
    if (driver->cuda_version < OLDEST_CUDA)
        return report_warning(exam, &advice, "%s runs CUDA %d.%d, and gpustage needs 12.0",
                              driver->version, DOTTED(driver->cuda_version));
    if (!driver->gpu_count)
        return report_warning(exam, &advice, "%s finds no GPU", driver->version);
    return report_ok(exam, "%s, for CUDA up to %d.%d", driver->version,
                     DOTTED(driver->cuda_version));
}

static int check_toolkit(struct exam *exam) {
    static const struct advice absent = {
        "This build cannot use any GPU.",
        "Install the CUDA toolkit, and build with -Dcuda=enabled."};
    static const struct advice newer = {
        "A driver of an older major version cannot load the kernels.",
        "Update the driver, or build with a toolkit that is no newer than it."};
    int driver = exam->driver.cuda_version;

    if (!HAVE_CUDA)
        return report_warning(exam, &absent, "gpustage was built without CUDA");
    if (!driver)
        return report_unknown(exam, &newer, "built with CUDA %d.%d, and no driver to compare with",
                              DOTTED(CUDA_VERSION));
    if (CUDA_VERSION / 1000 > driver / 1000)
        return report_warning(exam, &newer, "built with CUDA %d.%d, but the driver runs only %d.%d",
                              DOTTED(CUDA_VERSION), DOTTED(driver));
    return report_ok(exam, "built with CUDA %d.%d", DOTTED(CUDA_VERSION));
}

const struct check driver_checks[] = {
    {"driver", check_driver},
    {"toolkit", check_toolkit},
    {0},
};

/* All kernels are built for the same GPUs, so one stands for them. */
DECLARE_IMAGE(resident);
static const struct kernel sample_kernel = {IMAGE(resident), "drain_resident"};

static int check_kernels(struct exam *exam) {
    static const struct advice advice = {
        "Without kernels there is no kernel route, for feeds or for transfers.",
        "Build with this GPU's compute capability in -Dgpu_archs, as 90 for 9.0. GPUs before 7.5 "
        "need CUDA 12."};
    struct function *function;

    if (!exam->device)
        return report_unknown(exam, &advice, "%s", exam->no_device);
    if (device_load(exam->device, &sample_kernel, &function) < 0)
        return report_warning(exam, &advice, "the kernels do not fit this GPU: %s",
                              error_message());
    return report_ok(exam, "the kernels load");
}

static int check_bar1(struct exam *exam) {
    static const struct advice advice = {
        "A NIC or an FPGA reaches only as much GPU memory at once as BAR1 has room for.",
        "Turn on Resizable BAR and Above 4G Decoding in the firmware, or keep slots few and "
        "small."};
    const struct gpu_facts *gpu = exam->gpu;

    if (!gpu->bar1)
        return report_unknown(exam, &advice, "NVML does not give the size of BAR1");
    if (gpu->bar1 <= SMALL_BAR1 || gpu->bar1_free < SMALL_BAR1)
        return report_warning(exam, &advice, "only %s of %s is free, for %s of GPU memory",
                              SIZE_TEXT(gpu->bar1_free), SIZE_TEXT(gpu->bar1),
                              SIZE_TEXT(gpu->memory));
    return report_ok(exam, "%s of %s is free", SIZE_TEXT(gpu->bar1_free), SIZE_TEXT(gpu->bar1));
}

static int check_dma_buf(struct exam *exam) {
    static const struct advice advice = {
        "Without dma-buf, a NIC or an FPGA needs peer memory to write to the GPU, or host slots.",
        "Use NVIDIA's open kernel modules and Linux 5.12 or later, on a GPU with GPUDirect RDMA."};
    AUTO(memory_free) struct memory *memory = NULL;

    if (!exam->device)
        return report_unknown(exam, &advice, "%s", exam->no_device);
    if (memory_create(exam->device, MEMORY_GPU, 1, &memory) < 0)
        return report_unknown(exam, &advice, "no memory to try it with: %s", error_message());
    AUTO_CLOSE int fd = memory_dma_buf(memory);
    if (fd < 0)
        return report_note(exam, &advice, "%s", error_message());
    return report_ok(exam, "GPU memory can be exported");
}

static int check_peer_memory(struct exam *exam) {
    static const struct advice advice = {
        "A NIC whose driver takes no dma-buf cannot write to the GPU, and needs host slots.",
        "For such a NIC, install its vendor's RDMA drivers and run: modprobe nvidia-peermem"};

    if (!path_exists(exam, "/sys/module/*"))
        return report_unknown(exam, &advice, "cannot read /sys/module");
    if (path_exists(exam, "/sys/module/nvidia_peermem") ||
        path_exists(exam, "/sys/module/nv_peer_mem"))
        return report_ok(exam, "its module is loaded");
    return report_note(exam, &advice, "nvidia-peermem is not loaded");
}

static int check_mps(struct exam *exam) {
    static const struct advice off = {
        "The daemon's kernels wait milliseconds for their turn beside a busy process, so GPU "
        "slots drain through host memory, unless a route is forced.",
        "Leave route = auto. For faster GPU slots, run nvidia-cuda-mps-control -d before the "
        "daemon and its readers."};
    static const struct advice on = {
        "A fault in one process's kernel can end the daemon and every other client of MPS.",
        "If isolation matters more than speed: echo quit | nvidia-cuda-mps-control"};
    bool ours = daemon_has_gpu(exam);

    if (!ours && !exam->device)
        return report_unknown(exam, &off, "%s", exam->no_device);
    if (ours ? number_of(json_object_get(exam->status, "gpu"), "mps") > 0 : exam->device->mps)
        return report_note(exam, &on, "MPS is on");
    LIST_EACH(feed, exam->status, "feeds")
        if (ours && strcmp(string_of(feed, "route"), "kernel") == 0)
            return report_warning(exam, &off, "MPS is off, but feed %s has route = kernel",
                                  string_of(feed, "name"));
    return report_note(exam, &off, "MPS is off");
}

static bool is_ours(const struct exam *exam, pid_t pid) {
    LIST_EACH(client, exam->status, "clients")
        if (number_of(client, "pid") == pid)
            return true;
    return exam->status && number_of(exam->status, "pid") == pid;
}

static int check_processes(struct exam *exam) {
    static const struct advice advice = {
        "Another process's large copy holds up the drain for a millisecond or two, and its kernels "
        "take turns with the readers'.",
        "Move it to another GPU, or give the feeds more slots. nvidia-smi on the host lists them."};
    const struct gpu_facts *gpu = exam->gpu;
    bool daemon_listed = false;
    char list[512] = "";

    if (!gpu->processes_known)
        return report_unknown(exam, &advice, "NVML does not list the GPU's processes");
    for (size_t i = 0; i < gpu->process_count; i++) {
        pid_t pid = gpu->processes[i];
        size_t used = strlen(list);
        struct line name = read_line(exam, "", "/proc/%d/comm", pid);
        daemon_listed |= number_of(exam->status, "pid") == pid;
        if (!is_ours(exam, pid) && strcmp(name.text, "nvidia-cuda-mps") != 0)
            snprintf(list + used, sizeof list - used, "%s%s%spid %d", used ? "; " : "", name.text,
                     name.known ? ", " : "", pid);
    }
    if (daemon_has_gpu(exam) && !daemon_listed)
        return report_unknown(
            exam, &advice,
            "NVML lists %zu, but not the daemon: MPS or a container hides who is who",
            gpu->process_count);
    if (*list)
        return report_warning(exam, &advice, "others use the GPU: %s", list);
    return report_ok(exam, "no other process uses the GPU");
}

const struct check gpu_checks[] = {
    {"kernels", check_kernels},
    {"mps", check_mps},
    {"processes", check_processes},
    {"bar1", check_bar1},
    {"dma-buf", check_dma_buf},
    {"peer-memory", check_peer_memory},
    {0},
};
