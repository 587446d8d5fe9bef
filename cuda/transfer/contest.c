#include "cuda/transfer/contest.h"

#include "proto/error.h"

#define CONTESTS_BITS 10
/* A rival must be this much faster than the first guess, which asks less of the caller. */
#define MARGIN 1.05
/* A rival that is this much slower than the leader in its second try has lost, unless it warms. */
#define HOPELESS 1.5
/*
 * Sleeping threads take several short transfers to come up to speed. So while each try is this much
 * faster than those before, a rival gets another, as long as all of them together are brief.
 */
#define WARMING 1.1
#define WARMING_NS_MOST MILLISECOND
/* A winner reigns this many times as long as its contest lost on slower routes. */
#define REIGN_PER_LOSS 50
#define REIGN_LEAST 64
/* Each further win in a row doubles the reign, this many times at most. */
#define DOUBLINGS_MAX 6

struct entrant {
    unsigned tries;
    double cost; /* ns for a byte, in its best try */
    bool warming;
};

struct contest {
    uint64_t shape;
    struct entrant entrants[ROUTE_COUNT];
    double costs; /* of all tries together */
    enum route winner;
    unsigned doublings;
    uint64_t reign; /* the transfers until the next contest */
};

struct contests {
    pthread_mutex_t lock;
    struct contest all[1 << CONTESTS_BITS];
};

int contests_create(struct contests **out) {
    struct contests *contests = *out = calloc(1, sizeof *contests);
    if (!contests)
        return fail_memory();
    pthread_mutex_init(&contests->lock, NULL);
    return 0;
}

void contests_free(struct contests *contests) {
    if (contests)
        pthread_mutex_destroy(&contests->lock);
    free(contests);
}

/* Two shapes that share a place put each other out, and so stay with their guesses, untimed. */
static struct contest *contest_of(struct contests *contests, const struct plan *plan) {
    struct contest *contest =
        &contests->all[plan->shape * UINT64_C(0x9e3779b97f4a7c15) >> (64 - CONTESTS_BITS)];

    if (contest->shape != plan->shape)
        *contest = (struct contest){plan->shape, .winner = plan->guess,
                                    .reign = contest->shape ? REIGN_LEAST : 0};
    return contest;
}

static double standing(const struct contest *contest, const struct plan *plan, enum route route) {
    return contest->entrants[route].cost * (route == plan->guess ? 1 : MARGIN);
}

static enum route leader(const struct contest *contest, const struct plan *plan) {
    enum route best = plan->guess;

    for (enum route route = ROUTE_DMA; route < ROUTE_COUNT; route++)
        if (contest->entrants[route].tries &&
            standing(contest, plan, route) < standing(contest, plan, best))
            best = route;
    return best;
}

static bool deserves_try(const struct contest *contest, const struct plan *plan, enum route route) {
    const struct entrant *entrant = &contest->entrants[route];
    double to_beat = contest->entrants[leader(contest, plan)].cost;

    if (route == plan->guess || !plan->least_ns[route])
        return false;
    if (entrant->warming || entrant->tries >= CONTEST_TRIES)
        return entrant->warming;
    if (entrant->tries == CONTEST_TRIES - 1)
        return entrant->cost < to_beat * HOPELESS;
    return entrant->tries || (double)plan->least_ns[route] * MARGIN < to_beat * (double)plan->bytes;
}

/* Gives ROUTE_AUTO when the contest is over. */
static enum route next_entrant(const struct contest *contest, const struct plan *plan) {
    if (contest->entrants[plan->guess].tries < CONTEST_TRIES)
        return plan->guess;
    /* `dma` comes last, when the others have most likely put it out of reach. */
    for (enum route route = ROUTE_COUNT - 1; route > ROUTE_AUTO; route--)
        if (deserves_try(contest, plan, route))
            return route;
    /* The guess went first, when all was cold, so it gets one more try before it loses. */
    bool loses = leader(contest, plan) != plan->guess;
    return loses && contest->entrants[plan->guess].tries == CONTEST_TRIES ? plan->guess
                                                                          : ROUTE_AUTO;
}

static void crown(struct contest *contest, const struct plan *plan) {
    enum route winner = leader(contest, plan);
    /* In transfers by the winner. */
    double loss = contest->costs / contest->entrants[winner].cost;

    for (enum route route = ROUTE_DMA; route < ROUTE_COUNT; route++)
        loss -= contest->entrants[route].tries;
    unsigned doublings = winner == contest->winner ? MIN(contest->doublings + 1, DOUBLINGS_MAX) : 0;
    uint64_t reign = (uint64_t)MAX(loss * REIGN_PER_LOSS, REIGN_LEAST);
    *contest = (struct contest){plan->shape, .winner = winner, .doublings = doublings,
                                .reign = reign << doublings};
}

void contest_choose(struct contests *contests, struct plan *plan) {
    if (!plan->shape)
        return;
    LOCKED(&contests->lock);
    struct contest *contest = contest_of(contests, plan);
    if (!contest->reign) {
        enum route entrant = next_entrant(contest, plan);
        if (entrant != ROUTE_AUTO) {
            plan->route = entrant;
            plan->timed = true;
            return;
        }
        crown(contest, plan);
    }
    contest->reign--;
    plan->route = contest->winner;
}

void contest_report(struct contests *contests, const struct plan *plan, uint64_t ns) {
    LOCKED(&contests->lock);
    struct contest *contest = contest_of(contests, plan);
    struct entrant *entrant = &contest->entrants[plan->route];
    double cost = (double)MAX(ns, 1) / (double)plan->bytes;

    if (contest->reign)
        return;
    /* What a first try spent on starting up would make the reign far too long. */
    if (entrant->tries == 1)
        contest->costs -= entrant->cost - MIN(entrant->cost, cost);
    contest->costs += cost;
    entrant->warming = cost * WARMING < entrant->cost && ns * entrant->tries < WARMING_NS_MOST;
    entrant->cost = entrant->tries++ ? MIN(entrant->cost, cost) : cost;
}
