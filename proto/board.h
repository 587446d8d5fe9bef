/* The board: what the daemon shows to all of its clients, in one page that only it can write. */
#pragma once

#include "proto/word.h"

/* Covers the board, and the names in the descriptor store. */
#define BOARD_LAYOUT 1

struct board {
    uint64_t layout;
    char gpu[48];
    word_t incarnation;   /* changes when the daemon restarts */
    word_t feeds_flowing; /* while it is not 0, transfers leave room for the drain */
};
