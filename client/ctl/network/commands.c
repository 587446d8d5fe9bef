#include "client/ctl/command.h"

const struct command *const network_commands[] = {
    NULL,
};
