#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "client/ctl/command.h"

/* Lists the commands whose first word is `word`, or all of them. Returns how many. */
static int list_commands(FILE *out, const char *word) {
    int count = 0;

    for (size_t i = 0; command_groups[i]; i++)
        for (const struct command *const *command = command_groups[i]; *command; command++) {
            size_t length = strcspn((*command)->name, " ");
            if (word && (strlen(word) != length || strncmp((*command)->name, word, length) != 0))
                continue;
            if (count++ == 0)
                fputs("Usage: gpustagectl [--runtime-dir DIR] COMMAND ...\n\n", out);
            fprintf(out, "  %-14s %s\n", (*command)->name, (*command)->summary);
        }
    if (count)
        fputs("\nEach command has its own --help.\n", out);
    return count;
}

/* Returns the number of words that spell the command's name, or 0 if they do not. */
static int match(const struct command *command, int count, char **words) {
    size_t length = strcspn(command->name, " ");

    if (strlen(words[0]) != length || strncmp(words[0], command->name, length) != 0)
        return 0;
    if (!command->name[length])
        return 1;
    return count > 1 && strcmp(words[1], command->name + length + 1) == 0 ? 2 : 0;
}

static int dispatch(const char *runtime_dir, int count, char **words) {
    for (size_t i = 0; command_groups[i]; i++)
        for (const struct command *const *command = command_groups[i]; *command; command++) {
            int used = match(*command, count, words);
            if (used)
                return command_run(*command, runtime_dir, count - used + 1, words + used - 1);
        }

    bool help = count > 1 && (strcmp(words[1], "--help") == 0 || strcmp(words[1], "-h") == 0);
    if (list_commands(help ? stdout : stderr, words[0]))
        return help ? EXIT_SUCCESS : EXIT_USAGE;
    complain("there is no command \"%s\": see gpustagectl --help", words[0]);
    return EXIT_USAGE;
}

/* Or our own sockets would get these numbers, and the data. Their use still fails. */
static void reserve_closed_streams(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"runtime-dir", required_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };
    const char *runtime_dir = NULL;

    reserve_closed_streams();
    /* A closed pipe and a file past its limit are then errors that we can explain. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (int option; (option = getopt_long(argc, argv, "+d:h", options, NULL)) != -1;) {
        if (option == 'd')
            runtime_dir = optarg;
        else if (option == 'h')
            return !list_commands(stdout, NULL);
        else if (option == 'V')
            return printf("gpustagectl %s\n", gpustage_version()) < 0;
        else
            return EXIT_USAGE;
    }
    if (optind == argc) {
        list_commands(stderr, NULL);
        return EXIT_USAGE;
    }
    return dispatch(runtime_dir, argc - optind, argv + optind);
}
