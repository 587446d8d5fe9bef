/*
 * The CUDA driver, loaded at run time so that every program starts on a machine without one.
 * Each function is resolved as CUDA 12.0 defined it, whichever toolkit built us.
 */
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "proto/base.h"

#define DRIVER_API_VERSION 12000

/* Only functions whose signature is the same in CUDA 12.0 and in cuda.h belong here. */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuCtxDestroy)                                                                                \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxPopCurrent)                                                                             \
    X(cuCtxPushCurrent)                                                                            \
    X(cuCtxSetLimit)                                                                               \
    X(cuCtxSynchronize)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetPCIBusId)                                                                         \
    X(cuDeviceGetUuid)                                                                             \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventQuery)                                                                                \
    X(cuEventRecord)                                                                               \
    X(cuFlushGPUDirectRDMAWrites)                                                                  \
    X(cuFuncSetAttribute)                                                                          \
    X(cuGetErrorString)                                                                            \
    X(cuInit)                                                                                      \
    X(cuLaunchKernel)                                                                              \
    X(cuMemAddressFree)                                                                            \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemCreate)                                                                                 \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemGetHandleForAddressRange)                                                               \
    X(cuMemGetInfo)                                                                                \
    X(cuMemHostGetDevicePointer)                                                                   \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostUnregister)                                                                         \
    X(cuMemImportFromShareableHandle)                                                              \
    X(cuMemMap)                                                                                    \
    X(cuMemRelease)                                                                                \
    X(cuMemSetAccess)                                                                              \
    X(cuMemUnmap)                                                                                  \
    X(cuMemcpy2DAsync)                                                                             \
    X(cuMemcpyAsync)                                                                               \
    X(cuMemsetD8Async)                                                                             \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleUnload)                                                                              \
    X(cuPointerGetAttributes)                                                                      \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamWaitEvent)                                                                           \
    X(cuStreamWriteValue64)

struct driver {
#define X(function) __typeof__(function) *(function);
    DRIVER_FUNCTIONS(X)
#undef X
    PFN_cuCtxCreate_v11040 cuCtxCreate; /* whose signature has changed since */
};

/* Filled by the first driver_load() that succeeds. */
extern struct driver driver;

int driver_load(void);

/* Returns 0 for success, else a negative errno with a sentence that names the call. */
int driver_check(CUresult, const char *call);
#define DRIVER(function, ...) driver_check(driver.function(__VA_ARGS__), #function)
