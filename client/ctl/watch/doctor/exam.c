#include "client/ctl/watch/doctor/exam.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int report(struct exam *exam, const char *level, const struct advice *advice, const char *format,
           ...) {
    char found[ERROR_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(found, sizeof found, format, arguments);
    va_end(arguments);
    json_t *finding =
        json_pack("{s:s, s:s?, s:s, s:o, s:s?, s:s?}", "check", exam->check, "gpu",
                  exam->gpu && *exam->gpu->pci_address ? exam->gpu->pci_address : NULL, "level",
                  level, "found", json_text(found), "cost", advice ? advice->cost : NULL, "fix",
                  advice ? advice->fix : NULL);
    return json_array_append_new(exam->findings, finding) < 0 ? fail_memory() : 0;
}

bool daemon_has_gpu(const struct exam *exam) {
    const char *id = string_of(json_object_get(exam->status, "gpu"), "id");
    return *id && strcmp(id, exam->gpu->uuid) == 0;
}

struct short_text process_folder(const struct exam *exam) {
    struct short_text folder = {"/proc/self"};

    if (exam->status)
        snprintf(folder.text, sizeof folder.text, "/proc/%.0f", number_of(exam->status, "pid"));
    return folder;
}

DEFINE_AUTO(FILE, fclose)

static FILE *open_under_root(const struct exam *exam, const char *format, va_list arguments) {
    char inner[PATH_MAX];
    char path[2 * PATH_MAX];

    vsnprintf(inner, sizeof inner, format, arguments);
    snprintf(path, sizeof path, "%s%s", exam->root, inner);
    return fopen(path, "re");
}

ssize_t read_bytes(const struct exam *exam, void *bytes, size_t size, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    AUTO(fclose) FILE *file = open_under_root(exam, format, arguments);
    va_end(arguments);
    return file ? (ssize_t)fread(bytes, 1, size, file) : -1;
}

struct line read_line(const struct exam *exam, const char *label, const char *format, ...) {
    struct line line = {0};
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    va_list arguments;

    va_start(arguments, format);
    AUTO(fclose) FILE *file = open_under_root(exam, format, arguments);
    va_end(arguments);
    while (file && !line.known && getline(&text, &size, file) >= 0)
        line.known = strncmp(text, label, strlen(label)) == 0;
    if (line.known) {
        const char *rest = text + strlen(label);
        rest += strspn(rest, " \t");
        snprintf(line.text, sizeof line.text, "%.*s", (int)strcspn(rest, "\n"), rest);
    }
    return line;
}

long long number_in(struct line line) {
    return isdigit((unsigned char)*line.text) ? strtoll(line.text, NULL, 10) : -1;
}

bool lists_meet(const char *first, const char *second) {
    for (char *a = (char *)first; *a >= '0' && *a <= '9'; a += strspn(a, ", ")) {
        long a_low = strtol(a, &a, 10);
        long a_high = *a == '-' ? strtol(a + 1, &a, 10) : a_low;
        for (char *b = (char *)second; *b >= '0' && *b <= '9'; b += *b == ',') {
            long b_low = strtol(b, &b, 10);
            long b_high = *b == '-' ? strtol(b + 1, &b, 10) : b_low;
            if (a_low <= b_high && b_low <= a_high)
                return true;
        }
    }
    return false;
}

struct paths find_paths(const struct exam *exam, const char *pattern) {
    struct paths paths = {.root_length = strlen(exam->root)};
    char full[3 * PATH_MAX];
    size_t used = 0;

    /* The root is a name, not a pattern. */
    for (const char *at = exam->root; *at; at++) {
        if (strchr("\\*?[", *at))
            full[used++] = '\\';
        full[used++] = *at;
    }
    snprintf(full + used, sizeof full - used, "%s", pattern);
    glob(full, 0, NULL, &paths.found);
    return paths;
}

bool path_exists(const struct exam *exam, const char *path) {
    AUTO(paths) struct paths paths = find_paths(exam, path);
    return paths.found.gl_pathc > 0;
}

bool in_virtual_machine(const struct exam *exam) {
    char start[8192] = "";

    read_bytes(exam, start, sizeof start - 1, "/proc/cpuinfo");
    return strstr(start, " hypervisor");
}
