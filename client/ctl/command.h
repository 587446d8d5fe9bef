/* What the commands of gpustagectl have in common: their arguments, help and connection. */
#pragma once

#include <signal.h>

#include "client/lib/gpustage.h"
#include "proto/error.h"
#include "proto/message.h"
#include "proto/text.h"

enum exit_status {
    EXIT_USAGE = 2,
    EXIT_NO_DAEMON = 3,
};

#define COMMAND_OPTIONS_MAX 16

struct command_option {
    const char *name;
    const char *value; /* what the help calls it, or NULL for a switch */
    const char *help;
};

struct invocation {
    const struct command *command;
    char **operands;
    int operand_count;
    const char *values[COMMAND_OPTIONS_MAX]; /* by option; "" for a switch that is on */
    const char *runtime_dir;                 /* or NULL */
    gpustage *connection;                    /* once invocation_connect() has made it */
};

struct command {
    const char *name;     /* one word or two, as in "feed add" */
    const char *operands; /* as in "FEED [KEY=VALUE...]", which also says how many it takes */
    const char *summary;  /* one line */
    const char *details;  /* or NULL */
    struct command_option options[COMMAND_OPTIONS_MAX];
    /* Returns an exit status, or a negative errno whose sentence main() prints. */
    int (*run)(struct invocation *);
};

/* Each folder has a list that ends with NULL. */
extern const struct command *const watch_commands[];
extern const struct command *const feed_commands[];
extern const struct command *const network_commands[];
extern const struct command *const buffer_commands[];
extern const struct command *const measure_commands[];
/* All of those lists, and then NULL. */
extern const struct command *const *const command_groups[];

/* Parses the arguments after the command's name and runs it. Returns the exit status. */
int command_run(const struct command *, const char *runtime_dir, int argc, char **argv);

/* NULL if the option was not given. The two below then leave `*value` as it was. */
const char *option_text(const struct invocation *, const char *name);
int option_size(const struct invocation *, const char *name, uint64_t *value);
int option_number(const struct invocation *, const char *name, uint64_t least, uint64_t most,
                  uint64_t *value);

/* Sets `connection`, which is closed when the command returns. */
int invocation_connect(struct invocation *);
/* Connects if need be, and sends a request, taking it over. `reply` may be NULL. */
int invocation_request(struct invocation *, json_t *request, json_t **reply);

/* From now on the first SIGINT or SIGTERM sets `interrupted` and ends waits with -EINTR. */
void catch_interrupts(void);
extern volatile sig_atomic_t interrupted;

/* One escaped line on standard error, after "gpustagectl: ". */
void complain(const char *format, ...) PRINTF_LIKE(1);
