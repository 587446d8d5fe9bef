#include "daemon/cpus.h"

#include <ctype.h>
#include <string.h>

#include "cuda/pci.h"
#include "proto/error.h"

static bool read_cpu(const char **at, unsigned long *cpu) {
    char *end;
    *at += strspn(*at, " ");
    if (!isdigit((unsigned char)**at))
        return false;
    *cpu = strtoul(*at, &end, 10);
    *at = end + strspn(end, " ");
    return *cpu < CPU_SETSIZE;
}

int cpus_parse(const char *text, cpu_set_t *cpus) {
    CPU_ZERO(cpus);
    for (const char *at = text;; at += *at == ',') {
        unsigned long first = 0;
        bool good = read_cpu(&at, &first);
        unsigned long last = first;
        if (good && *at == '-') {
            at++;
            good = read_cpu(&at, &last);
        }
        if (!good || last < first)
            return fail(-EINVAL, "\"%.64s\" is not a list of CPUs such as 2,4-7", text);
        for (; first <= last; first++)
            CPU_SET(first, cpus);
        if (!*at)
            return 0;
    }
}

static bool find_near(const struct device *device, cpu_set_t *near) {
    char list[512];
    cpu_set_t allowed;

    if (!pci_read(device->pci_address, "local_cpulist", list, sizeof list) ||
        cpus_parse(list, near) < 0 || sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return false;
    CPU_AND(near, near, &allowed);
    return CPU_COUNT(near) > 0;
}

int cpus_pin(pthread_t thread, const cpu_set_t *cpus, const struct device *device) {
    cpu_set_t near;

    if (!cpus || !CPU_COUNT(cpus)) {
        if (!find_near(device, &near))
            return 0;
        cpus = &near;
    }
    if (pthread_setaffinity_np(thread, sizeof *cpus, cpus) != 0)
        return fail(-EINVAL, "none of these CPUs is open to the daemon");
    return 0;
}
