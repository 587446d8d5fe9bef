#include "daemon/sources/source.h"

/* A client produces, so the daemon has nothing to run. */
static const struct source_type push_source = {.name = "push"};

static const struct source_type *const types[] = {
    &push_source,
    &udp_source,
    &device_source,
    &rdma_source,
};

int source_type_of(const struct settings *settings, const struct source_type **type) {
    const char *names[COUNT_OF(types) + 1] = {NULL};
    int index = 0;

    for (size_t i = 0; i < COUNT_OF(types); i++)
        names[i] = types[i]->name;
    TRY(settings_choice(settings, "source", names, &index));
    *type = types[index];
    return 0;
}
