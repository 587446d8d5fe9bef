#include "client/ctl/measure/bench.h"

const struct command *const measure_commands[] = {
    &bench_command,
    NULL,
};
