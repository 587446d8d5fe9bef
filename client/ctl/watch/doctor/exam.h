/* What the checks of `doctor` look at, and how they report. Each makes at least one finding. */
#pragma once

#include <glob.h>

#include "client/ctl/watch/doctor/nvml.h"
#include "client/ctl/watch/figures.h"
#include "cuda/device.h"
#include "proto/error.h"

#define PCI_DEVICES "/sys/bus/pci/devices/"

struct exam {
    const char *root;     /* what stands before /proc and /sys */
    const json_t *status; /* NULL without a daemon, and `no_status` says why */
    char no_status[ERROR_MAX];
    bool daemon_hangs;
    struct driver_facts driver;
    char no_driver[ERROR_MAX]; /* "" if NVML works */

    const struct gpu_facts *gpu; /* for the checks of a GPU; all zeros if there is none */
    struct device *device;       /* NULL if CUDA cannot open it, and `no_device` says why */
    char no_device[ERROR_MAX];

    const char *check;
    json_t *findings;
    size_t host_findings; /* those after these are of GPUs */
};

struct check {
    const char *name;
    int (*run)(struct exam *);
};

/* Each ends with an empty one. */
extern const struct check driver_checks[], gpu_checks[], bus_checks[], host_checks[];

struct advice {
    const char *cost, *fix;
};

/* `level` is one of these four. All but "ok" come with advice. */
int report(struct exam *, const char *level, const struct advice *, const char *format, ...)
    PRINTF_LIKE(4);
#define report_ok(exam, ...) report(exam, "ok", NULL, __VA_ARGS__)
/* A choice that is the operator's, and matters only for some uses. */
#define report_note(exam, ...) report(exam, "note", __VA_ARGS__)
#define report_warning(exam, ...) report(exam, "warning", __VA_ARGS__)
#define report_unknown(exam, ...) report(exam, "unknown", __VA_ARGS__)

/* Whether the daemon runs on the GPU under examination. */
bool daemon_has_gpu(const struct exam *);
/* The folder in /proc of the daemon, or of this process without one. */
struct short_text process_folder(const struct exam *);

/* Paths below are absolute, and are looked up under the root. */

/* Returns the number of bytes read, or -1. */
ssize_t read_bytes(const struct exam *, void *bytes, size_t size, const char *format, ...)
    PRINTF_LIKE(4);

struct line {
    bool known;
    char text[256];
};
/* What follows `label` and blanks on the first line that starts with it. "" gives the first line.
 */
struct line read_line(const struct exam *, const char *label, const char *format, ...)
    PRINTF_LIKE(3);
/* The number that starts a line, or -1. */
long long number_in(struct line);
/* Whether two lists, as "0-3,8", have a number in common. */
bool lists_meet(const char *first, const char *second);

struct paths {
    glob_t found;
    size_t root_length;
};
/* The paths that match a pattern. Declare them AUTO(paths). */
struct paths find_paths(const struct exam *, const char *pattern);
static inline const char *path_at(const struct paths *paths, size_t index) {
    return paths->found.gl_pathv[index] + paths->root_length;
}
static inline void auto_paths(struct paths *paths) {
    globfree(&paths->found);
}

bool path_exists(const struct exam *, const char *path);
bool in_virtual_machine(const struct exam *);
