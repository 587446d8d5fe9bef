/* Host memory in memfds: behind host buffers on every device, and GPU buffers on `host`. */
#pragma once

#include "cuda/memory.h"

size_t memfd_round(size_t size);
/* Creates memory->fd and maps it. */
int memfd_allocate(struct memory *);
int memfd_map(struct memory *);
void memfd_unmap(struct memory *);

/* What this host can still give without swapping, and all that it has. */
int host_memory_left(uint64_t *free, uint64_t *total);
