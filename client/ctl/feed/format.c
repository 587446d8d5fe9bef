#include "client/ctl/feed/format.h"

#include <string.h>

const char *path_extension(const char *path) {
    const char *name = basename(path);
    const char *dot = strrchr(name, '.');
    return dot && dot != name ? dot : name + strlen(name);
}

static bool is_compressed(const char *extension) {
    static const char *const extensions[] = {".gz", ".xz", ".zst", ".bz2", ".lz4", NULL};
    return parse_choice(extension, extensions) >= 0;
}

/* A compressed capture counts as one, so that it is refused and not replayed as raw bytes. */
static enum format format_by_name(const char *path) {
    const char *extension = path_extension(path);

    if (strcasecmp(extension, ".pcap") == 0 || strcasecmp(extension, ".pcapng") == 0 ||
        (strcasestr(basename(path), ".pcap") && is_compressed(extension)))
        return FORMAT_PCAP;
    return strcasecmp(extension, ".dada") == 0 ? FORMAT_DADA : FORMAT_RAW;
}

int format_of(const struct invocation *invocation, enum format *format) {
    static const char *const names[] = {"raw", "dada", "pcap", NULL};
    const char *given = option_text(invocation, "format");
    int choice = given ? parse_choice(given, names) : (int)format_by_name(invocation->operands[1]);

    if (choice < 0)
        return fail_in(choice, "--format");
    *format = (enum format)choice;
    return 0;
}
