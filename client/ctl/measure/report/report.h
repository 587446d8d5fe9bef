/* What `bench` has found: sheets of figures, each one table or one chart, and advice. */
#pragma once

#include <math.h>
#include <stdio.h>

#include "client/ctl/measure/crew.h"

#define SHEETS_MAX 12
#define SHEET_ROWS_MAX 40
#define SHEET_COLUMNS_MAX 5
#define LABEL_SIZE 32
#define ADVICE_MAX 24
#define ADVICE_SIZE 400

#define GB 1e9

enum chart {
    CHART_LINES,     /* a line for each column */
    CHART_LOG_LINES, /* the same on a logarithmic axis */
    CHART_LOG_STEPS, /* the same, as the outline of a histogram */
    CHART_BARS,      /* a group of bars for each row */
};

/* The strings must last. */
struct sheet_form {
    const char *name; /* in JSON */
    const char *title;
    const char *row_heading, *unit;
    enum chart chart;
    const char *columns[SHEET_COLUMNS_MAX];
};

struct sheet_row {
    char label[LABEL_SIZE];
    double values[SHEET_COLUMNS_MAX]; /* NaN where there is no figure */
    bool refused[SHEET_COLUMNS_MAX];
};

struct sheet {
    struct sheet_form form;
    size_t column_count, row_count;
    struct sheet_row rows[SHEET_ROWS_MAX];
};

struct report_gpu {
    char id[48], name[128];
    bool is_host, mps;
    uint64_t link_rate; /* the most that can be true, in bytes a second each way; 0 for no limit */
};

struct report {
    size_t gpu_count, sheet_count, advice_count, refused;
    struct report_gpu gpus[CREW_MAX];
    struct sheet sheets[SHEETS_MAX];
    char advice[ADVICE_MAX][ADVICE_SIZE];
};

struct sheet *report_add_sheet(struct report *, const struct sheet_form *);
struct sheet_row *sheet_add_row(struct sheet *, const char *format, ...) PRINTF_LIKE(2);

/*
 * Enters a figure that means `link_use` bytes a second one way over a GPU's link. If the link
 * cannot carry that, the figure is refused: its value stays NaN.
 */
void report_enter(struct report *, const struct report_gpu *, struct sheet_row *, size_t column,
                  double value, double link_use);
void report_advise(struct report *, const char *format, ...) PRINTF_LIKE(2);

struct digits_text {
    char text[24];
};
struct digits_text digits_text(double value);
/* Three digits or a whole number, with no exponent; valid until the end of the statement. */
#define DIGITS(value) (digits_text(value).text)

void table_print_gpus(FILE *, const struct report *);
void table_print_sheet(FILE *, const struct sheet *);
void table_print_advice(FILE *, const struct report *);
int report_print_json(FILE *, const struct report *);
void report_print_svg(FILE *, const struct report *);
