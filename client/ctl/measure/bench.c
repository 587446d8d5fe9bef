/* The command: its options, the order of the parts, and its output. */
#include "client/ctl/measure/bench.h"

#include <limits.h>
#include <string.h>

#include "client/ctl/measure/survey.h"
#include "client/ctl/output.h"

#define HOST_LARGE_SIZE (16 * MIB)

static const char *const part_names[] = {"copy",   "latency", "mapped", "drain",
                                         "gather", "gpus",    NULL};
static int (*const parts[])(struct bench *) = {bench_copy,  bench_latency, bench_mapped,
                                               bench_drain, bench_gather,  bench_gpus};

struct choices {
    bool parts[COUNT_OF(parts)];
    bool table, json;
    uint64_t link_rate; /* 0: as each GPU says */
};

static void bench_free(struct bench *bench) {
    rig_close(bench->rig);
    crew_free(bench->everywhere);
    free(bench);
}
DEFINE_AUTO(struct bench, bench_free)

static int read_duration(const char *text, uint64_t *duration) {
    char *end = NULL;
    double seconds = text ? strtod(text, &end) : 0.2;

    if ((end && *end) || !(seconds >= 0.001 && seconds <= 60))
        return fail(-EINVAL, "--seconds: \"%.32s\" is not a number from 0.001 to 60", text);
    *duration = (uint64_t)(seconds * SECOND);
    return 0;
}

static int read_options(const struct invocation *invocation, struct bench *bench,
                        struct choices *choices) {
    const char *svg = option_text(invocation, "svg");
    bool svg_to_stdout = svg && strcmp(svg, "-") == 0;

    for (size_t i = 0; i < COUNT_OF(parts); i++)
        choices->parts[i] = !invocation->operand_count;
    for (int i = 0; i < invocation->operand_count; i++) {
        int part = parse_choice(invocation->operands[i], part_names);
        TRY(part);
        choices->parts[part] = true;
    }
    choices->json = option_text(invocation, "json");
    choices->table = !choices->json && !svg_to_stdout;
    if (choices->json && svg_to_stdout)
        return fail(-EINVAL, "--json and --svg - cannot both have standard output");

    bench->small_size = 64 * KIB;
    TRY(option_size(invocation, "size", &bench->small_size));
    if (!bench->small_size || bench->small_size > LINK_COPY_SIZE)
        return fail(-EINVAL, "--size must be from 1 to %s", SIZE_TEXT(LINK_COPY_SIZE));
    TRY(option_size(invocation, "link", &choices->link_rate));
    return read_duration(option_text(invocation, "seconds"), &bench->duration);
}

static int connect_job(struct worker *worker, void *shared) {
    TRY(worker_open(worker));
    return worker_connect(worker);
}

/* The daemon is the one that was built or installed with this program. */
static int open_rig(struct bench *bench) {
    char self[PATH_MAX] = "";
    char daemon[PATH_MAX];

    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return fail_errno("cannot find this program's folder");
    snprintf(daemon, sizeof daemon, "%.*s/gpustaged", (int)(strrchr(self, '/') - self), self);
    TRY(rig_open(daemon, bench->report.gpus[0].id, false, &bench->rig));
    TRY(crew_begin(bench->rig->crew, 0, connect_job));
    return rig_finish(bench->rig);
}

static int run_part(struct bench *bench, size_t part, bool table) {
    size_t sheet = bench->report.sheet_count;

    if (!table && isatty(STDERR_FILENO))
        complain("measuring: %s", part_names[part]);
    int r = parts[part](bench);
    if (r < 0)
        return fail_in(r, "bench %s", part_names[part]);
    for (; table && sheet < bench->report.sheet_count; sheet++)
        table_print_sheet(stdout, &bench->report.sheets[sheet]);
    fflush(stdout);
    return 0;
}

static int measure(struct bench *bench, const struct choices *choices) {
    struct report *report = &bench->report;

    for (size_t i = 0; i < report->gpu_count && choices->link_rate; i++)
        report->gpus[i].link_rate = choices->link_rate;
    bench->large_size = report->gpus[0].is_host ? HOST_LARGE_SIZE : LINK_COPY_SIZE;
    if (report->gpus[0].is_host)
        report_advise(report, "The host back end copies with the CPU, so these figures and this "
                              "advice say nothing of any GPU.");
    if (choices->table)
        table_print_gpus(stdout, report);

    TRY(open_rig(bench));
    for (size_t part = 0; part < COUNT_OF(parts); part++)
        if (choices->parts[part])
            TRY(run_part(bench, part, choices->table));
    if (report->refused)
        report_advise(report,
                      "%zu figures came out faster than the link allows, and were refused. Either "
                      "this machine's clock is wrong, or the GPU has a faster link than PCIe "
                      "reports: then give its rate with --link.",
                      report->refused);
    return 0;
}

static int save_svg(struct output *output, const struct report *report) {
    AUTO_FREE char *text = NULL;
    size_t size = 0;

    FILE *memory = open_memstream(&text, &size);
    if (!memory)
        return fail_memory();
    report_print_svg(memory, report);
    if (fclose(memory) != 0)
        return fail_memory();
    TRY(output_write(output, text, size));
    return output_keep(output);
}

static int run_bench(struct invocation *invocation) {
    AUTO(bench_free) struct bench *bench = calloc(1, sizeof *bench);
    AUTO(output_free) struct output *svg = NULL;
    struct choices choices = {0};

    if (!bench)
        return fail_memory();
    catch_interrupts();
    TRY(read_options(invocation, bench, &choices));
    if (option_text(invocation, "svg"))
        TRY(output_create(option_text(invocation, "svg"), &svg));
    TRY(survey_gpus(option_text(invocation, "gpu"), &bench->report, &bench->everywhere));
    if (!choices.parts[parse_choice("gpus", part_names)])
        bench->report.gpu_count = 1;
    if (!option_text(invocation, "force"))
        TRY(survey_check_unused(bench->everywhere, &bench->report, invocation->runtime_dir));

    TRY(measure(bench, &choices));
    if (choices.table)
        table_print_advice(stdout, &bench->report);
    if (choices.json)
        TRY(report_print_json(stdout, &bench->report));
    if (svg)
        TRY(save_svg(svg, &bench->report));
    if (bench->report.refused)
        return fail(-ERANGE, "%zu figures were faster than the link allows", bench->report.refused);
    return 0;
}

const struct command bench_command = {
    .name = "bench",
    .operands = "[PART...]",
    .summary = "Measure how fast data reaches the GPU, and give advice",
    .details = "The parts, all by default:\n"
               "  copy     bandwidth by size and direction, pinned and pageable\n"
               "  latency  percentiles and a histogram of small copies\n"
               "  mapped   mapped against copied memory, as reuse grows\n"
               "  drain    the routes from 10 slots to a ring, on an idle and a busy GPU\n"
               "  gather   the routes for random rows, by row size\n"
               "  gpus     each GPU alone, and all at once\n"
               "It starts a daemon of its own, and takes the whole link and GPU meanwhile.",
    .options =
        {
            {"gpu", "LIST", "indices, UUIDs or host; the first has every part (default: all)"},
            {"seconds", "S", "of each measurement (default: 0.2)"},
            {"size", "SIZE", "of the copies in `latency` (default: 64K)"},
            {"json", NULL, "print JSON instead of tables"},
            {"svg", "FILE", "also draw charts into this new file"},
            {"link", "RATE", "bytes a second that the link can carry (default: PCIe's)"},
            {"force", NULL, "run even beside a live feed, which may then lose pages"},
        },
    .run = run_bench,
};
