#include "client/ctl/command.h"

const struct command *const watch_commands[] = {
    NULL,
};
