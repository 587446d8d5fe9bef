/* Checks of the kernel's settings, and of the daemon. */
#include <stdio.h>
#include <string.h>

#include "client/ctl/watch/doctor/exam.h"
#include "client/ctl/watch/health.h"
#include "proto/text.h"

#define HUGE_PAGES "/sys/kernel/mm/transparent_hugepage/"
#define CPUS "/sys/devices/system/cpu/"

/* What a udp feed asks for by default. */
#define ENOUGH_SOCKET_BUFFER (64 * MIB)

static int check_daemon(struct exam *exam) {
    static const struct advice absent = {
        "Limits and placement are checked for this process, and a daemon's may differ.",
        "Run doctor again with the daemon running, as a user who may connect to it."};
    static const struct advice troubled = {"Data is being held up, or was lost.",
                                           "gpustagectl status has the figures."};
    static const struct advice hung = {
        "No client can connect, and its feeds may stand still.",
        "Unless it is still starting, look at its log, and restart it."};
    AUTO_JSON json_t *problems = NULL;

    if (exam->daemon_hangs)
        return report_warning(exam, &hung, "%s", exam->no_status);
    if (!exam->status)
        return report_note(exam, &absent, "%s", exam->no_status);
    TRY(health_problems(exam->status, HEALTH_RECENT_SECONDS, &problems));
    for (size_t i = 0; i < json_array_size(problems); i++)
        TRY(report_warning(exam, &troubled, "%s", json_string_value(json_array_get(problems, i))));
    if (json_array_size(problems))
        return 0;
    return report_ok(exam, "gpustaged %s runs on %s, and has no problem",
                     string_of(exam->status, "version"),
                     string_of(json_object_get(exam->status, "gpu"), "name"));
}

/* The daemon takes reserved pages, and else asks for MADV_COLLAPSE, which came with Linux 6.1. */
static int check_huge_pages(struct exam *exam) {
    static const struct advice advice = {
        "With small pages, host buffers take about twice as long to pin, and small rows pack "
        "slower.",
        "Reserve some with sysctl vm.nr_hugepages=N, or write always to " HUGE_PAGES
        "shmem_enabled"};
    long long reserved = number_in(read_line(exam, "HugePages_Free:", "/proc/meminfo"));
    struct line shared = read_line(exam, "", HUGE_PAGES "shmem_enabled");
    struct line release = read_line(exam, "", "/proc/sys/kernel/osrelease");

    if (reserved > 0)
        return report_ok(exam, "%lld reserved huge pages are free", reserved);
    if (!shared.known || !release.known)
        return report_unknown(exam, &advice, "cannot read " HUGE_PAGES "shmem_enabled");
    if (strstr(shared.text, "[always]") || strstr(shared.text, "[within_size]") ||
        strstr(shared.text, "[force]"))
        return report_ok(exam, "shared memory gets huge pages");
    if (strstr(shared.text, "[deny]"))
        return report_warning(exam, &advice, "none are reserved, and shared memory is denied them");
    if (strverscmp(release.text, "6.1") < 0)
        return report_warning(
            exam, &advice, "none are reserved, and Linux %s makes none on request", release.text);
    return report_ok(exam, "the kernel makes them on request");
}

static int check_memlock(struct exam *exam) {
    static const struct advice advice = {
        "RDMA cannot register more memory than this limit. CUDA's pinning does not count.",
        "Set LimitMEMLOCK=infinity in the unit, or run: ulimit -l unlimited"};
    struct short_text folder = process_folder(exam);
    struct line limit = read_line(exam, "Max locked memory", "%s/limits", folder.text);
    const char *who = exam->status ? "the daemon" : "this process";

    if (strncmp(limit.text, "unlimited", 9) == 0)
        return report_ok(exam, "%s may lock any amount", who);
    if (number_in(limit) < 0)
        return report_unknown(exam, &advice, "cannot read %s/limits", folder.text);
    return report(exam, path_exists(exam, "/sys/class/infiniband/*") ? "warning" : "note", &advice,
                  "%s may lock only %s", who, SIZE_TEXT((uint64_t)number_in(limit)));
}

