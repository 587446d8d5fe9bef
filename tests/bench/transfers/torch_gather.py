#!/usr/bin/env python3
"""G1's baseline: index_select into pinned memory, then a copy. Prints GB/s for each row size."""

import mmap
import statistics
import sys
import time

import torch


def main():
    gpu, table_size, count, threads, *row_sizes = map(int, sys.argv[1:])
    torch.set_num_threads(threads)
    # Huge pages, as the table that it is compared with has.
    memory = mmap.mmap(-1, table_size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    floats = torch.frombuffer(memory, dtype=torch.float32).fill_(1)

    for row_size in row_sizes:
        rows, width = table_size // row_size, row_size // 4
        table = floats[: rows * width].view(rows, width)
        staging = torch.empty(count, width, pin_memory=True)
        result = torch.empty(count, width, device=f"cuda:{gpu}")
        times = []
        for _ in range(8):
            indices = torch.randint(rows, (count,))
            start = time.perf_counter()
            torch.index_select(table, 0, indices, out=staging)
            result.copy_(staging, non_blocking=True)
            torch.cuda.synchronize(gpu)
            times.append(time.perf_counter() - start)
        print(count * row_size / statistics.median(times[1:]) / 1e9)


if __name__ == "__main__":
    main()
