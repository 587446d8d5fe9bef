#include "cuda/drain/probe.h"

#include "proto/error.h"

/* The first may come just when a busy process's turn ends. The next then waits a whole turn. */
#define LAUNCHES 3
/* Enough for one change of process, and a quarter of a turn. */
#define TIME_MAX (500 * MICROSECOND)

struct probe {
    struct device *device;
    struct function *function;
    struct stream *stream;
    unsigned launches;
    uint64_t start;
};

static void nothing_on_host(const void *arguments, unsigned blocks) {
}

DECLARE_IMAGE(resident);
static const struct kernel kernel = {IMAGE(resident), "drain_probe", nothing_on_host};

int probe_load(struct device *device) {
    return device_load(device, &kernel, &(struct function *){0});
}

int probe_create(struct device *device, struct probe **out) {
    struct probe *probe = *out = calloc(1, sizeof *probe);
    if (!probe)
        return fail_memory();
    probe->device = device;
    TRY(device_load(device, &kernel, &probe->function));
    return stream_create(device, &probe->stream);
}

void probe_free(struct probe *probe) {
    if (!probe)
        return;
    stream_free(probe->device, probe->stream);
    free(probe);
}

static int answer(struct probe *probe, enum probe_answer answer) {
    probe->launches = 0;
    probe->start = 0;
    return (int)answer;
}

int probe_step(struct probe *probe, uint64_t now) {
    int unused = 0;

    probe->start = probe->start ? probe->start : now;
    if (now - probe->start > TIME_MAX)
        return answer(probe, PROBE_BUSY);
    int done = stream_done(probe->device, probe->stream);
    if (done <= 0)
        return done < 0 ? done : PROBE_PENDING;
    if (probe->launches++ == LAUNCHES)
        return answer(probe, PROBE_FREE);
    TRY(stream_launch(probe->device, probe->stream,
                      &(struct launch){probe->function, 1, 1, &unused, sizeof unused}));
    return PROBE_PENDING;
}
