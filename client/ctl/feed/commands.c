#include "client/ctl/command.h"

const struct command *const feed_commands[] = {
    NULL,
};
