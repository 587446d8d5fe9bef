#include "client/ctl/command.h"

const struct command *const measure_commands[] = {
    NULL,
};
