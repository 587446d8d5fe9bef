#include "client/ctl/measure/report/report.h"

#include <assert.h>
#include <stdarg.h>

struct sheet *report_add_sheet(struct report *report, const struct sheet_form *form) {
    assert(report->sheet_count < SHEETS_MAX);
    struct sheet *sheet = &report->sheets[report->sheet_count++];

    sheet->form = *form;
    while (sheet->column_count < SHEET_COLUMNS_MAX && form->columns[sheet->column_count])
        sheet->column_count++;
    return sheet;
}

struct sheet_row *sheet_add_row(struct sheet *sheet, const char *format, ...) {
    assert(sheet->row_count < SHEET_ROWS_MAX);
    struct sheet_row *row = &sheet->rows[sheet->row_count++];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(row->label, sizeof row->label, format, arguments);
    va_end(arguments);
    for (size_t column = 0; column < SHEET_COLUMNS_MAX; column++)
        row->values[column] = NAN;
    return row;
}

void report_enter(struct report *report, const struct report_gpu *gpu, struct sheet_row *row,
                  size_t column, double value, double link_use) {
    row->refused[column] = gpu->link_rate && link_use > (double)gpu->link_rate;
    row->values[column] = row->refused[column] ? NAN : value;
    report->refused += row->refused[column];
}

void report_advise(struct report *report, const char *format, ...) {
    assert(report->advice_count < ADVICE_MAX);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(report->advice[report->advice_count++], ADVICE_SIZE, format, arguments);
    va_end(arguments);
}

struct digits_text digits_text(double value) {
    struct digits_text figure;
    int decimals = value > 0 && value < 100 ? 2 - (int)floor(log10(value)) : 0;

    snprintf(figure.text, sizeof figure.text, "%.*f", MIN(decimals, 6), value);
    return figure;
}
