#include "client/ctl/feed/format.h"

#include <string.h>

const char *path_extension(const char *path) {
    const char *name = basename(path);
    const char *dot = strrchr(name, '.');
    return dot && dot != name ? dot : name + strlen(name);
}

int format_of(const struct invocation *invocation, enum format *format) {
    static const char *const names[] = {"raw", "dada", NULL};
    const char *given = option_text(invocation, "format");
    int choice = given ? parse_choice(given, names)
                       : strcasecmp(path_extension(invocation->operands[1]), ".dada") == 0;

    if (choice < 0)
        return fail_in(choice, "--format");
    *format = (enum format)choice;
    return 0;
}
