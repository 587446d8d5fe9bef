#include "cuda/driver.h"

#include <dlfcn.h>

#include "proto/error.h"

struct driver driver;

int driver_check(CUresult result, const char *call) {
    if (result == CUDA_SUCCESS)
        return 0;

    const char *text = NULL;
    driver.cuGetErrorString(result, &text);
    error_set("%s failed: %s (CUDA error %d)", call, text ? text : "unknown error", result);
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return -ENOMEM;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE:
        return -EINVAL;
    case CUDA_ERROR_NOT_SUPPORTED:
        return -EOPNOTSUPP;
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
        return -ENOEXEC;
    default:
        return -EIO;
    }
}

static int resolve_functions(void *library) {
    /* The names are quoted here, before cuda.h can rename them to their _v2 forms. */
    const struct {
        const char *name;
        void **address;
    } functions[] = {
#define X(function) {#function, (void **)&driver.function},
        DRIVER_FUNCTIONS(X) X(cuCtxCreate)
#undef X
    };

    __typeof__(cuGetProcAddress) *find = dlsym(library, "cuGetProcAddress_v2");
    if (!find)
        return fail(-ENODEV, "the NVIDIA driver is older than CUDA 12.0: install 525 or later");
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        CUresult result = find(functions[i].name, functions[i].address, DRIVER_API_VERSION,
                               CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
        if (result == CUDA_ERROR_STUB_LIBRARY)
            return fail(-ENODEV, "libcuda.so.1 is the toolkit's stub, not the NVIDIA driver");
        if (result != CUDA_SUCCESS || !*functions[i].address)
            return fail(-ENODEV, "the NVIDIA driver lacks %s", functions[i].name);
    }
    return 0;
}

int driver_load(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;

    LOCKED(&lock);
    if (loaded)
        return 0;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail(-ENODEV, "the NVIDIA driver is not installed (%s)", dlerror());
    TRY(resolve_functions(library));
    if (DRIVER(cuInit, 0) < 0)
        return -ENODEV;
    loaded = true;
    return 0;
}
