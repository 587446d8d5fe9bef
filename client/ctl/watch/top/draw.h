/* Text, bars and charts on the ncurses screen. What does not fit is cut off, never wrapped. */
#pragma once

#include "proto/base.h"

/* Without colour, the two that call for attention are bold. */
enum style {
    STYLE_PLAIN,
    STYLE_GOOD,
    STYLE_BAD,
    STYLE_CHART,
    STYLE_STRONG,
    STYLE_HEADING,
};

struct area {
    int top, left, rows, columns;
};

/* Takes over the terminal. */
int screen_open(void);
void screen_close(void);

/* Fills `columns` with escaped text, and blanks after it. */
void draw_text(int row, int left, int columns, enum style, const char *format, ...) PRINTF_LIKE(5);
/* A bar that is filled to a share from 0 to 1, then that as a percentage. */
void draw_bar(int row, int left, int columns, enum style, double share);
/* One column of a chart, as wide as `area`. Any share above 0 shows. */
void draw_column(struct area, double share);
