#include "client/ctl/command.h"

const struct command *const buffer_commands[] = {
    NULL,
};
