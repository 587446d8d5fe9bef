/* The CUDA device's operations, on the driver API. */
#include "cuda/gpu.h"

#include <fcntl.h>

#include "cuda/memory.h"
#include "proto/error.h"
#include "proto/text.h"

/*
 * A resident kernel needs next to no shared memory, and the driver would set its SMs up with as
 * little. Others' kernels that need some would then be kept off those SMs.
 */
#define RESIDENT_SHARED_PERCENT 25
/* Enough for 32 feeds and their transfers. */
#define STREAMS_AHEAD 256

static struct gpu *gpu_of(struct device *device) {
    return CONTAINER_OF(device, struct gpu, device);
}

static bool enter(CUcontext ours) {
    CUcontext current = NULL;
    driver.cuCtxGetCurrent(&current);
    return current != ours && driver.cuCtxPushCurrent(ours) == CUDA_SUCCESS;
}

static void auto_leave(const bool *pushed) {
    CUcontext popped;
    if (*pushed)
        driver.cuCtxPopCurrent(&popped);
}

/* These make a context current until the scope ends. */
#define IN(context) __attribute__((unused)) AUTO(leave) const bool pushed = enter(context)
#define IN_CONTEXT(device) IN(gpu_of(device)->context)

static CUdeviceptr address_of(const void *pointer) {
    return (CUdeviceptr)(uintptr_t)pointer;
}

static int check_query(CUresult result, const char *call) {
    if (result == CUDA_ERROR_NOT_READY)
        return 0;
    TRY(driver_check(result, call));
    return 1;
}

static int gpu_synchronize(struct device *device) {
    /* The caller may work in a context of its own making. */
    CUcontext current = NULL;
    driver.cuCtxGetCurrent(&current);
    if (current && current != gpu_of(device)->context)
        TRY(DRIVER(cuCtxSynchronize));

    IN_CONTEXT(device);
    return DRIVER(cuCtxSynchronize);
}

static int gpu_memory_left(struct device *device, uint64_t *free, uint64_t *total) {
    IN_CONTEXT(device);
    return DRIVER(cuMemGetInfo, free, total);
}

