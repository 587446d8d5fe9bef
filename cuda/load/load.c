#include "cuda/load/load.h"

#include "cuda/load/arguments.h"
#include "proto/error.h"

#define KERNEL_TIME (160 * MICROSECOND)
#define KERNELS_PER_STEP 4
#define STEPS_QUEUED 3
#define BLOCKS_PER_SM 4
#define WARM_UP (20 * MILLISECOND)
#define SIZING_ROUNDS 6
#define SIZING_KERNELS 16

struct load {
    struct device *device;
    struct stream *stream;
    struct function *spin;
    struct marker *markers[STEPS_QUEUED];
    uint64_t steps;
    uint32_t turns;
};

static void spin_on_host(const void *given, unsigned blocks) {
    const struct spin_arguments *arguments = given;
    volatile float value = 0;

    for (uint32_t turn = 0; turn < arguments->turns; turn++)
        value = value * 0.999F + 1;
}

DECLARE_IMAGE(load);
static const struct kernel spin_kernel = {IMAGE(load), "load_spin_kernel", spin_on_host};

static int queue_kernels(const struct load *load, unsigned count) {
    struct spin_arguments arguments = {.turns = load->turns};
    struct launch launch = {load->spin, BLOCKS_PER_SM * load->device->sms, LOAD_THREADS, &arguments,
                            sizeof arguments};

    for (unsigned i = 0; i < count; i++)
        TRY(stream_launch(load->device, load->stream, &launch));
    return 0;
}

/* Each round corrects the last, since launches take time too and the clocks rise under load. */
static int size_kernel(struct load *load) {
    load->turns = 10000;
    for (unsigned round = 0; round < SIZING_ROUNDS; round++) {
        uint64_t start = now_ns();
        TRY(queue_kernels(load, SIZING_KERNELS));
        TRY(stream_wait(load->device, load->stream));
        uint64_t turns = load->turns * KERNEL_TIME * SIZING_KERNELS / (now_ns() - start);
        load->turns = (uint32_t)MAX(turns, 1000);
    }
    return 0;
}

int load_create(struct device *device, struct stream *stream, struct load **out) {
    AUTO(load_free) struct load *load = calloc(1, sizeof *load);
    if (!load)
        return fail_memory();
    load->device = device;
    load->stream = stream;

    TRY(device_load(device, &spin_kernel, &load->spin));
    for (size_t i = 0; i < STEPS_QUEUED; i++)
        TRY(marker_create(device, &load->markers[i]));
    TRY(size_kernel(load));
    *out = TAKE(load);
    return 0;
}

void load_free(struct load *load) {
    if (!load)
        return;
    stream_wait(load->device, load->stream);
    for (size_t i = 0; i < STEPS_QUEUED; i++)
        marker_free(load->device, load->markers[i]);
    free(load);
}

int load_step(struct load *load) {
    struct marker *marker = load->markers[load->steps++ % STEPS_QUEUED];

    TRY(marker_wait(load->device, marker));
    TRY(queue_kernels(load, KERNELS_PER_STEP));
    return marker_record(load->device, marker, load->stream);
}

void load_pace_note(struct load_pace *pace) {
    uint64_t now = now_ns();

    if (now < pace->from || now > pace->until)
        return;
    if (pace->first)
        pace->steps++;
    else
        pace->first = now;
    pace->last = now;
}

double load_pace_speed(const struct load_pace *pace) {
    return pace->steps ? (double)pace->steps * SECOND / (double)(pace->last - pace->first) : 0;
}

int load_time(struct load *load, uint64_t duration, double *speed) {
    struct load_pace pace = {.from = now_ns() + WARM_UP, .until = NEVER};

    while (!pace.steps || pace.last - pace.first < duration) {
        TRY(load_step(load));
        load_pace_note(&pace);
    }
    *speed = load_pace_speed(&pace);
    return stream_wait(load->device, load->stream);
}
