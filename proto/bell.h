/*
 * A bell wakes a sleeper in another process. It is a socket pair: each side has an end of its own,
 * so neither can make the other block, and an end that closes tells of its owner's death.
 */
#pragma once

#include "proto/base.h"

int bell_create(int *one_end, int *other_end);
void bell_ring(int bell);
/* Forgets the rings so far. Returns -ECONNRESET if the other end has closed. */
int bell_clear(int bell);
/* Returns 0 once the bell has rung or closed, else -ETIMEDOUT or -EINTR. */
int bell_wait(int bell, uint64_t deadline);
