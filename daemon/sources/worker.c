#include "daemon/sources/worker.h"

#include <sys/eventfd.h>

#include "daemon/cpus.h"
#include "daemon/sources/source.h"
#include "proto/thread.h"

int worker_start(struct worker *worker, struct feed *feed, void *(*run)(void *), void *argument) {
    worker->stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->stop_fd < 0)
        return fail_errno("cannot create the source's descriptor");
    int r = thread_start(&worker->thread, feed->config.source->name, run, argument);
    if (r < 0) {
        close_fd(&worker->stop_fd);
        return r;
    }
    worker->started = true;
    if (cpus_pin(worker->thread, &feed->config.cpus, feed->server->device) < 0)
        return settings_blame(&feed->config.settings, "cpus", -EINVAL);
    return 0;
}

void worker_stop(struct worker *worker) {
    word_store(&worker->stopping, true);
    if (worker->started)
        eventfd_write(worker->stop_fd, 1);
}

void worker_join(struct worker *worker) {
    if (!worker->started)
        return;
    pthread_join(worker->thread, NULL);
    close_fd(&worker->stop_fd);
    worker->started = false;
}

bool worker_poll(const struct worker *worker, struct pollfd *watches, size_t count,
                 uint64_t deadline) {
    struct timespec left = to_timespec(excess(deadline, now_ns()));

    watches[count] = (struct pollfd){.fd = worker->stop_fd, .events = POLLIN};
    int ready = ppoll(watches, count + 1, deadline == NEVER ? NULL : &left, NULL);
    return ready > (watches[count].revents != 0);
}

void worker_nap(const struct worker *worker, uint64_t span) {
    struct pollfd stop;
    worker_poll(worker, &stop, 0, now_ns() + span);
}

bool source_is_between_runs(struct feed *feed, const struct slots *slots) {
    const struct feed_state *state = feed->state;

    FEED_LOCKED(feed);
    /* Committed pages start a run as soon as the mover accepts them. */
    if (!feed_run_is_open(feed))
        return slots_committed(slots) == word_load(&state->accepted);
    return slots_committed(slots) == feed_run(state, word_load(&state->next_run) - 1)->first;
}

int require_host_slots(const struct feed_config *config) {
    if (config->slots && !config->slots_on_gpu)
        return 0;
    return settings_fail(&config->settings, config->slots ? "slot-memory" : "slots",
                         "source = %s needs slots in host memory, since the kernel cannot write to "
                         "the GPU: leave this key out",
                         config->source->name);
}
