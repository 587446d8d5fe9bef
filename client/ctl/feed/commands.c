#include "client/ctl/feed/commands.h"

const struct command *const feed_commands[] = {
    &generate_command, &verify_command,      &replay_command,        &record_command,
    &dump_command,     &feed_add_command,    &feed_remove_command,   &run_start_command,
    &run_stop_command, &reader_list_command, &reader_remove_command, NULL,
};
