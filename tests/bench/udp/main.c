/* N1: the highest rate of UDP on loopback that a receiver takes with no loss. */
#include <stdio.h>

#include "client/ctl/command.h"
#include "client/ctl/measure/rig.h"
#include "tests/bench/bench.h"
#include "tests/bench/udp/trial.h"

#define ID "N1"
#define STEPS 5
#define STEPS_MAX 12
/* A receiver that ends later than this share of the trial only lived off its socket's buffer. */
#define LAG_MAX 0.04

struct search {
    struct rig *rig;
    struct trial plan;
    crew_job *receiver;
};

/* Rates are in datagrams a second. */
struct outcome {
    double offered, taken;
    uint64_t received;
    bool kept_up;
};

static int run_trial(const struct search *search, double rate, struct outcome *outcome) {
    struct trial *trial = crew_share(search->rig->crew, sizeof *trial);

    trial->payload_size = search->plan.payload_size;
    trial->duration = search->plan.duration;
    trial->checked = search->plan.checked;
    trial->coalesced = search->plan.coalesced;
    trial->rate = rate;
    TRY(crew_begin(search->rig->crew, 0, send_job));
    TRY(crew_begin(search->rig->crew, 1, search->receiver));
    TRY(rig_finish(search->rig));

    uint64_t sent = word_load(&trial->sent);
    double sending = (double)(trial->sent_at - trial->began_at);
    double taking = (double)(MAX(trial->sent_at, trial->received_at) - trial->began_at);
    *outcome = (struct outcome){
        .offered = (double)sent * SECOND / sending,
        .taken = (double)trial->received * SECOND / taking,
        .received = trial->received,
        .kept_up = trial->received == sent && taking <= (1 + LAG_MAX) * sending,
    };
    if (getenv("GPUSTAGE_BENCH_LOG"))
        fprintf(stderr, "offered %.0f a second, taken %.0f: %s\n", outcome->offered, outcome->taken,
                outcome->kept_up ? "kept up" : "behind");
    return 0;
}

/* Bisects below the sender's top rate, starting from what the receiver took of that. */
static int find_rate(struct search *search, crew_job *receiver, double *gigabytes) {
    struct outcome outcome;

    search->receiver = receiver;
    TRY(run_trial(search, 0, &outcome));
    double best = outcome.kept_up ? outcome.taken : 0;
    double high = outcome.offered;
    double low = outcome.kept_up ? high : 0;
    double rate = MAX(0.9 * outcome.taken, high / 64);

    for (int step = 0; low < 0.98 * high && step < (low > 0 ? STEPS : STEPS_MAX); step++) {
        TRY(run_trial(search, rate, &outcome));
        *(outcome.kept_up ? &low : &high) = rate;
        if (outcome.kept_up)
            best = MAX(best, outcome.taken);
        rate = low > 0 ? MIN((low + high) / 2, 1.25 * low) : 0.7 * high;
    }
    *gigabytes = best * (double)search->plan.payload_size / 1e9;
    return 0;
}

static void print_rates(size_t size, const char *what, double ours, double baseline, double least) {
    bench_print(
        (struct bench_row){ID, "GB/s", ours, baseline > 0 ? baseline : NAN, .at_least = least},
        "%s datagrams%s", SIZE_TEXT(size), what);
}

/* A feed coalesces by default and the plain loops do not, so two more rows compare like with like.
 */
static int measure(struct rig *rig, const struct bench_options *options, size_t size) {
    struct search search = {rig, {.payload_size = size, .duration = options->duration / 2}};
    double ours = 0;
    double ours_singly = 0;
    double copying = 0;
    double bare = 0;
    double bare_coalesced = 0;
    struct outcome outcome;

    if (!options->quick) {
        TRY(find_rate(&search, copy_each_job, &copying));
        TRY(find_rate(&search, discard_job, &bare));
        TRY(find_rate(&search, feed_job, &ours_singly));
    }
    search.plan.coalesced = true;
    TRY(find_rate(&search, feed_job, &ours));
    print_rates(size, ", beside recv and a copy each", ours, copying, 2);
    print_rates(size, ", beside a bare recvmmsg", ours, bare, 0.9);
    if (options->quick)
        return 0;
    TRY(find_rate(&search, discard_job, &bare_coalesced));
    print_rates(size, ", beside a bare recvmmsg that coalesces too", ours, bare_coalesced, 0);
    print_rates(size, " with coalesce = no, beside a bare recvmmsg", ours_singly, bare, 0);

    search.receiver = feed_job;
    search.plan.checked = true;
    TRY(run_trial(&search, ours * 1e9 / (double)size / 2, &outcome));
    bench_print((struct bench_row){ID, "GB", (double)(outcome.received * size) / 1e9},
                "%s datagrams: written and checked, no byte wrong", SIZE_TEXT(size));
    return 0;
}

static int measure_all(int argc, char **argv) {
    AUTO(rig_close) struct rig *rig = NULL;
    struct bench_options options;

    TRY(bench_parse(argc, argv, &options));
    catch_interrupts();
    TRY(rig_open(options.daemon, options.gpu, getenv("GPUSTAGE_BENCH_LOG") != NULL, &rig));
    TRY(measure(rig, &options, KIB));
    return measure(rig, &options, 8 * KIB);
}

int main(int argc, char **argv) {
    if (measure_all(argc, argv) == 0)
        return EXIT_SUCCESS;
    fprintf(stderr, ID ": %s\n", error_message());
    return EXIT_FAILURE;
}
