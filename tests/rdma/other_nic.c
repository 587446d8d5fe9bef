/*
 * Preloaded, it makes soft-RoCE treat `host`'s stand-in for GPU memory as other NICs treat the
 * real thing. With OTHER_NIC=dma-buf it takes dma-bufs, and with OTHER_NIC=host no GPU memory at
 * all.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include "proto/base.h"

/* The daemon tries a dma-buf first, and only for GPU memory. */
static _Thread_local bool is_gpu_memory;

static struct ibv_mr *really_register(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                      unsigned access) {
    __typeof__(ibv_reg_mr_iova2) *real = dlsym(RTLD_NEXT, "ibv_reg_mr_iova2");
    return real(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access) {
    const char *kind = getenv("OTHER_NIC");

    if (kind && strcmp(kind, "dma-buf") == 0) {
        void *mapping = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
        return really_register(pd, mapping, length, iova, (unsigned)access);
    }
    is_gpu_memory = true;
    errno = EOPNOTSUPP;
    return NULL;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access) {
    if (!is_gpu_memory)
        return really_register(pd, addr, length, iova, access);
    is_gpu_memory = false;
    errno = EFAULT;
    return NULL;
}
