#include "proto/sleeper.h"

#include "proto/bell.h"
#include "proto/error.h"

/* Longer than a drain step, so that neither side makes a system call while pages flow. */
#define SPIN_TIME (200 * MICROSECOND)
/* After a few waits in a row that outlasted the spin by far, it would only keep a CPU from others.
 */
#define LONG_WAIT (SPIN_TIME * 3 / 2)
#define LONG_WAITS 2

void sleeper_wake_mover(const struct sleeper *sleeper) {
    word_fence();
    if (word_load(&sleeper->state->mover_asleep))
        bell_ring(sleeper->bell);
}

static int spin(struct need *need, uint64_t start, uint64_t deadline) {
    bool pays = !need->crowded && (!need->long_waits || *need->long_waits < LONG_WAITS);
    uint64_t end = pays ? MIN(deadline, start + SPIN_TIME) : 0;
    int met = 0;

    for (uint64_t now = start; !met && now < end; now = now_ns()) {
        spin_turn(now - start);
        met = need->check(need);
    }
    return met;
}

static void set_alarm(struct alarm *alarm, const struct need *need) {
    word_store(&alarm->position, need->position);
    word_store(&alarm->run, need->run);
    word_bump(&alarm->serial, 1);
    word_fence();
}

static int doze(const struct sleeper *sleeper, struct need *need, uint64_t deadline) {
    int met = 0;

    while (!met) {
        int closed = bell_clear(sleeper->bell);
        uint64_t position = need->position;
        uint64_t run = need->run;
        set_alarm(sleeper->alarm, need);
        met = need->check(need);
        if (met) {
            /* The mover may have missed the alarm. It rings now, for the sake of a later poll(). */
            sleeper_wake_mover(sleeper);
        } else if (word_load(&sleeper->state->removed)) {
            return fail(-EIDRM, "feed %s was removed", sleeper->state->name);
        } else if (closed) {
            return closed;
        } else if (need->position == position && need->run == run) {
            TRY(bell_wait(sleeper->bell, deadline));
            met = need->check(need);
        }
    }
    return met;
}

int sleeper_wait(const struct sleeper *sleeper, struct need *need, uint64_t deadline) {
    int met = need->check(need);
    if (met)
        return MIN(met, 0);

    uint64_t start = now_ns();
    met = spin(need, start, deadline);
    if (!met)
        met = doze(sleeper, need, deadline);
    if (met > 0 && need->long_waits)
        *need->long_waits =
            now_ns() - start > LONG_WAIT ? MIN(*need->long_waits + 1, LONG_WAITS) : 0;
    return MIN(met, 0);
}
