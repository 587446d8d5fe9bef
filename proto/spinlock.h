/*
 * A lock for many threads that each hold it for a moment. Waiters only read it, on a cache line
 * that has nothing else: if they kept trying to take it, they would keep its holder from that line.
 */
#pragma once

#include "proto/word.h"

/* All zeros is unlocked. */
struct spinlock {
    char before[CACHE_LINE - sizeof(word_t)];
    word_t held;
    char after[CACHE_LINE - sizeof(word_t)];
};

static inline bool spinlock_try(struct spinlock *lock) {
    return !word_load(&lock->held) && !atomic_exchange(&lock->held, 1);
}

static inline struct spinlock *spinlock_take(struct spinlock *lock) {
    if (!spinlock_try(lock))
        for (uint64_t start = now_ns(); !spinlock_try(lock);)
            spin_turn(now_ns() - start);
    return lock;
}

static inline void spinlock_give(struct spinlock *lock) {
    word_store(&lock->held, 0);
}

static inline void auto_spinlock_give(struct spinlock *const *lock) {
    spinlock_give(*lock);
}

/* Holds it until the scope ends. */
#define SPIN_LOCKED(lock)                                                                          \
    __attribute__((unused)) AUTO(spinlock_give) struct spinlock *const spun = spinlock_take(lock)
