/*
 * A queue's lane: takes submissions, runs them, and gives their results in order. Transfers that
 * touch different bytes overlap, and the rest wait their turn, so the outcome is that of one by
 * one.
 */
#pragma once

#include "daemon/transfer/carrier.h"

enum turn submissions_turn(struct lane *, bool cancelled);
void submissions_doze(struct lane *, bool asleep);
