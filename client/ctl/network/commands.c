#include "client/ctl/network/send.h"

const struct command *const network_commands[] = {
    &send_command,
    NULL,
};