/* The mappings keep the allocation, so the handle is released either way. */
static int map_handle(struct memory *memory, CUmemGenericAllocationHandle handle) {
    CUmemAccessDesc access = {gpu_of(memory->device)->allocation.location,
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr base = 0;

    int r = DRIVER(cuMemAddressReserve, &base, memory_span(memory), 0, 0, 0);
    memory->base = (char *)(uintptr_t)base;
    for (size_t at = 0; r == 0 && at < memory_span(memory); at += memory->size)
        r = DRIVER(cuMemMap, base + at, memory->size, 0, handle, 0);
    driver.cuMemRelease(handle);
    return r < 0 ? r : DRIVER(cuMemSetAccess, base, memory_span(memory), &access, 1);
}

static int gpu_create(struct memory *memory) {
    CUmemGenericAllocationHandle handle;
    int fd = -1;

    IN_CONTEXT(memory->device);
    TRY(DRIVER(cuMemCreate, &handle, memory->size, &gpu_of(memory->device)->allocation, 0));
    int r = DRIVER(cuMemExportToShareableHandle, &fd, handle,
                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (r < 0) {
        driver.cuMemRelease(handle);
        return r;
    }
    memory->fd = fd;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    TRY(map_handle(memory, handle));
    if (memory->flags & MEMORY_UNCLEARED)
        return 0;
    TRY(DRIVER(cuMemsetD8Async, address_of(memory->base), 0, memory->size, CU_STREAM_PER_THREAD));
    return DRIVER(cuStreamSynchronize, CU_STREAM_PER_THREAD);
}

static int gpu_map(struct memory *memory) {
    CUmemGenericAllocationHandle handle;

    IN_CONTEXT(memory->device);
    TRY(DRIVER(cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)memory->fd,
               CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    return map_handle(memory, handle);
}

static void gpu_unmap(struct memory *memory) {
    IN_CONTEXT(memory->device);
    for (size_t at = 0; at < memory_span(memory); at += memory->size)
        driver.cuMemUnmap(address_of(memory->base + at), memory->size);
    driver.cuMemAddressFree(address_of(memory->base), memory_span(memory));
}

static int gpu_dma_buf(const struct memory *memory) {
    int fd = -1;

    IN_CONTEXT(memory->device);
    TRY(DRIVER(cuMemGetHandleForAddressRange, &fd, address_of(memory->base), memory->size,
               CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

static int find_on_device(struct device *device, void *host, CUdeviceptr *on_device) {
    IN_CONTEXT(device);
    return DRIVER(cuMemHostGetDevicePointer, on_device, host, 0);
}

static int gpu_pin(struct device *device, void *host, size_t size, bool read_only, void **out) {
    unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                     (read_only ? CU_MEMHOSTREGISTER_READ_ONLY : 0);
    CUdeviceptr on_device;

    IN(gpu_of(device)->pinning);
    int r = DRIVER(cuMemHostRegister, host, size, flags);
    if (r < 0)
        return fail_in(r, "cannot pin %s of host memory", SIZE_TEXT(size));
    r = find_on_device(device, host, &on_device);
    if (r < 0) {
        driver.cuMemHostUnregister(host);
        return r;
    }
    *out = (void *)(uintptr_t)on_device;
    return 0;
}

static void gpu_unpin(struct device *device, void *host) {
    IN(gpu_of(device)->pinning);
    driver.cuMemHostUnregister(host);
}

struct pointer_facts {
    unsigned type; /* a CUmemorytype, or 0 for memory that CUDA does not know */
    int ordinal;
    unsigned managed, plain; /* plain: from cudaMalloc(), so that its range is all there is */
    CUdeviceptr on_device, start;
    size_t size;
};

static int ask_pointer(const char *pointer, struct pointer_facts *facts) {
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,     CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    };
    void *values[] = {&facts->type,      &facts->ordinal, &facts->managed, &facts->plain,
                      &facts->on_device, &facts->start,   &facts->size};

    *facts = (struct pointer_facts){0};
    return DRIVER(cuPointerGetAttributes, COUNT_OF(names), names, values, address_of(pointer));
}

static int gpu_locate(struct device *device, const void *pointer, size_t size,
                      struct location *location) {
    struct pointer_facts first;
    struct pointer_facts last;

    IN_CONTEXT(device);
    TRY(ask_pointer(pointer, &first));
    bool whole = address_of(pointer) + size <= first.start + first.size;
    *location = (struct location){.on_gpu = first.type == CU_MEMORYTYPE_DEVICE || first.managed};
    if (!location->on_gpu) {
        if (first.type == CU_MEMORYTYPE_HOST && whole)
            location->on_device = (void *)(uintptr_t)first.on_device;
        return 0;
    }

    if (first.ordinal != device->index && !first.managed)
        return fail(-EXDEV, "%p is on GPU %d, and this connection's daemon has GPU %d", pointer,
                    first.ordinal, device->index);
    /* Mapped memory may be several ranges in a row, or a range that is not all mapped. */
    if (!first.plain)
        TRY(ask_pointer((const char *)pointer + size - 1, &last));
    if (first.plain ? !whole : last.type != first.type)
        return fail(-ERANGE, "%zu bytes at %p are out of bounds for that GPU memory", size,
                    pointer);
    return 0;
}

static int gpu_flush_remote_writes(struct device *device) {
    if (gpu_of(device)->remote_writes_ordered)
        return 0;
    IN_CONTEXT(device);
    return DRIVER(cuFlushGPUDirectRDMAWrites, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                  CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
}

static int gpu_load(struct device *device, const struct kernel *kernel, struct function **out) {
    struct gpu *gpu = gpu_of(device);
    size_t i = 0;

    IN_CONTEXT(device);
    LOCKED(&gpu->modules_lock);
    while (i < MODULES_MAX && gpu->modules[i].image && gpu->modules[i].image != kernel->image)
        i++;
    if (i == MODULES_MAX)
        return fail(-ENOSPC, "cannot load more than %d fatbins", MODULES_MAX);
    if (!gpu->modules[i].image) {
        int r = DRIVER(cuModuleLoadData, &gpu->modules[i].module, kernel->image);
        if (r < 0)
            return fail_in(r, "the kernels of this build do not load on %s", device->name);
        gpu->modules[i].image = kernel->image;
    }
    TRY(DRIVER(cuModuleGetFunction, (CUfunction *)out, gpu->modules[i].module, kernel->name));
    /* Only a hint, so a GPU that has no such choice may refuse it. */
    if (kernel->resident)
        driver.cuFuncSetAttribute((CUfunction)*out,
                                  CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                  RESIDENT_SHARED_PERCENT);
    return 0;
}

static int gpu_stream_create(struct device *device, struct stream **stream) {
    IN_CONTEXT(device);
    return DRIVER(cuStreamCreate, (CUstream *)stream, CU_STREAM_NON_BLOCKING);
}

static void gpu_stream_free(struct device *device, struct stream *stream) {
    IN_CONTEXT(device);
    driver.cuStreamSynchronize((CUstream)stream);
    driver.cuStreamDestroy((CUstream)stream);
}

static int gpu_stream_check_live(struct device *device, struct stream *stream) {
    CUstreamCaptureStatus status;

    IN_CONTEXT(device);
    TRY(DRIVER(cuStreamIsCapturing, (CUstream)stream, &status));
    if (status != CU_STREAM_CAPTURE_STATUS_NONE)
        return fail(-EOPNOTSUPP, "a transfer cannot be captured into a CUDA graph");
    return 0;
}

static int gpu_stream_done(struct device *device, struct stream *stream) {
    IN_CONTEXT(device);
    return check_query(driver.cuStreamQuery((CUstream)stream), "work on the GPU");
}

static int gpu_stream_wait(struct device *device, struct stream *stream) {
    IN_CONTEXT(device);
    return DRIVER(cuStreamSynchronize, (CUstream)stream);
}

static int gpu_copy(struct device *device, struct stream *stream, const struct copy *copy) {
    IN_CONTEXT(device);
    if (copy->rows <= 1)
        return DRIVER(cuMemcpyAsync, address_of(copy->to), address_of(copy->from),
                      copy->width * copy->rows, (CUstream)stream);

    CUDA_MEMCPY2D rows = {
        .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
        .srcDevice = address_of(copy->from),
        .srcPitch = copy->from_pitch,
        .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
        .dstDevice = address_of(copy->to),
        .dstPitch = copy->to_pitch,
        .WidthInBytes = copy->width,
        .Height = copy->rows,
    };
    return DRIVER(cuMemcpy2DAsync, &rows, (CUstream)stream);
}

static int gpu_zero(struct device *device, struct stream *stream, void *to, size_t size) {
    IN_CONTEXT(device);
    return DRIVER(cuMemsetD8Async, address_of(to), 0, size, (CUstream)stream);
}

static int gpu_store(struct device *device, struct stream *stream, word_t *word, uint64_t value) {
    IN_CONTEXT(device);
    return DRIVER(cuStreamWriteValue64, (CUstream)stream, (CUdeviceptr)(uintptr_t)word, value,
                  CU_STREAM_WRITE_VALUE_DEFAULT);
}

static int gpu_launch(struct device *device, struct stream *stream, const struct launch *launch) {
    void *arguments[] = {(void *)launch->arguments};

    IN_CONTEXT(device);
    return DRIVER(cuLaunchKernel, (CUfunction)launch->function, launch->blocks, 1, 1,
                  launch->threads, 1, 1, 0, (CUstream)stream, arguments, NULL);
}

static int gpu_follow(struct device *device, struct stream *stream, struct marker *marker) {
    IN_CONTEXT(device);
    return DRIVER(cuStreamWaitEvent, (CUstream)stream, (CUevent)marker, CU_EVENT_WAIT_DEFAULT);
}

static int gpu_marker_create(struct device *device, struct marker **marker) {
    IN_CONTEXT(device);
    return DRIVER(cuEventCreate, (CUevent *)marker, CU_EVENT_DISABLE_TIMING);
}

static void gpu_marker_free(struct device *device, struct marker *marker) {
    IN_CONTEXT(device);
    driver.cuEventDestroy((CUevent)marker);
}

static int gpu_marker_record(struct device *device, struct marker *marker, struct stream *stream) {
    IN_CONTEXT(device);
    return DRIVER(cuEventRecord, (CUevent)marker, (CUstream)stream);
}

static int gpu_marker_done(struct device *device, struct marker *marker) {
    IN_CONTEXT(device);
    return check_query(driver.cuEventQuery((CUevent)marker), "work on the GPU");
}

/*
 * cuEventSynchronize() spins for as long as it takes, unless the marker interrupts the CPU each
 * time it happens. Naps that grow with the wait cost neither, and add at most an eighth to it.
 */
static int gpu_marker_wait(struct device *device, struct marker *marker) {
    for (uint64_t start = now_ns();;) {
        int done = gpu_marker_done(device, marker);
        if (done)
            return MIN(done, 0);
        uint64_t waited = now_ns() - start;
        if (waited < 500 * MICROSECOND)
            spin_turn(waited);
        else
            sleep_ns(MIN(waited / 8, MILLISECOND));
    }
}

/* The driver's pools keep what they grew by for these. */
static int grow_stream_pools(struct device *device) {
    struct stream *streams[STREAMS_AHEAD] = {0};
    int r = 0;

    for (size_t i = 0; r == 0 && i < STREAMS_AHEAD; i++)
        r = stream_create(device, &streams[i]);
    for (size_t i = 0; i < STREAMS_AHEAD; i++)
        stream_free(device, streams[i]);
    return r;
}

/*
 * To queue a copy takes its context's lock, which the driver also holds all through a pin or an
 * unpin, and while it makes a stream. So memory is pinned in a context that does nothing else.
 */
static int gpu_prepare_drains(struct device *device) {
    struct gpu *gpu = gpu_of(device);
    CUcontext apart;

    TRY(grow_stream_pools(device));
    TRY(DRIVER(cuCtxCreate, &apart, NULL, 0, 0, gpu->handle));
    gpu->pinning = apart;
    /* It runs no kernel, and stacks are half of a context's GPU memory. */
    driver.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 0);
    driver.cuCtxPopCurrent(&apart);
    return 0;
}

static void gpu_close(struct device *device) {
    struct gpu *gpu = gpu_of(device);
    {
        IN_CONTEXT(device);
        for (size_t i = 0; i < MODULES_MAX && gpu->modules[i].image; i++)
            driver.cuModuleUnload(gpu->modules[i].module);
    }
    if (gpu->pinning != gpu->context)
        driver.cuCtxDestroy(gpu->pinning);
    driver.cuDevicePrimaryCtxRelease(gpu->handle);
    free(gpu);
}

const struct device_ops gpu_ops = {
    .close = gpu_close,
    .prepare_drains = gpu_prepare_drains,
    .synchronize = gpu_synchronize,
    .memory_left = gpu_memory_left,
    .gpu_create = gpu_create,
    .gpu_map = gpu_map,
    .gpu_unmap = gpu_unmap,
    .dma_buf = gpu_dma_buf,
    .pin = gpu_pin,
    .unpin = gpu_unpin,
    .locate = gpu_locate,
    .flush_remote_writes = gpu_flush_remote_writes,
    .load = gpu_load,
    .stream_create = gpu_stream_create,
    .stream_free = gpu_stream_free,
    .stream_check_live = gpu_stream_check_live,
    .stream_done = gpu_stream_done,
    .stream_wait = gpu_stream_wait,
    .copy = gpu_copy,
    .zero = gpu_zero,
    .store = gpu_store,
    .launch = gpu_launch,
    .follow = gpu_follow,
    .marker_create = gpu_marker_create,
    .marker_free = gpu_marker_free,
    .marker_record = gpu_marker_record,
    .marker_done = gpu_marker_done,
    .marker_wait = gpu_marker_wait,
};
