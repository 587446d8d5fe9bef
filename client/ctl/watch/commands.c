#include "client/ctl/watch/watch.h"

const struct command *const watch_commands[] = {
    &status_command, &top_command, &metrics_command, &doctor_command, &complete_command, NULL,
};
