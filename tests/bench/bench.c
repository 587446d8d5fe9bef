#include "tests/bench/bench.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>

#include "proto/error.h"
#include "proto/message.h"

int bench_parse(int argc, char **argv, struct bench_options *options) {
    static const struct option known[] = {
        {"gpu", required_argument, NULL, 'g'},
        {"seconds", required_argument, NULL, 's'},
        {"quick", no_argument, NULL, 'q'},
        {0},
    };
    const char *build = getenv("GPUSTAGE_BUILD");
    double seconds = 0.5;

    *options = (struct bench_options){.gpu = "0"};
    snprintf(options->daemon, sizeof options->daemon, "%s/gpustaged", build ? build : "build");
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;)
        if (option == 'g')
            options->gpu = optarg;
        else if (option == 's')
            seconds = strtod(optarg, NULL);
        else if (option == 'q')
            options->quick = true;
        else
            return fail(-EINVAL, "expected [--gpu GPU] [--seconds S] [--quick] ID...");
    if (!(seconds >= 0.001 && seconds <= 3600))
        return fail(-EINVAL, "--seconds must be from 0.001 to 3600");
    options->duration = (uint64_t)(seconds * SECOND);
    options->ids = argv + optind;
    return 0;
}

static json_t *real_or_null(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

static void print_line(json_t *given) {
    AUTO_JSON json_t *line = given;

    json_dumpf(line, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
    fflush(stdout);
}

void bench_print(struct bench_row row, const char *format, ...) {
    char what[256];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    print_line(json_pack("{s:s, s:s, s:s, s:o, s:o*, s:o*, s:o*}", "id", row.id, "case", what,
                         "unit", row.unit, "ours", real_or_null(row.ours), "baseline",
                         row.baseline != 0 ? real_or_null(row.baseline) : NULL, "at_least",
                         row.at_least != 0 ? json_real(row.at_least) : NULL, "at_most",
                         row.at_most != 0 ? json_real(row.at_most) : NULL));
}

void bench_skip(const char *id, const char *what, const char *why) {
    print_line(json_pack("{s:s, s:s, s:o}", "id", id, "case", what, "skipped", json_text(why)));
}