static int check_socket_buffers(struct exam *exam) {
    static const struct advice advice = {
        "A udp feed loses packets whenever its thread pauses for longer than the buffer lasts.",
        "Run: sysctl net.core.rmem_max=268435456, keep it in /etc/sysctl.d, and restart the "
        "daemon."};
    long long most = number_in(read_line(exam, "", "/proc/sys/net/core/rmem_max"));

    LIST_EACH(feed, exam->status, "feeds")
        if (number_of(feed, "socket_buffer") < number_of(feed, "socket_buffer_wanted"))
            return report_warning(
                exam, &advice, "feed %s asked for a socket buffer of %s, and got %s",
                string_of(feed, "name"), FIGURE_TEXT(SCOPE_FEED, feed, "socket_buffer_wanted"),
                FIGURE_TEXT(SCOPE_FEED, feed, "socket_buffer"));
    if (most < 0)
        return report_unknown(exam, &advice, "cannot read net.core.rmem_max");
    bool enough = (uint64_t)most >= ENOUGH_SOCKET_BUFFER;
    return report(exam, enough ? "ok" : "warning", enough ? NULL : &advice,
                  "net.core.rmem_max is %s, which lasts %s at 10 Gbit/s", SIZE_TEXT((uint64_t)most),
                  VALUE_TEXT((double)most * 0.8, UNIT_NANOSECONDS));
}

static int check_governor(struct exam *exam) {
    static const struct advice advice = {
        "A CPU that has slowed down takes a while to speed up, so the first pages after a pause "
        "wait longer.",
        "Run on the host: cpupower frequency-set -g performance"};
    AUTO(paths) struct paths files = find_paths(exam, CPUS "cpu[0-9]*/cpufreq/scaling_governor");
    struct line other = {0};
    size_t count = 0;

    for (size_t i = 0; i < files.found.gl_pathc; i++) {
        struct line governor = read_line(exam, "", "%s", path_at(&files, i));
        if (!governor.known)
            return report_unknown(exam, &advice, "cannot read %s", path_at(&files, i));
        if (strcmp(governor.text, "performance") != 0) {
            other = governor;
            count++;
        }
    }
    if (!files.found.gl_pathc)
        return report_unknown(exam, &advice, "this kernel does not control the CPUs' speed");
    if (count)
        return report_warning(exam, &advice, "%zu of %zu CPUs use %s", count, files.found.gl_pathc,
                              other.text);
    return report_ok(exam, "every CPU uses performance");
}

static int check_isolation(struct exam *exam) {
    static const struct advice advice = {
        "Another task can take a mover's CPU for milliseconds, and a feed with few slots overruns.",
        "Boot with isolcpus=LIST, and name those CPUs in the feed's cpus key."};
    struct line isolated = read_line(exam, "", CPUS "isolated");

    if (!isolated.known)
        return report_unknown(exam, &advice, "cannot read " CPUS "isolated");
    if (!*isolated.text)
        return report_note(exam, &advice, "no CPU is isolated");
    LIST_EACH(feed, exam->status, "feeds")
        if (!lists_meet(string_of(json_object_get(feed, "settings"), "cpus"), isolated.text))
            return report_note(exam, &advice,
                               "CPUs %s are isolated, but feed %s names none of them",
                               isolated.text, string_of(feed, "name"));
    return report_ok(exam, "CPUs %s are isolated", isolated.text);
}

const struct check host_checks[] = {
    {"huge-pages", check_huge_pages},
    {"memlock", check_memlock},
    {"socket-buffers", check_socket_buffers},
    {"governor", check_governor},
    {"isolation", check_isolation},
    {"daemon", check_daemon},
    {0},
};
