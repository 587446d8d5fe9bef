/* The resident copy kernel. Each block does the jobs in its mailbox until it is told to stop. */
#include <cuda/atomic>

#include "cuda/copy.cuh"
#include "cuda/drain/mailbox.h"

/*
 * One thread fetches each job, and one in another warp reports it. Both wait for the link, and so
 * they can wait at the same time.
 */
#define FETCHER 0
#define REPORTER 32

/* Polls across the link. Returns false when the block should end. */
static __device__ bool await_job(const resident_arguments &arguments, const mailbox *box,
                                 uint64_t number, uint64_t deadline, job *next) {
    volatile resident_signals *signals = arguments.signals;

    for (unsigned polls = 1;; polls++) {
        uint64_t first, second;
        asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                     : "=l"(first), "=l"(second)
                     : "l"(box->jobs[number % MAILBOX_JOBS])
                     : "memory");
        if (gpu_clock_ns() >= deadline)
            break;
        if (job_unpack(number, first, second, next))
            return true;
        if (polls % 16 == 0 && signals->stop)
            return false;
    }
    signals->expired = 1;
    return false;
}

extern "C" __global__ void __launch_bounds__(1024) drain_resident(resident_arguments arguments) {
    __shared__ job current;
    mailbox *box = &arguments.mailboxes[blockIdx.x];
    cuda::atomic_ref<shared_word, cuda::thread_scope_system> finished(box->finished);
    bool fetcher = threadIdx.x == FETCHER;
    bool reporter = threadIdx.x == REPORTER;
    uint64_t deadline = gpu_clock_ns() + arguments.lifetime_ns;
    uint64_t number = fetcher || reporter ? finished.load(cuda::memory_order_relaxed) : 0;

    while (__syncthreads_or(fetcher && await_job(arguments, box, number++, deadline, &current))) {
        char *to = arguments.ring + current.to;
        if (current.from == JOB_ZEROS)
            team_zero(to, current.size, threadIdx.x, blockDim.x);
        else
            team_copy<8>(to, arguments.slots + current.from, current.size, threadIdx.x, blockDim.x);
        __syncthreads();
        /* Whoever learns of this job from the CPU must find its bytes in the ring. */
        if (reporter)
            finished.store(++number, cuda::memory_order_release);
    }
}

/* For probe.c: all that matters is when it runs. */
extern "C" __global__ void drain_probe(int) {
}
